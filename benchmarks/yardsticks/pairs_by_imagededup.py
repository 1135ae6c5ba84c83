"""Does what pairs_by_tfbuild.py does, with imagededup's pHash and its default threshold."""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np

# These two would need PyTorch, and hashing uses neither.
sys.modules["imagededup.methods.cnn"] = SimpleNamespace(CNN=None)
sys.modules["imagededup.utils.models"] = SimpleNamespace(CustomModel=None)

from imagededup.methods import PHash  # noqa: E402

MOST_BITS = 10  # the default of `find_duplicates`


def hashes(folder: Path) -> dict[str, int]:
    hasher = PHash(verbose=False)
    return {f"{folder.name}/{path.name}": int(hasher.encode_image(path), 16) for path in sorted(folder.iterdir())}


root, pairs = Path(sys.argv[1]), {}
originals = hashes(root / "originals")
for folder in root.iterdir():
    names, values = zip(*(originals | hashes(folder)).items(), strict=True)
    words = np.array(values, np.uint64)
    near = np.triu(np.bitwise_count(words[:, None] ^ words) <= MOST_BITS, 1)
    pairs[folder.name] = [(names[first], names[second]) for first, second in np.argwhere(near)]
print(json.dumps(pairs))
