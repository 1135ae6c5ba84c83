"""Prints, for each folder of copies, the pairs of names that tfbuild links among those and the originals."""

import json
import sys
from collections import defaultdict
from itertools import combinations
from pathlib import Path

from tfbuild.kinds.image_check import preview_of
from tfbuild.similarity import NO_PICTURE
from tfbuild.similarity.search import find_links
from tfbuild.similarity.signature import as_signatures, signature_from


def signatures(folder: Path) -> dict[str, bytes]:
    found = {f"{folder.name}/{e.name}": signature_from(preview_of(e.read_bytes())) for e in sorted(folder.iterdir())}
    return {name: signature for name, signature in found.items() if signature != NO_PICTURE}


root, pairs = Path(sys.argv[1]), {}
originals = signatures(root / "originals")
for folder in root.iterdir():
    names, values = zip(*(originals | signatures(folder)).items(), strict=True)
    links, groups = find_links(as_signatures(b"".join(values))), defaultdict(list)
    for name, group in zip(names, links.groups[links.pictures], strict=True):
        groups[group].append(name)
    pairs[folder.name] = [pair for group in groups.values() for pair in combinations(group, 2)]
print(json.dumps(pairs))
