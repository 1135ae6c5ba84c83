"""The same images as litdata chunks. IMAGES OUTPUT"""

import os
import sys
from pathlib import Path

images, output = map(Path, sys.argv[1:])
ids = {name: id for id, name in enumerate(sorted(os.listdir(images)))}


def sample(path: str) -> dict[str, object]:
    return {"image": Path(path).read_bytes(), "label": ids[Path(path).parent.name]}


if __name__ == "__main__":
    import litdata

    paths = [str(path) for path in sorted(images.glob("*/*"))]
    litdata.optimize(sample, paths, output_dir=str(output), chunk_bytes="128MB", num_workers=os.cpu_count())
