"""The same images as WebDataset tar files. IMAGES OUTPUT"""

import os
import random
import sys
from pathlib import Path

import webdataset

images, output = map(Path, sys.argv[1:])
ids = {name: id for id, name in enumerate(sorted(os.listdir(images)))}
paths = sorted(images.glob("*/*"))
random.Random(0).shuffle(paths)
with webdataset.ShardWriter(str(output / "train-%05d.tar"), maxsize=2**27, verbose=0) as writer:
    for path in paths:
        writer.write({"__key__": path.stem, "jpg": path.read_bytes(), "cls": ids[path.parent.name]})
