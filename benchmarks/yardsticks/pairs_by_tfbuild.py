"""Prints, for each folder of copies, the pairs of names that tfbuild links among those and the originals."""

import json
import sys
from pathlib import Path

from tfbuild.similarity.search import similar_pairs
from tfbuild.similarity.signature import signature_of


def signatures(folder: Path) -> dict[str, bytes]:
    return {f"{folder.name}/{path.name}": signature_of(path.read_bytes()) for path in sorted(folder.iterdir())}


root, pairs = Path(sys.argv[1]), {}
originals = signatures(root / "originals")
for folder in root.iterdir():
    names, values = zip(*(originals | signatures(folder)).items(), strict=True)
    pairs[folder.name] = [(names[first], names[second]) for first, second in similar_pairs(values)]
print(json.dumps(pairs))
