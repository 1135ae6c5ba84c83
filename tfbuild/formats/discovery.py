"""What detectors work with: the listing of the data, and the proposal that each returns."""

import contextlib
import importlib
import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct

from tfbuild.errors import TfbuildError
from tfbuild.formats.finder import bare_name, stem_of
from tfbuild.formats.registry import FORMATS, Format
from tfbuild.formats.split_lists import ImageLookup, agrees, parse_list, split_named, split_of_list
from tfbuild.fs.file_system import FileSystem
from tfbuild.fs.source_files import Listing, SourceFiles, walk_folders
from tfbuild.fs.stamps import STAMP
from tfbuild.index.files import INDEX
from tfbuild.model.names import IMAGE_EXTENSIONS, SPLIT_FOLDERS, extension
from tfbuild.model.settings import DROP_IN_PREFIX, FILE_NAME
from tfbuild.parsing.samples import spread
from tfbuild.parsing.text_files import NotText, whole_lines
from tfbuild.text import counted, shown, some

IMAGE_FOLDERS = frozenset(("images", "image", "img", "imgs", "jpegimages"))
TABLE_EXTENSIONS = ("csv", "tsv", "txt", "lst", "list")
_MAX_NEARBY_FOLDERS = 3000
_MAX_FILES_PER_EXTENSION = 60  # in one folder
_HEAD_BYTES = 1 << 16
_BINARY = re.compile(rb"\0{4}|[\x01-\x08]")

_SAMPLE_SIZE = 300

_STRINGS_SAMPLED = 1000

_Kind = tuple[str, frozenset[str]]  # the name of a kind of file, and its extensions
_IMAGES: _Kind = "image", IMAGE_EXTENSIONS


class FileTree:
    """The files below `path`, divided into images and others. If `path` is a file, the tree holds only that file."""

    def __init__(self, path: Path, system: FileSystem, encoding: str | None, kind: _Kind = _IMAGES) -> None:
        """With another `kind`, its files take the place of the images."""
        self.path, self.system, self.encoding = path, system, encoding
        self.root = self.folder_of(path)
        self.source_files = SourceFiles(self.root, system, encoding=encoding)
        self.kind, self.source_files.extensions = self._kind = kind
        self.images: dict[Path, list[str]] = {}  # file names by folder, as in `other_files`
        self.other_files: dict[Path, list[str]] = {}
        self.output_folders: list[Path] = []  # those that tfbuild wrote; their files are not listed

    @classmethod
    def listed(
        cls, path: Path, system: FileSystem, encoding: str | None, max_folders: int | None = None, kind: _Kind = _IMAGES
    ) -> "FileTree":
        tree = cls(path, system, encoding, kind)
        if path == tree.root:
            tree._walk(max_folders)
        else:
            tree._add(tree.root, [path.name])
        return tree

    def _walk(self, max_folders: int | None) -> None:
        """Lists the folders breadth first, so that the nearest are among the first `max_folders`."""

        def look(folder: Path) -> Listing:
            try:
                files, folders = listing = self.source_files.listing(folder)
            except (PermissionError, FileNotFoundError, NotADirectoryError):  # there is no folder above a bucket
                if folder == self.root and max_folders is None:  # the user gave this folder
                    raise
                return Listing([], [])
            if is_output := self._is_output_folder(folder, files, folders):
                self.output_folders.append(folder)
            is_software = "pyvenv.cfg" in files or "conda-meta" in folders or folder.name == "node_modules"
            return Listing([], []) if is_output or is_software else listing

        for prefix, files in islice(walk_folders(self.system, self.root, look, breadth_first=True), max_folders):
            self._add(self.root / prefix, files)

    def _is_output_folder(self, folder: Path, files: list[str], folders: list[str]) -> bool:
        if INDEX in files and "index" in folders:
            return True
        names = self.system.names(str(folder)) if files and FILE_NAME not in files else ()
        return any(name.startswith(DROP_IN_PREFIX) and self.system.is_file(folder / name / INDEX) for name in names)

    def _add(self, folder: Path, files: list[str]) -> None:
        for name in files:
            by_folder = self.images if self.source_files.is_image(folder, name) else self.other_files
            by_folder.setdefault(folder, []).append(name)

    @property
    def noun(self) -> str:
        return "sound" if self.kind == "audio" else self.kind

    @cached_property
    def image_count(self) -> int:
        return sum(map(len, self.images.values()))

    @cached_property
    def images_by_stem(self) -> dict[str, list[tuple[Path, str]]]:
        """The folder and name of each image, keyed by the name in folded case and without its extension."""
        stems: dict[str, list[tuple[Path, str]]] = {}
        for folder, names in self.images.items():
            for name in names:
                for stem in filter(None, (stem_of(name), bare_name(name))):
                    stems.setdefault(stem, []).append((folder, name))
        return stems

    def image_paths(self) -> Iterator[str]:
        return (os.path.join(folder, name) for folder, names in self.images.items() for name in names)

    def images_below(self, top: Path) -> list[str]:
        """Returns the paths of the images below `top`, relative to it."""
        folders = (folder for folder in self.images if folder.is_relative_to(top))
        prefixes = {folder: "".join(f"{part}/" for part in folder.relative_to(top).parts) for folder in folders}
        return [prefix + name for folder, prefix in prefixes.items() for name in self.images[folder]]

    @cached_property
    def parent_tree(self) -> "FileTree":
        """The tree of the folder above `root`, since images are often beside the folder of their annotations."""
        return self._nearby(self.root.parent)

    @cached_property
    def root_tree(self) -> "FileTree":
        """The tree of the whole of `root`, even if `path` is one file in it."""
        return self if self.path == self.root else self._nearby(self.root)

    def _nearby(self, folder: Path) -> "FileTree":
        return self.listed(folder, self.system, self.encoding, _MAX_NEARBY_FOLDERS, self._kind)

    def files(self, *extensions: str) -> Iterator[Path]:
        """Yields files that may describe many images. It skips a folder full of them, which has one for each image."""
        for folder, names in self.other_files.items():
            for wanted in extensions:
                if len(matching := [name for name in names if extension(name) == wanted]) <= _MAX_FILES_PER_EXTENSION:
                    yield from (folder / name for name in matching if self.system.is_file(folder / name))

    def head(self, path: Path, size: int = _HEAD_BYTES) -> str:
        return read_head(path, self.system, self.encoding, size)

    def size(self, path: Path) -> int:
        size: int = STAMP.unpack(self.system.stamp(os.fsencode(path)))[0]
        return size

    def folder_of(self, path: Path) -> Path:
        """Returns the path itself if it is a folder, and else the folder that holds it."""
        return path if self.system.is_folder(path) else path.parent

    def split_of(self, path: Path) -> str | None:
        """Returns the split that the name of `path` gives, else the name of the nearest folder above it.

        For the paths below it, `root` counts only if it is exactly a split's name, such as val.
        """
        names = path.relative_to(self.root).parts if path.is_relative_to(self.root) else path.parts[-2:]
        if not names or self.root.name.lower() in SPLIT_FOLDERS:
            names = (self.root.name, *names)
        return next(filter(None, map(split_named, reversed(names))), None)

    def describe(self) -> str:
        kinds = Counter(extension(name) for names in self.other_files.values() for name in names)
        where = some(list(map(shown, self.images)))
        seen = [f"{counted(self.image_count, self.noun)} in {where}"] if self.images else []
        seen += [counted(count, f".{kind} file" if kind else "other file") for kind, count in kinds.most_common(5)]
        return "; ".join(seen) or "no files"


