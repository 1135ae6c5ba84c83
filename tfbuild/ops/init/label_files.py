"""Finds a list of classes that came with the data, so that the ids are those that its models already know."""

import re
from pathlib import Path

from tfbuild.config.settings import LabelSettings
from tfbuild.errors import TfbuildError
from tfbuild.labels.reading import read_vocabulary
from tfbuild.ops.init.tree import Tree, head_of

_NAME = re.compile(r"(?i).*(label|class|synset|wnid|categor).*|.*\.pbtxt")
_SYNSET_TEXT = re.compile(r"n\d{8}\t\S")
_MOST_BYTES = 2**20


def label_files(tree: Tree, classes: set[str]) -> dict[str, Path]:
    """The keys of `[labels]`. A list counts if it has every class, and no other list disagrees with it."""
    found: dict[str, Path] = {}
    lists: dict[Path, dict[str, int]] = {}
    for path in tree.files("pbtxt", "txt", "names"):
        if _SYNSET_TEXT.match(head_of(path)):
            found.setdefault("names", path)
        elif _NAME.fullmatch(path.name) and path.stat().st_size < _MOST_BYTES:
            try:
                ids = read_vocabulary(LabelSettings(file=path.name), path.parent, 1).ids or {}
            except TfbuildError:
                continue
            if classes and classes <= ids.keys():
                lists[path] = ids
    if len({tuple(ids[name] for name in sorted(classes)) for ids in lists.values()}) == 1:
        found = {"file": next(iter(lists)), **found}
    return found
