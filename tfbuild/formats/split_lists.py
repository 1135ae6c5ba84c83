"""Split lists: files such as `meta/test.txt`, which name the images that belong to one split."""

import contextlib
import glob
import json
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from tfbuild.errors import TfbuildError
from tfbuild.formats.context import SourceContext
from tfbuild.formats.finder import stem_of
from tfbuild.fs.source_files import SourceFiles
from tfbuild.model.names import IMAGE_EXTENSIONS, extension, split_named_by
from tfbuild.model.problems import Problem, Reason
from tfbuild.text import nfc, some

if TYPE_CHECKING:
    from tfbuild.parsing.tables import Table

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_SPLIT_WORD = re.compile(r"(trainval|train|validation|valid|val|test|dev|eval|holdout)(?:ing|uation|sets?)?")
_FOR_VALIDATION = ("dev", "eval", "holdout")
_LIST_WORD = re.compile(r"(?i)lists?|images?|imgs?|files?|names|split|data")  # as in testlist01.txt
_VALIDATION_WORD = re.compile(r"(?i)(?<![a-z])(?:dev|eval|evaluation|validate|holdout)(?![a-z])")
_OF_ALL_SPLITS = re.compile(r"(?i)eval[-_]partition")  # as CelebA's list
_OF_A_RUN = re.compile(r"(?i)submission|(?<![a-z])(?:preds?|predictions?|results?|scores?|logs?)(?![a-z])")
_FOLDER_WORD = re.compile(r"(?i)[-_ ]*(?:sets?|data|images?|imgs?|split|\d+)$")  # as in test_set and val2017
_LIST_EXTENSIONS = ("txt", "csv", "tsv", "lst", "list", "json", "mat")
_JSON_STRING = re.compile(r'("(?:[^"\\]|\\.)*")(\s*:)?')

Find = Callable[[str], list[str]]  # gives the images that a name fits


class Entry(NamedTuple):
    """One image in a list."""

    line: int
    name: str
    label: str = ""  # what follows the name

    @property
    def is_measurement(self) -> bool:
        """Whether it is a row such as `3,0.25` of a training log, whose number is not the name of an image."""
        return self.name.isdigit() and bool(re.fullmatch(r"-?\d*\.\d*[1-9][-+\deE]*", self.label))


def split_named(name: str) -> str | None:
    """Returns the split named in train2017, seg_test or TrainLabels.csv. One that joins several is "trainval"."""
    words = (_SPLIT_WORD.fullmatch(word.lower()) for word in _WORD.findall(name))
    found = set() if _OF_ALL_SPLITS.search(name) else {word[1] for word in words if word}
    if len(found) > 1 and "train" in found:
        return "trainval"
    return min(found.difference(_FOR_VALIDATION) or found, default=None)  # test-dev is a test set


def is_held_out_name(name: str) -> bool:
    """Whether a name says nothing but that data is held out, as test and dev_set do, and "test tube" does not."""
    return split_named_by(_FOLDER_WORD.sub("", name)) not in (None, "train")


def held_out_classes(names: Collection[str]) -> list[str]:
    """Returns the classes that are named like held-out data. Beside its opposite, valid is an ordinary class."""
    has_opposite = len(names) == 2 or any(re.search(r"(?i)(?:in|no[nt][-_ ]?)valid", name) for name in names)
    return [name for name in names if is_held_out_name(name) and not (has_opposite and name.lower() == "valid")]


def split_of_list(name: str) -> str | None:
    """Returns the split that a file of this name would list, "" if it may list several, or None if it is no list."""
    if extension(name) not in _LIST_EXTENSIONS or _OF_A_RUN.search(name):
        return None
    if _OF_ALL_SPLITS.search(name):
        return ""
    words = _VALIDATION_WORD.sub("val", _LIST_WORD.sub("_", name.rpartition(".")[0]))
    split = split_named(words)
    if split == "trainval" and "test" in words.lower():
        return ""
    return split or ("" if re.search(r"(?i)split|partition", name) else None)


def is_opaque_list(name: str) -> bool:
    """Whether the name alone marks a split list, of a kind whose lines are not names of images."""
    split = split_of_list(name)
    return split is not None and (extension(name) == "mat" or (not split and "test" in name.lower()))


def agrees(listed: str, actual: str | None) -> bool:
    """Whether an image in a list of the split `listed` belongs in the split `actual`. val and dev are alike."""
    kinds = ["val" if each in _FOR_VALIDATION else each[:3] for each in (listed, actual or "")]
    return actual is not None and kinds[1] in (("tra", "val") if listed == "trainval" else kinds[:1])