def read_head(path: Path, system: FileSystem, encoding: str | None = None, size: int = _HEAD_BYTES) -> str:
    """Returns the first whole lines of a text file, or "" if it is no text.

    Text in an unknown encoding comes garbled, so that the file is recognised, and whoever reads it can say so.
    """
    try:
        data = system.read(path, size) if system.is_file(path) else b""
    except OSError:
        return ""
    with contextlib.suppress(UnicodeError):
        return whole_lines(data, size, encoding)
    text = "" if _BINARY.search(data) else data.replace(b"\0", b"").decode("cp1252", "replace")
    return text if len(data) < size else text.rpartition("\n")[0] or text


# What a detector returns


class ProposedSource(Struct):
    """One `[[source]]` table. Its paths are absolute until `dataset.toml` is written."""

    path: Path
    split: str | None = None
    settings: dict[str, Any] = {}  # the other keys of the table; a key whose value is None is not written
    has_images: bool = True  # at least half of the images that it names were found
    missing_images: list[str] = []  # some of those that were not
    format: str | None = None  # if it differs from the proposal's
    objection: str = ""  # why the records would not be what the user wants, although the source builds
    is_free_text: bool = False  # the file has no signature, so it may belong to a layout that tfbuild cannot read

    @property
    def is_labelled(self) -> bool:
        return bool(self.settings.get("labelled", True))

    def describe_missing_images(self) -> str:
        such_as = f", such as {some(self.missing_images[:3])}" if self.missing_images else ""
        return f"most of the images that {shown(self.path)} names are not here{such_as}"


