"""A source's view of the world: its settings, the file system, and a place for what it has to say."""

import fnmatch
import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from tfbuild.config.settings import Config
from tfbuild.errors import TfbuildError
from tfbuild.fs import dependencies
from tfbuild.fs.dependencies import Dependency
from tfbuild.fs.paths import locate, lost_folder, lost_folder_error
from tfbuild.hashing import digest
from tfbuild.images.check import LFS_POINTER, LFS_PROBLEM
from tfbuild.labels.vocabulary import Vocabulary
from tfbuild.model.examples import Declared
from tfbuild.model.names import IMAGE_EXTENSIONS, extension
from tfbuild.records.layouts import Layout
from tfbuild.sources.indexed import Indexed
from tfbuild.text import decode_text, human_size, nfc, shown

SPLIT_FOLDERS = frozenset(("train", "val", "valid", "validation", "test"))
_LITTER = frozenset(("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"))
_SMALL_FORMATS = ("xml", "yaml", "yml")  # their parsers take many times a file's size in memory
_MOST_SMALL_BYTES = 256 << 20
_HELD_OUT = re.compile(
    r"(?:(?<![A-Za-z])(?i:val|valid|validation|test)|Val|Valid|Validation|Test)(?:ing|sets?)?(?![a-z])"
)


class Listing(NamedTuple):
    """Names, sorted, without litter."""

    files: list[str]
    folders: list[str]