class ImageLookup:
    """Finds images by the names in a list: in any letter case, with or without extensions and folders in front."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._paths = paths

    @cached_property
    def _index(self) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
        """The paths by their whole stems, and by each shorter ending of those."""
        by_whole, by_tail = defaultdict(list), defaultdict(list)
        for path in self._paths:
            whole, *tails = _tails(stem_of(path))
            by_whole[whole].append(path)
            for tail in tails:
                by_tail[tail].append(path)
        return by_whole, by_tail

    def find(self, written: str) -> list[str]:
        """Returns the paths that fit best. A name that has an extension never fits an image of another format."""
        name, (by_whole, by_tail) = list_path(written), self._index
        whole, *tails = _tails(stem_of(name))
        fits = by_whole.get(whole) or by_tail.get(whole)
        fits = fits or next(filter(None, map(by_whole.get, tails)), [])
        if extension(name) in IMAGE_EXTENSIONS:
            fits = [path for path in fits if _format(path) == _format(name)]
        if len(fits) > 1:
            return [path for path in fits if name in (nfc(path), nfc(path).rpartition(".")[0])] or fits
        return fits

    def find_anywhere(self, written: str) -> list[str]:
        """Like `find`, but as a last resort by the file's name alone, for images that have moved."""
        return self.find(written) or self.find(list_path(written).rpartition("/")[2])


def list_path(written: str) -> str:
    """Returns a name with forward slashes, and without `./`, `../` or a slash in front."""
    return "/".join(part for part in nfc(written).replace("\\", "/").split("/") if part not in ("", ".", ".."))


def _tails(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[at:]) for at in range(len(parts))]


def _format(name: str) -> str:
    return extension(name).replace("jpeg", "jpg").replace("tiff", "tif")


def list_lines(text: str) -> list[tuple[int, str]]:
    """Returns the lines that are neither blank nor comments, each with its number."""
    stripped = enumerate(map(str.strip, text.splitlines()), 1)
    return [(number, line) for number, line in stripped if line and not line.startswith("# ")]


def table_in(text: str) -> "Table":
    """Parses a table that no settings describe. Raises TableError."""
    # Every build of class folders imports this module, and few need to parse a table.
    from tfbuild.formats.headings import known_headings
    from tfbuild.parsing.tables import parse_table

    return parse_table(text, known_headings({}))


def parse_list(text: str, find: Callable[[str], Sequence[object]]) -> list[Entry]:
    """Returns a list's entries. Its lines are divided in the way under which `find` knows the most names."""
    best: list[Entry] = []
    best_rank = (-1, 0)
    for entries in _readings(text):
        names = {entry.name for entry in entries if not entry.is_measurement}
        known = [name for name in names if find(name)]
        # By length, since a column of row numbers or labels may fit images that are called 1.jpg.
        rank = sum(map(len, known)), -len(entries) if known else 0
        if rank > best_rank:
            best, best_rank = entries, rank
        if len(known) == len(entries) and best_rank == rank and not any(entry.label for entry in entries):
            break
    return best


def read_list(files: SourceFiles, path: Path, find: Find) -> list[tuple[Entry, list[str]]]:
    """Returns each entry of a list, with the images that it fits."""
    return [(entry, find(entry.name)) for entry in parse_list(files.read_text(path), find)]


def listed_in(files: SourceFiles, lists: Iterable[Path], find: Find) -> set[str]:
    return {image for path in lists for _, fits in read_list(files, path, find) for image in fits}


def unmatched(fits: list[str], noun: str) -> Problem:
    """Describes a line that fits no file, or several. `noun` is what the files are called."""
    if fits:
        return Problem(f"its name fits several {noun}s ({some(fits)}). Write the path in full", Reason.AMBIGUOUS_NAME)
    return Problem(f"no {noun} has this name. Restore it, or take the line out of the list", Reason.MISSING_FILE)


def _readings(text: str) -> Iterator[list[Entry]]:
    lines = list_lines(text)
    if re.match(r'\s*[\[{][\s\[{]*"', text):
        with contextlib.suppress(ValueError):
            strings = ((at, match) for at, line in lines for match in _JSON_STRING.finditer(line))
            yield [Entry(at, json.loads(match[1])) for at, match in strings if not match[2]]
            return
    yield [Entry(at, line) for at, line in lines]
    with contextlib.suppress(TfbuildError):
        table = table_in(text)
        rows = list(table.rows())
        for column in range(min(table.width, 8)):
            yield [Entry(row.line, row.cell(column), row.cell(column + 1)) for row in rows]
    # A name with spaces and no extension, followed by a label.
    yield [Entry(at, *line.rsplit(maxsplit=1)) for at, line in lines]


def list_pattern(files: SourceFiles, written: str) -> str:
    """Returns a source's `list` as the disk spells it. Letter case may differ, as it may on a Mac."""
    return written if glob.has_magic(written) else str(_in_any_case(files, files.locate(written)))


def list_paths(context: SourceContext, written: str) -> list[Path]:
    """Returns the files that a source's own `list` names."""
    return context.paths(list_pattern(context.files, written))


def _in_any_case(files: SourceFiles, path: Path) -> Path:
    if files.exists(path) or not files.is_folder(parent := _in_any_case(files, path.parent)):
        return path
    listing = files.listing(parent)
    fits = [name for name in (*listing.files, *listing.folders) if name.casefold() == path.name.casefold()]
    return parent / (fits[0] if len(fits) == 1 else path.name)