class Proposal(Struct):
    """One way to read the data. A detector that finds nothing returns a proposal with no sources."""

    format: str
    sources: list[ProposedSource]
    warnings: list[str] = []
    doubtful: bool = False  # the match may be a coincidence, so `init` does not prefer it to a certain one
    claims: Callable[[Path], bool] | None = None  # which files belong to this layout, and so are no other's source
    companions: set[str] = set()  # the paths of images that are used, but not as examples, such as masks
    layout: str | None = None  # the top-level setting, if the format's default does not fit
    class_ids: dict[str, int] = {}  # ids that the data gives, which `init` writes to a label file
    labels: dict[str, Path] = {}  # the files in the `[labels]` table
    labels_encoding: str | None = None  # its `encoding`
    dropped: list[str] = []  # its `drop`
    boxes: dict[str, str] = {}  # the `[boxes]` table
    images: dict[str, str] = {}  # the `[images]` table
    features: dict[str, dict[str, str]] = {}  # the `[features]` table

    @property
    def traits(self) -> Format:
        return FORMATS[self.format]

    @property
    def has_images(self) -> bool:
        return any(source.has_images for source in self.sources)

    def describe(self) -> str:
        what = self.traits.description if self.sources[0].is_labelled else "images without labels"
        if self.features:
            kinds = " and ".join(dict.fromkeys(each["type"] for each in self.features.values()))
            kinds = kinds.replace("array", "arrays")
            what = f"{what} of {kinds}" if self.sources[0].is_labelled else f"{kinds} without labels"
        return f"{what} in {some(list(dict.fromkeys(shown(source.path) for source in self.sources)))}"

    def mention_masks(self, outlined: list[Path]) -> None:
        """Warns that the objects in these files or folders have outlines, which are stored only on request."""
        if outlined:
            self.warnings.append(
                f"the objects in {some(list(map(shown, outlined)))} have outlines, and only their boxes will "
                "be stored. Set masks = true on each source to store a mask for each object too"
            )

    def keep_only(self, wanted: list[ProposedSource], why: str) -> None:
        """Drops the other sources with a warning. It does nothing if `wanted` is empty."""
        if wanted and (others := [shown(source.path) for source in self.sources if source not in wanted]):
            self.warnings.append(f"left out {some(others)}: {why}")
            self.sources = wanted


def detector_of(format: Format) -> Callable[[FileTree], Proposal] | None:
    return getattr(importlib.import_module(format.detector or format.module, __package__), "detect", None)


# The folder that an annotation file's names of images are relative to


def propose_source(
    tree: FileTree,
    path: Path,
    names: Sequence[str],
    *,
    settings: dict[str, Any] | None = None,
    split: str | None = None,
) -> ProposedSource:
    """Returns a source for the annotations at `path`, with `images` set to the folder in which `names` are found."""
    start, split = tree.folder_of(path), split or tree.split_of(path)
    names = list(dict.fromkeys(name.strip().replace("\\", "/") for name in spread(names, _SAMPLE_SIZE)))
    folder, missing = _find_root(tree, names, start=start, split=split)
    settings = {"images": None if folder == start else folder, **(settings or {})}
    has_images = folder is not None and 2 * len(missing) <= len(names)
    return ProposedSource(path, split, settings, has_images=has_images, missing_images=missing)


_ImageRoot = tuple[Path | None, list[str]]  # None if no image was found; and the names that match no image


def _find_root(tree: FileTree, names: list[str], *, start: Path, split: str | None) -> _ImageRoot:
    """Tries the annotation's folder `start`, then the whole tree, then the folders beside a tree that has no images."""
    missing = [name for name in names if name.startswith("/") or not tree.system.is_file(start / name)]
    if 2 * len(missing) < len(names):
        return start, missing
    found = _search(tree.root_tree, names, start=start, split=split)
    if tree.images or 2 * len(found[1]) <= len(names):
        return found
    return min(found, _search(tree.parent_tree, names, start=start, split=split), key=lambda each: len(each[1]))


def _search(tree: FileTree, names: list[str], *, start: Path, split: str | None) -> _ImageRoot:
    """Lets each name vote for the roots that suit it best, and returns the folder that holds all the winners."""

    def in_split(folder: Path) -> bool:
        return (tree.split_of(folder) or "")[:3] == (split or "")[:3]  # val, valid and validation are one split

    def best_roots(name: str) -> list[Path]:
        *folders, base = name.split("/")
        by_rank = defaultdict(list)
        for image in (folder / file for folder, file in tree.images_by_stem.get(stem_of(base), ())):
            root, shared = image.parent, 0  # how many of the name's folders the image's path ends with
            while shared < len(folders) and root.name.casefold() == folders[-1 - shared].casefold():
                if root == root.parent or (root == tree.root and name.startswith("/")):
                    break
                root, shared = root.parent, shared + 1
            nearness = len(os.path.commonpath([start, image]).split(os.sep))
            rank = shared, in_split(image.parent), image.name == base, nearness, root.name.lower() in IMAGE_FOLDERS
            by_rank[rank].append(root)
        return by_rank[max(by_rank)] if by_rank else []

    by_name = {name: best_roots(name) for name in names}
    choices, missing = [roots for roots in by_name.values() if roots], [name for name in names if not by_name[name]]
    if not choices:
        return None, missing
    votes = Counter(root for roots in choices for root in set(roots))
    winners = [max(sorted(roots), key=votes.__getitem__) for roots in choices]
    # An image that is missing from its own split may have matched one of the same name in another split.
    winners = [root for root in winners if split and in_split(root)] or winners
    return Path(os.path.commonpath(winners)), missing