class SourceContext:
    def __init__(
        self, folder: Path, config: Config, layout: Layout, vocabulary: Vocabulary, outputs: tuple[Path, ...]
    ) -> None:
        self.folder, self.config, self.layout, self.vocabulary = folder, config, layout, vocabulary
        self.outputs = outputs  # the dataset's own output folders, resolved: never a source
        self.declared = Declared()
        self.asked_ids: dict[str, set[int]] = {}  # by class; the files of one source may disagree
        self.indexed = Indexed()
        self.excluded: Callable[[str], object] | None = None  # the source's `exclude`
        self.dependencies: list[Dependency] = []
        self.held_out: Path | None = None  # a path whose name says that it is no training data
        self.last_read: Path | None = None
        self._ignores_case: dict[str, bool] = {}
        self._spellings = cache(self._list_spellings)

    def warn(self, text: str) -> None:
        self.declared.warnings.append(text)

    def declare(self, name: str, id: int | None = None) -> None:
        """A class, which exists even without examples, and the id that the source gives it."""
        if self.declared.classes.get(name) is None:
            self.declared.classes[name] = id
        if id is not None:
            self.asked_ids.setdefault(name, set()).add(id)

    def where(self, path: Path) -> str:
        """The start of an example's `where`."""
        return os.path.relpath(path, self.folder).encode(errors="backslashreplace").decode()

    def paths(self, pattern: str) -> list[Path]:
        """What a source's `path` names, sorted. A name with [ or * in it is first tried as it stands."""
        path = locate(self.folder, pattern)
        if self.exists(path) or not glob.has_magic(pattern):
            matches = [path] if self.exists(path) else []
        else:
            base = self.glob_base(pattern)
            matches = sorted(set(self._glob(base, path.relative_to(base).parts, ())))
        if not matches:
            raise TfbuildError(
                f"{shown(path)} {'matches nothing' if glob.has_magic(pattern) else 'does not exist'}. "
                "Correct the source's path, or mount its disk."
            )
        # A file of one image's boxes is named after that image, so there the pattern speaks for its matches.
        named = [path] if extension(path.name) == "xml" else matches
        self.held_out = next((each for each in named if _HELD_OUT.search(each.name)), self.held_out)
        return matches

    def glob_base(self, pattern: str) -> Path:
        """The path itself or, of a glob, the folder before its first wildcard."""
        path = locate(self.folder, pattern)
        while glob.has_magic(pattern) and glob.has_magic(str(path)) and not path.exists():
            path = path.parent
        return path

    def _glob(self, path: Path, parts: tuple[str, ...], above: tuple[str, ...]) -> Iterator[Path]:
        if not parts:
            yield path
        elif self.is_folder(path) and (real := os.path.realpath(path)) not in above:
            files, folders, dangling = self._entries(path)
            leading = (name for name in dangling if parts[0] == "**" or fnmatch.fnmatchcase(nfc(name), nfc(parts[0])))
            self.refuse_lost_folders(path, leading)
            if parts[0] == "**":
                yield from self._glob(path, parts[1:], above)
                for name in folders:
                    yield from self._glob(path / name, parts, (*above, real))
            else:
                for name in (*folders, *files) if len(parts) == 1 else folders:
                    if fnmatch.fnmatchcase(nfc(name), nfc(parts[0])):
                        yield from self._glob(path / name, parts[1:], ())

    def exists(self, path: Path) -> bool:
        return bool(self._kind(path))

    def is_file(self, path: Path) -> bool:
        return self._kind(path) == "file"

    def is_folder(self, path: Path) -> bool:
        return self._kind(path).startswith("folder")

    def has_file(self, folder: str, name: str) -> bool:
        """Whether the disk has this file in just this spelling, as a disk that minds case would require."""
        if not os.path.isfile(path := os.path.join(folder, name)):
            return False
        if (other := name.swapcase()) == name:
            return True
        if folder not in self._ignores_case:
            self._ignores_case[folder] = os.path.isfile(os.path.join(folder, other))
        if not self._ignores_case[folder]:
            return True
        for part in os.path.relpath(path, folder).split("/"):
            if part != ".." and (names := self._spellings(folder)) is not None and nfc(part) not in names:
                return False
            folder = os.path.join(folder, part)
        return True

    def _list_spellings(self, folder: str) -> set[str] | None:
        if not os.access(folder, os.R_OK):
            return None
        return {nfc(name) for names in self.listing(Path(folder)) for name in names} | {
            nfc(name) for name in os.listdir(folder) if name[0] == "." or name in _LITTER
        }

    def _kind(self, path: Path) -> str:
        if not (answer := self._ask_kind(path)) and (link := lost_folder(path)):
            self.refuse_lost_folders(link.parent, [link.name])
        return answer

    def _ask_kind(self, path: Path) -> str:
        name = os.fsencode(path)
        self.dependencies.append(Dependency("kind", name, answer := dependencies.kind_answer(name)))
        return "" if answer == "dangling" else answer

    def refuse_lost_folders(self, folder: Path, dangling: Iterable[str]) -> None:
        """A link that leads nowhere may be a disk that is not mounted, which must not pass for a deletion."""
        for link in (folder / name for name in dangling):
            endings = ("/".join(link.parts[start:]) for start in range(1, len(link.parts)))
            if not (self.excluded and any(self.excluded(nfc(ending)) for ending in endings)):
                raise lost_folder_error(link)

    def listing(self, folder: Path) -> Listing:
        files, folders, _ = self._entries(folder)
        return Listing(files, folders)

    def _entries(self, folder: Path) -> tuple[list[str], list[str], list[str]]:
        """The files, the folders, and those of the files that are dangling links and not named like images."""
        files, folders, dangling, names, real_folders = [], [], [], [], []
        stamp = dependencies.settled_stamp(os.fsencode(folder))
        with os.scandir(folder) as entries:
            for entry in entries:
                names.append(name := entry.name)
                if is_folder := entry.is_dir(follow_symlinks=False):
                    real_folders.append(name)
                if name[0] == "." or name in _LITTER:
                    continue
                # Where a link leads can change while the listing stays the same.
                if entry.is_symlink() and (extension(name) not in IMAGE_EXTENSIONS or os.path.isdir(entry)):
                    is_folder = (kind := self._ask_kind(folder / name)).startswith("folder")
                    if not kind:
                        dangling.append(name)
                if not is_folder:
                    files.append(name)
                elif not self._is_output(folder / name):
                    folders.append(name)
        answer = dependencies.listing_answer(names, real_folders)
        self.dependencies.append(Dependency("listing", os.fsencode(folder), answer, stamp))
        return sorted(files, key=nfc), sorted(folders, key=nfc), dangling

    def _is_output(self, folder: Path) -> bool:
        return any(folder.name == output.name and folder.resolve() == output for output in self.outputs)

    def walk(self, root: Path, lenient: bool = False) -> Iterator[tuple[str, list[str]]]:
        """Each folder below `root` as a prefix such as "a/b/", with its files. Follows links, but not loops.

        A dangling link is an error. `lenient` excuses those that are named like files, such as `debug.log`.
        """

        def descend(folder: Path, prefix: str, chain: tuple[Path, ...]) -> Iterator[tuple[str, list[str]]]:
            files, folders, dangling = self._entries(folder)
            self.refuse_lost_folders(folder, (name for name in dangling if not (lenient and extension(name).isalpha())))
            yield prefix, files
            for name in folders:
                real = (folder / name).resolve()
                if not any(above.is_relative_to(real) for above in chain):
                    yield from descend(folder / name, f"{prefix}{name}/", (*chain, real))

        return descend(root, "", (root.parent.resolve(), root.resolve()))

    def is_image(self, folder: Path, name: str) -> bool:
        """By its extension or, if it has none, by its first bytes."""
        if suffix := extension(name):
            return suffix in IMAGE_EXTENSIONS
        path = os.fsencode(folder / name)
        self.dependencies.append(Dependency("format", path, answer := dependencies.format_answer(path)))
        return bool(answer)

    def read_bytes(self, path: Path) -> bytes:
        dependency, self.last_read = self.watch(path), path
        if extension(path.name) in _SMALL_FORMATS and (size := path.stat().st_size) > _MOST_SMALL_BYTES:
            raise TfbuildError(
                f"{shown(path)} has {human_size(size)}, far more than a file of its kind holds. Restore or remove it."
            )
        data = path.read_bytes()
        if data.startswith(LFS_POINTER):
            raise TfbuildError(f"{shown(path)} {LFS_PROBLEM}.")
        dependency.answer = digest(data)
        return data

    def read_text(self, path: Path) -> str:
        try:
            return decode_text(self.read_bytes(path))
        except UnicodeError:
            raise TfbuildError(f"{shown(path)} is not text, or its encoding is unknown. Save it as UTF-8.") from None

    def watch(self, path: Path) -> Dependency:
        """Call this before reading a file in some other way. With its hash as the `answer`, a touch is no change."""
        name = os.fsencode(path)
        self.dependencies.append(dependency := Dependency("content", name, "", dependencies.settled_stamp(name)))
        return dependency

    def never_cache(self) -> None:
        """For examples that come from no file."""
        self.dependencies.append(Dependency("never", b"", ""))
