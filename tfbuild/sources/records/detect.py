"""Detects TFRecord files by their framing, whatever they are called."""

import fnmatch
import glob
import re
from collections import defaultdict
from pathlib import Path

from tfbuild.fs.paths import in_bucket
from tfbuild.model.names import extension
from tfbuild.records.compression import HEAD_BYTES, compression_from
from tfbuild.sources.discovery.proposal import Proposal, ProposedSource
from tfbuild.sources.discovery.tree import FileTree
from tfbuild.sources.records.files import is_event_log, is_named_like_records

_NOT_RECORDS = frozenset(("txt", "xml", "json", "csv", "yaml", "yml", "md", "py", "pbtxt", "idx"))
_MAX_MISSES = 20  # after this many other files, the rest of a folder is not opened


def detect(tree: FileTree) -> Proposal:
    sources = []
    for folder, names in tree.other_files.items():
        by_split, misses = defaultdict(list), 0
        for name in sorted(names, key=lambda name: not re.search(r"rec|-of-", name)):  # likely names first
            if extension(name) in _NOT_RECORDS or misses > _MAX_MISSES:
                continue
            if _is_framed(tree, path := folder / name):
                if not is_event_log(path, b"" if in_bucket(path) else tree.system.read(path, HEAD_BYTES)):
                    by_split[tree.split_of(path)].append(name)
            else:
                misses += 1
        sources += [_source_for_files(tree, folder, split, files) for split, files in by_split.items()]
    return Proposal("records", sources)


def _is_framed(tree: FileTree, path: Path) -> bool:
    if in_bucket(path):  # where a look at a file would download all of it
        return is_named_like_records(path)
    head = tree.system.read(path, HEAD_BYTES) if tree.system.is_file(path) else b""
    return bool(head and compression_from(head))


def _source_for_files(tree: FileTree, folder: Path, split: str | None, names: list[str]) -> ProposedSource:
    """Uses a glob if one matches exactly these files, so that shards added later are read too."""
    if len(names) == 1:
        return ProposedSource(folder / names[0], split)
    pattern = re.sub(r"\d+", "*", glob.escape(names[0]))
    if sorted(fnmatch.filter(tree.system.names(str(folder)), pattern)) == sorted(names):
        return ProposedSource(folder / pattern, split)
    return ProposedSource(folder, split, {"include": sorted(names)})