# JSON files are searched as bytes, since a detector should not decode a file that may be huge.


def json_bytes(tree: FileTree, path: Path) -> bytes:
    """Returns the file as UTF-8, or nothing if it cannot be read."""
    try:
        return bytes(tree.source_files.read_json(path).data)
    except NotText:  # it is recognised all the same, and the trial then asks for its encoding
        return tree.system.read(path).replace(b"\0", b"")
    except TfbuildError:
        return b""


def sample_strings(data: bytes, *keys: str) -> list[str]:
    """Returns an evenly spaced sample of the strings that are stored under `keys`, at any depth."""
    found = re.findall(rb'"(?:%b)"\s*:\s*("(?:[^"\\]|\\.)*")' % "|".join(keys).encode(), data)
    strings = []
    for literal in spread(found, _STRINGS_SAMPLED):
        with contextlib.suppress(ValueError):
            strings.append(json.loads(literal))
    return strings


# The split lists, such as `train.txt`, that came with the data


class SplitList(NamedTuple):
    path: Path
    split: str
    labels: dict[str, str]  # for each image that it names, the text that follows the name


def possible_lists(tree: FileTree) -> Iterator[Path]:
    """Yields the files that are named like split lists, except the label file of an image such as train_1.jpg."""
    for folder, names in tree.other_files.items():
        for path in (folder / name for name in names if split_of_list(name) is not None):
            is_label_file = stem_of(path.stem) in tree.images_by_stem and not path.stem.isalpha()
            if not is_label_file and tree.system.is_file(path):
                yield path


def read_lists(tree: FileTree, paths: Iterable[Path], images: Sequence[str], *, moved: bool = False) -> list[SplitList]:
    """Reads the files among `paths` that list one split, and in which at least half of the names match `images`.

    With `moved`, the images need not be in the folders that a list names.
    """
    paths = [path for path in paths if split_of_list(path.name)]
    lookup, lists = ImageLookup(images if paths else ()), []
    find = lookup.find_anywhere if moved else lookup.find
    for path in paths:
        try:
            is_list = any(find(entry.name) for entry in parse_list(tree.head(path), find))
            entries = parse_list(tree.source_files.read_text(path), find) if is_list else []
        except NotText:
            raise  # the list names images, and so must not be passed over
        except TfbuildError:
            continue
        found = [(matches[0], entry.label) for entry in entries if len(matches := find(entry.name)) == 1]
        if found and 2 * len(found) >= len(entries):
            lists.append(SplitList(path, split_of_list(path.name) or "", dict(found)))
    return lists


def plain_text_lists(
    tree: FileTree, folder: Path, images: Sequence[str], *, allow_labels: bool = False
) -> list[SplitList]:
    """Returns the `.txt` lists in or below `folder` that have only an image on each line, if one is for train.

    With `allow_labels`, anything may follow the image.
    """
    paths = (path for path in possible_lists(tree) if path.is_relative_to(folder) and extension(path.name) == "txt")
    lists = read_lists(tree, paths, images, moved=True)
    lists = first_fold([each for each in lists if allow_labels or not any(each.labels.values())])
    return lists if any(each.split == "train" for each in lists) else []


def first_fold(lists: list[SplitList]) -> list[SplitList]:
    """Of lists that divide the images in several ways, such as train1 to train10, returns those of the first way."""
    lists = sorted(lists, key=lambda each: (extension(each.path.name) != "txt", len(each.path.name), each.path))
    splits = {each.split for each in lists}
    chosen: list[SplitList] = []
    taken: set[str] = set()
    if "train" not in splits and (trainval := next((each for each in lists if each.split == "trainval"), None)):
        chosen.append(trainval._replace(split="train"))
        taken.update(trainval.labels)
        lists = [each for each in lists if each.split == "test" or taken.isdisjoint(each.labels)]
    lists = [each for each in lists if each.split != "trainval"]
    for each in lists:
        if not any(agrees(each.split, other.split) for other in chosen):
            chosen.append(each)
            taken.update(each.labels)
    for each in lists:  # a split may come in several files
        if taken.isdisjoint(each.labels):
            chosen.append(each)
            taken.update(each.labels)
    return chosen
