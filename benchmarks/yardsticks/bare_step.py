"""One process a core decodes each photo, calls a step, and saves its result. IMAGES OUTPUT FUNCTION"""

import multiprocessing
import os
import sys
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = "1"

import numpy
import simplejpeg
import step_functions

images, output, name = sys.argv[1:]


def work(path: Path) -> None:
    image = simplejpeg.decode_jpeg(path.read_bytes(), "RGB", fastdct=True)
    numpy.save(f"{output}/{path.parent.name}-{path.stem}", getattr(step_functions, name)({"image": image})["result"])


with multiprocessing.get_context("fork").Pool(len(os.sched_getaffinity(0))) as pool:
    print(len(pool.map(work, sorted(Path(images).glob("*/*")), chunksize=16)), "results")
