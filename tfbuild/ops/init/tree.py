"""The files below a path, sorted into images and the rest, and what their names say about splits."""

from collections import Counter, deque
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from tfbuild.config.paths import DROP_IN_PREFIX
from tfbuild.config.settings import FILE_NAME, Config
from tfbuild.index.files import INDEX
from tfbuild.labels.vocabulary import Vocabulary
from tfbuild.model.names import extension
from tfbuild.records.layouts import LAYOUTS
from tfbuild.sources.common.finder import stem_of
from tfbuild.sources.common.split_lists import split_named
from tfbuild.sources.context import SPLIT_FOLDERS, SourceContext
from tfbuild.text import counted, decode_text, shown, some

IMAGE_FOLDERS = frozenset(("images", "image", "img", "imgs", "jpegimages"))
_MOST_FOLDERS_NEARBY = 3000
_MOST_ALIKE = 60
_HEAD_BYTES = 1 << 16


class Tree:
    def __init__(self, path: Path, most_folders: int | None = None) -> None:
        """`path` may be one file."""
        self.path, self.root = path, path if path.is_dir() else path.parent
        self.context = SourceContext(
            self.root, Config(source=()), LAYOUTS["classification"], Vocabulary(first_id=0), ()
        )
        self.images: dict[Path, list[str]] = {}  # by folder, as are the other files
        self.others: dict[Path, list[str]] = {}
        self.built: list[Path] = []  # tfbuild's own output folders, which are not entered
        self._is_nearby = most_folders is not None
        if path.is_dir():
            self._walk(most_folders)
        else:
            self._take(self.root, [path.name])

    def _walk(self, most_folders: int | None) -> None:
        waiting: deque[tuple[Path, tuple[Path, ...]]] = deque([(self.root, (self.root.resolve(),))])
        seen = 0
        while waiting and seen != most_folders:
            (folder, chain), seen = waiting.popleft(), seen + 1
            try:
                files, folders = self.context.listing(folder)
            except PermissionError:
                if folder == self.root and not self._is_nearby:
                    raise
                continue
            if _is_built(folder, files, folders):
                self.built.append(folder)
            elif "pyvenv.cfg" not in files and "conda-meta" not in folders and folder.name != "node_modules":
                self._take(folder, files)
                for name in folders:
                    real = (folder / name).resolve()
                    if not any(above.is_relative_to(real) for above in chain):  # else a link leads back up
                        waiting.append((folder / name, (*chain, real)))

    def _take(self, folder: Path, files: list[str]) -> None:
        for name in files:
            (self.images if self.context.is_image(folder, name) else self.others).setdefault(folder, []).append(name)

    @cached_property
    def image_count(self) -> int:
        return sum(map(len, self.images.values()))

    @cached_property
    def stems(self) -> dict[str, list[tuple[Path, str]]]:
        """The folder and name of each image, by that name without its case and extension."""
        stems: dict[str, list[tuple[Path, str]]] = {}
        for folder, names in self.images.items():
            for name in names:
                stems.setdefault(stem_of(name), []).append((folder, name))
        return stems

    def images_below(self, top: Path) -> list[str]:
        """Their paths from `top`."""
        folders = (folder for folder in self.images if folder.is_relative_to(top))
        prefixes = {folder: "".join(f"{part}/" for part in folder.relative_to(top).parts) for folder in folders}
        return [prefix + name for folder, prefix in prefixes.items() for name in self.images[folder]]

    @cached_property
    def surroundings(self) -> "Tree":
        """Given an annotation file, or a folder of them, the images are often next door."""
        return Tree(self.root.parent, _MOST_FOLDERS_NEARBY)

    @cached_property
    def own_folder(self) -> "Tree":
        return self if self.path == self.root else Tree(self.root, _MOST_FOLDERS_NEARBY)

    def files(self, *extensions: str) -> Iterator[Path]:
        """Files that may describe many images. A folder full of one kind has a file for each image instead."""
        for folder, names in self.others.items():
            for wanted in extensions:
                if len(alike := [name for name in names if extension(name) == wanted]) <= _MOST_ALIKE:
                    yield from (folder / name for name in alike if (folder / name).is_file())

    def split_of(self, path: Path) -> str | None:
        """By its own name, else by the nearest folder above it. Of the root, only a plain name such as val counts."""
        below = path.relative_to(self.root).parts if path.is_relative_to(self.root) else path.parts[-2:]
        root = [self.root.name] * (not below or self.root.name.lower() in SPLIT_FOLDERS)
        return next(filter(None, map(split_named, (*reversed(below), *root))), None)

    def describe(self) -> str:
        kinds = Counter(extension(name) for names in self.others.values() for name in names)
        where = some(list(map(shown, self.images)))
        seen = [f"{counted(self.image_count, 'image')} in {where}"] if self.images else []
        seen += [counted(count, f".{kind} file" if kind else "other file") for kind, count in kinds.most_common(5)]
        return "; ".join(seen) or "no files"


def head_of(path: Path) -> str:
    """The first whole lines of a text file, or nothing."""
    try:
        with path.open("rb") as file:
            data = file.read(_HEAD_BYTES)
    except OSError:
        return ""
    for cut in range(4):  # it may end within a character
        try:
            text = decode_text(data[: len(data) - cut])
        except UnicodeError:
            continue
        return text if len(data) < _HEAD_BYTES else text.rpartition("\n")[0] or text
    return ""


def _is_built(folder: Path, files: list[str], folders: list[str]) -> bool:
    if INDEX in files and "index" in folders:
        return True
    return bool(files) and FILE_NAME not in files and any(folder.glob(f"{DROP_IN_PREFIX}*/{INDEX}"))
