"""The least that checking can cost: a strict 1/8 decode on all cores, writing nothing. IMAGES"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import simplejpeg

THREADS = os.cpu_count() or 1
paths = list(Path(sys.argv[1]).glob("*/*"))


def decode(thread: int) -> None:
    for path in paths[thread::THREADS]:
        simplejpeg.decode_jpeg(path.read_bytes(), "GRAY", min_height=1, min_width=1, strict=True)


with ThreadPoolExecutor(THREADS) as pool:
    list(pool.map(decode, range(THREADS)))
