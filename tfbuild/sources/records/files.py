"""Finds the files that a path names, and tells record files from what else lies among them."""

import os
import re
from pathlib import Path

from tfbuild.config.paths import STATE
from tfbuild.errors import TfbuildError
from tfbuild.images.check import LFS_POINTER, LFS_PROBLEM, sniff, what_it_is
from tfbuild.records import framing
from tfbuild.records.compression import Compression, detect_compression
from tfbuild.records.reading import detect_compression_despite_damage
from tfbuild.sources.context import SourceContext
from tfbuild.text import nfc, shown

_LITTER = frozenset(("thumbs.db", "ehthumbs.db", "desktop.ini"))
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0e-\x19\x1c-\x1f]")
_FIRST_EVENT = re.compile(rb"(?s)\x09.{8}(?:\x10\x00)?\x1a.brain\.Event:")  # wall_time, step and file_version
_UTF16_MARKS = (b"\xff\xfe", b"\xfe\xff")


class NoRecordFile(TfbuildError):
    """A file that is neither records nor harmless."""


def find_files(pattern: str, context: SourceContext) -> tuple[list[Path], list[Path]]:
    """Every file at or below what `pattern` names, in order of path; and the litter that was passed over."""
    files, litter = set(), set()
    for match in context.paths(pattern):
        if not match.is_dir():
            files.add(match)
            continue
        for prefix, names in context.walk(match):
            folder = match / prefix
            files |= {folder / name for name in names}
            litter |= {folder / name for name in os.listdir(folder) if _is_hidden(name)}
    litter |= {path for path in files if path.name.lower() in _LITTER}
    return sorted(files - litter, key=lambda path: [nfc(part) for part in path.parts]), sorted(litter)


def _is_hidden(name: str) -> bool:
    return name == "__MACOSX" or (name.startswith(".") and not name.startswith(STATE))


def compression_of(path: Path) -> Compression | None:
    """How a record file is to be read, even a damaged one; None for text and for an empty file."""
    if not path.is_file():
        what = "a pipe or a device" if path.exists() else "a link that leads nowhere"
        raise NoRecordFile(f"{shown(path)} is {what}, not a record file. Put the file itself there, or move it away.")
    with open(path, "rb") as file:
        head = file.read(4096)
    if head and (compression := detect_compression(str(path))):
        return compression
    if head.startswith(LFS_POINTER):
        raise NoRecordFile(f"{shown(path)} {LFS_PROBLEM}.")
    what = "an image" if sniff(head) else "a TAR archive" if head[257:262] == b"ustar" else what_it_is(head)
    is_text = not _CONTROL.search(head.decode("utf-16" if head.startswith(_UTF16_MARKS) else "latin-1", "replace"))
    # Text under a record file's name is a download that failed.
    if is_text and not (head and is_named_like_records(path)):
        return None
    if what in ("of an unknown format", "nothing but zeros"):
        if compression := "none" if len(head) < framing.HEADER else detect_compression_despite_damage(str(path)):
            return compression
        what += ", or is damaged from record 0, at offset 0, to its end"
    raise NoRecordFile(f"{shown(path)} is no record file: it is {what}. Restore it, or move it away.")


def is_event_log(path: Path) -> bool:
    """Whether a file is a TensorBoard log. It is framed like records, and its first event gives the version."""
    with open(path, "rb") as file:
        return "tfevents" in path.name or bool(_FIRST_EVENT.match(file.read(64), framing.HEADER))


def is_named_like_records(path: Path) -> bool:
    return bool(re.search(r"\.(tfrec|(tf)?records?)(\.gz)?$|-\d+-of-\d+$", path.name))
