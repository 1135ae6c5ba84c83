"""Finds, lists and reads a source's files, and records each of them as a dependency."""

import contextlib
import glob
import os
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from tfbuild.errors import TfbuildError
from tfbuild.fs.dependencies import (
    Dependency,
    FolderContent,
    Listings,
    format_value,
    kind_value,
    list_folder,
    matches_value,
    matching,
    settled_stamp,
)
from tfbuild.fs.file_system import ARCHIVE, LOCAL_DISK, FileSystem, PathKind, locate, lost_folder, lost_folder_error
from tfbuild.fs.stamps import DISTRUSTED, STAMP
from tfbuild.hashing import digest
from tfbuild.model.names import IMAGE_EXTENSIONS, LFS_POINTER, LFS_PROBLEM, extension
from tfbuild.parsing.json_files import JsonFile, json_file
from tfbuild.parsing.text_files import text_of
from tfbuild.text import human_size, nfc, shown

_SYSTEM_FOLDERS = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"}
_SYSTEM_FILES = ("Thumbs.db", "desktop.ini", "Desktop.ini")
_LEFT_BY_TOOLS = re.compile(
    r"\.(git(ignore|attributes|keep|modules)?|hg|svn|tfbuild|doit\.db.*|venv|idea|vscode|ipynb_checkpoints"
    r"|(mypy|pytest|ruff)_cache|DS_Store|[_#].*|nfs[0-9a-f]+|.*\.sw[op])"
)
_USUAL_ENDINGS = (".jpg", ".JPEG", ".png", ".jpeg", ".JPG")
_SMALL_FORMATS = ("xml", "yaml", "yml")  # their parsers take many times a file's size in memory
_MAX_SMALL_BYTES = 256 << 20


class Listing(NamedTuple):
    """The sorted names in a folder, without hidden ones, system folders and the dataset's own output."""

    files: list[str]
    folders: list[str]


class _Entries(NamedTuple):
    """A `Listing`, and what was learned about its links."""

    files: list[str]
    folders: list[str]
    broken_links: list[str]  # among the files, but for those that are named like images
    folder_links: list[str]  # among the folders


class SourceFiles:
    """The files that one reading of a source sees.

    A broken link may be a disk that is not mounted, which must not look like deleted data. It is called a lost folder,
    and is an error unless `excluded` matches it.

    Calls on `system` record nothing. They are for looks that cannot change an example, and for `Source.parts`.
    """

    def __init__(
        self,
        folder: Path,
        system: FileSystem = LOCAL_DISK,
        *,
        outputs: tuple[Path, ...] = (),
        excluded: Callable[[str], object] | None = None,
        encoding: str | None = None,
    ) -> None:
        """Patterns are relative to `folder`. `outputs` are the real paths of folders that are never listed."""
        self.folder, self.system, self.outputs, self.excluded = folder, system, outputs, excluded
        self.encoding = encoding
        self.extensions: frozenset[str] | None = IMAGE_EXTENSIONS  # of the examples' own files; None takes all
        self.dependencies: list[Dependency] = []
        self.listings: Listings = {}
        self.last_read: Path | str | None = None
        self._last_listed: tuple[Dependency, _Entries] | None = None  # formats often ask twice in a row
        self._ignores_case: dict[str, bool] = {}
        self._spellings = cache(self._list_spellings)

    def unrecorded(self) -> "SourceFiles":
        """Returns these files for a mere look, on which the reading does not depend and which no lost folder stops."""
        files = SourceFiles(self.folder, self.system, excluded=lambda path: True, encoding=self.encoding)
        files.extensions = self.extensions
        return files

    # Finding

    def locate(self, written: str, start: Path | None = None) -> Path:
        """Returns the absolute form of a path from the settings, or of one that is relative to `start`."""
        return locate(start or self.folder, written, self.system)

    def find(self, pattern: str, setting: str = "path") -> list[Path]:
        """Returns the sorted matches of a path or glob, at least one. A name with [ or * is first tried literally."""
        path = self.locate(pattern)
        if self.exists(path):
            return [path]
        is_glob, base = glob.has_magic(pattern), self.glob_base(pattern)
        if is_glob and (matches := sorted(set(self._glob(base, path.relative_to(base).parts, self._matches)))):
            return matches
        cause = "matches nothing" if is_glob else "does not exist"
        raise TfbuildError(f"{shown(path)} {cause}. Correct the source's {setting}, or mount its disk.")

    def first_match(self, pattern: str) -> Path:
        """Returns a glob's first match, or else the path itself. Unlike `find`, it is quick and records nothing."""
        path, base = self.locate(pattern), self.glob_base(pattern)
        matches = self.unrecorded()._glob(base, path.relative_to(base).parts, self._quick_matches)
        return min(matches, key=str, default=path)

    def glob_base(self, pattern: str) -> Path:
        """Returns the path itself or, for a glob, the folder before its first wildcard."""
        path = self.locate(pattern)
        while glob.has_magic(pattern) and glob.has_magic(str(path)) and not self.system.exists(path):
            path = path.parent
        return path

    def _glob(
        self, path: Path, parts: tuple[str, ...], matches: Callable[[Path, str], Listing], above: tuple[Path, ...] = ()
    ) -> Iterator[Path]:
        """`matches` gives the names in a folder that fit one part of the pattern."""
        if not parts:
            yield path
        elif self.is_folder(path) and (real := self.system.real_path(path)) not in above:
            files, folders = matches(path, parts[0])
            if parts[0] == "**":
                yield from self._glob(path, parts[1:], matches, above)
                for name in folders:
                    yield from self._glob(path / name, parts, matches, (*above, real))
            else:
                for name in folders + files if len(parts) == 1 or ARCHIVE.search(parts[0]) else folders:
                    yield from self._glob(path / name, parts[1:], matches)

    def _matches(self, folder: Path, pattern: str) -> Listing:
        entries = self._entries_to_match(folder, pattern)
        self._refuse_lost_folders(folder, matching(entries.broken_links, pattern))
        return Listing(matching(entries.files, pattern), matching(entries.folders, pattern))

    def _quick_matches(self, folder: Path, pattern: str) -> Listing:
        """Lists a folder only for a wildcard, and sorts nothing, since it may hold a great many images."""
        if not glob.has_magic(pattern):
            is_folder, exists = self.system.is_folder(folder / pattern), self.system.exists(folder / pattern)
            return Listing([], [pattern]) if is_folder else Listing([pattern] if exists else [], [])
        with contextlib.suppress(OSError), self.system.entries(folder) as entries:
            files, folders = listing = Listing([], [])
            for each in entries:
                (folders if each.is_dir() else files).append(each.name)
            return Listing(*(self._visible(matching(names, pattern)) for names in listing))
        return Listing([], [])

    def _entries_to_match(self, folder: Path, pattern: str) -> _Entries:
        return self._entries(folder)

    # Testing a path

    def exists(self, path: Path) -> bool:
        return self._kind(path) not in (PathKind.MISSING, PathKind.BROKEN_LINK)

    def is_file(self, path: Path) -> bool:
        """Whether the path can be read like a file, as a pipe also can."""
        return self._kind(path) in (PathKind.FILE, PathKind.SPECIAL)

    def is_folder(self, path: Path) -> bool:
        return self._kind(path) is PathKind.FOLDER

    def is_image(self, folder: Path, name: str) -> bool:
        """Whether a file is an image, or else of the examples' kind. An image without an extension is sniffed."""
        if self.extensions is None:
            return name not in _SYSTEM_FILES
        if (suffix := extension(name)) or "jpg" not in self.extensions:
            return suffix in self.extensions
        path = os.fsencode(folder / name)
        self.dependencies.append(Dependency("format", path, value := format_value(self.system, path)))
        return bool(value)

    def images_among(self, folder: Path, names: list[str]) -> list[str]:
        usual = _USUAL_ENDINGS if self.extensions is IMAGE_EXTENSIONS else ()
        return [name for name in names if name.endswith(usual) or self.is_image(folder, name)]

    def has_file(self, folder: str, name: str) -> bool:
        """Whether a file has exactly this name, even on a disk that ignores case.

        This is for the images of examples, and records no dependency on the file. The scan stats every image anyway,
        and reads the source again if one is gone.
        """
        if not self.system.is_file(path := os.path.join(folder, name)):
            return False
        if (other := name.swapcase()) == name:
            return True
        if folder not in self._ignores_case:
            self._ignores_case[folder] = self.system.is_file(os.path.join(folder, other))
        if not self._ignores_case[folder]:
            return True
        for part in os.path.relpath(path, folder).split("/"):
            if part != ".." and (names := self._spellings(folder)) is not None and nfc(part) not in names:
                return False
            folder = os.path.join(folder, part)
        return True

    @property
    def checks_spelling(self) -> bool:
        """Whether `has_file` has met a disk that ignores case, so that its answers depend on listings."""
        return any(self._ignores_case.values())

    def _list_spellings(self, folder: str) -> set[str] | None:
        return set(map(nfc, self.system.names(folder))) if self.watch_folder(Path(folder)) else None

    def _kind(self, path: Path) -> PathKind:
        kind = self._recorded_kind(path)
        if kind in (PathKind.MISSING, PathKind.BROKEN_LINK) and (link := lost_folder(self.system, path)):
            self._refuse_lost_folders(link.parent, [link.name])
        return kind

    def _recorded_kind(self, path: Path) -> PathKind:
        kind = self.system.kind(name := os.fsencode(path))
        self.dependencies.append(Dependency("kind", name, kind_value(self.system, name, kind)))
        return kind

    def _refuse_lost_folders(self, folder: Path, broken_links: Iterable[str]) -> None:
        for link in (folder / name for name in broken_links):
            endings = ("/".join(link.parts[start:]) for start in range(1, len(link.parts)))
            if not (self.excluded and any(self.excluded(nfc(ending)) for ending in endings)):
                raise lost_folder_error(link)

    # Listing

    def listing(self, folder: Path) -> Listing:
        """Lists a folder. A broken link counts as a file."""
        entries = self._entries(folder)
        return Listing(entries.files, entries.folders)

    def strict_listing(self, folder: Path) -> Listing:
        """Lists a folder whose every subfolder matters. It refuses lost folders, and omits links that lead back up."""
        entries, real_path = self._entries(folder), self.system.real_path
        self._refuse_lost_folders(folder, sorted(entries.broken_links, key=nfc))
        loops = {name for name in entries.folder_links if real_path(folder).is_relative_to(real_path(folder / name))}
        return Listing(entries.files, [name for name in entries.folders if name not in loops])

    def walk(self, root: Path, lenient: bool = False) -> Iterator[tuple[str, list[str]]]:
        """Yields each folder below `root` as a prefix such as "a/b/", with its files. It follows links, but no loops.

        It refuses lost folders. `lenient` allows broken links that are named like files, such as `debug.log`.
        """

        def look(folder: Path) -> Listing:
            entries = self._entries(folder)
            lost = (name for name in entries.broken_links if not (lenient and extension(name).isalpha()))
            self._refuse_lost_folders(folder, lost)
            return Listing(entries.files, entries.folders)

        return walk_folders(self.system, root, look)

    def walk_images(self, root: Path, lenient: bool = False) -> Iterator[tuple[str, list[str]]]:
        """Like `walk`, but yields only the images among the files."""
        return ((prefix, self.images_among(root / prefix, names)) for prefix, names in self.walk(root, lenient))

    def images_in(self, folder: Path) -> list[str]:
        """Returns the images directly in a folder, which may be missing."""
        return self.images_among(folder, self.listing(folder).files) if self.is_folder(folder) else []

    def _entries(self, folder: Path) -> _Entries:
        path = os.fsencode(folder)
        if not (self._last_listed and self._last_listed[0].path == path):
            content = self.listings.get(path) or list_folder(self.system, path)
            dependency = Dependency("listing", path, content.value, content.stamp)
            self._last_listed = dependency, self._sort_out(folder, content)
        self.dependencies.append(self._last_listed[0])
        return self._last_listed[1]

    def _sort_out(self, folder: Path, content: FolderContent) -> _Entries:
        folders, broken_links, folder_links = self._visible(content.folders), [], []
        for name in self._visible(content.links):
            # Where a link leads can change while the listing stays the same.
            if extension(name) not in IMAGE_EXTENSIONS or self.system.is_folder(f"{folder}/{name}"):
                kind = self._recorded_kind(folder / name)
                if kind is PathKind.FOLDER:
                    folder_links.append(name)
                elif kind in (PathKind.MISSING, PathKind.BROKEN_LINK):
                    broken_links.append(name)
        folders += folder_links
        files = self._visible(content.names, but=folders)
        for output in self.outputs:
            if output.name in folders and self.system.real_path(folder / output.name) == output:
                folders.remove(output.name)
        return _Entries(_sorted(files), _sorted(folders), broken_links, folder_links)

    def _visible(self, names: list[str], but: Iterable[str] = ()) -> list[str]:
        left_out = _SYSTEM_FOLDERS.union(but)
        return [name for name in names if name[0] != "." and name not in left_out]

    # Reading

    def read_bytes(self, path: Path | str) -> bytes:
        """Reads a file of annotations. Images are read later, by the scan."""
        dependency, self.last_read = self.watch(path), path
        stamp = self.system.stamp(dependency.path) if dependency.stamp == DISTRUSTED else dependency.stamp
        if (size := STAMP.unpack(stamp)[0]) > _MAX_SMALL_BYTES and extension(Path(path).name) in _SMALL_FORMATS:
            raise TfbuildError(
                f"{shown(path)} has {human_size(size)}, far more than a file of its kind holds. Restore or remove it."
            )
        data = self.system.read(path)
        if data.startswith(LFS_POINTER):
            raise TfbuildError(f"{shown(path)} {LFS_PROBLEM}.")
        dependency.value = digest(data)
        return data

    def read_text(self, path: Path) -> str:
        return self.decode(self.read_bytes(path), path)

    def decode(self, data: bytes, path: Path) -> str:
        """Returns the text of bytes that came from `path`. Raises a BadExample that names the file."""
        return text_of(data, path, self.encoding)

    def read_json(self, path: Path) -> JsonFile:
        return json_file(path, self.read_bytes(path), self.encoding)

    # Declaring other dependencies

    def watch(self, path: Path | str) -> Dependency:
        """Depends on a file that is about to be read in another way. Set `value` to its hash to ignore a mere touch."""
        name = os.fsencode(path)
        self.dependencies.append(dependency := Dependency("content", name, "", settled_stamp(self.system, name)))
        return dependency

    def watch_content(self, path: Path) -> None:
        """Like `watch`, for a file that another program reads. A mere touch is no change."""
        dependency = self.watch(path)
        dependency.value = self.system.digest(path)

    def watch_folder(self, folder: Path) -> bool:
        """Depends on the names in a folder, which may be missing or private. Returns whether it could be listed."""
        try:
            return self.is_folder(folder) and bool(self._entries(folder))
        except PermissionError:
            return False

    def never_cache(self) -> None:
        """Has the part read on every build, which is for examples that come from no file."""
        self.dependencies.append(Dependency("never", b"", ""))


class FilesWithHidden(SourceFiles):
    """Lists hidden names too, but for what tools leave behind, which differs from one machine to the next."""

    def _visible(self, names: list[str], but: Iterable[str] = ()) -> list[str]:
        left_out = _SYSTEM_FOLDERS.union(but)
        return [name for name in names if name not in left_out and not _LEFT_BY_TOOLS.fullmatch(name)]


class ScriptFiles(SourceFiles):
    """A glob here depends on its matches, and not on the other names beside them. A script may be slow, and may itself
    write to its folder, so no other file must make it run again.
    """

    def _entries_to_match(self, folder: Path, pattern: str) -> _Entries:
        value = matches_value(self.system, path := os.fsencode(folder / pattern))
        entries = self._entries(folder)
        self.dependencies[-1] = Dependency("matches", path, value)  # in place of the listing
        return entries

    def watch_used(self, path: Path, *, is_read: bool, is_listed: bool) -> None:
        """Depends on a path that the script has tested, read or listed. It may be missing."""
        try:
            kind = self._recorded_kind(path)
            if is_listed and kind is PathKind.FOLDER:
                content = list_folder(self.system, bytes(path))
                self.dependencies.append(Dependency("listing", bytes(path), content.value, content.stamp))
            elif is_read and kind is PathKind.FILE:
                self.dependencies.pop()  # its content says more
                dependency = self.watch(path)
                # A script may look at the head of every image, and hashing them would take far longer.
                if dependency.stamp == DISTRUSTED or extension(path.name) not in IMAGE_EXTENSIONS:
                    dependency.value = self.system.digest(path)
            elif is_read and kind is not PathKind.MISSING:  # a pipe, or an archive that a source takes for a folder
                self.never_cache()
        except OSError:
            self.never_cache()


def walk_folders(
    system: FileSystem, root: Path, look: Callable[[Path], Listing], *, breadth_first: bool = False
) -> Iterator[tuple[str, list[str]]]:
    """Yields a prefix such as "a/b/" and the files for each folder that `look` leads to. It follows no link up."""
    waiting: deque[tuple[Path, str, tuple[Path, ...]]] = deque([(root, "", (system.real_path(root.parent),))])
    while waiting:
        folder, prefix, above = waiting.popleft() if breadth_first else waiting.pop()
        real = system.real_path(folder)
        if not (prefix and any(each.is_relative_to(real) for each in above)):
            files, folders = look(folder)
            yield prefix, files
            in_order = folders if breadth_first else reversed(folders)
            waiting += [(folder / name, f"{prefix}{name}/", (*above, real)) for name in in_order]


def _sorted(names: list[str]) -> list[str]:
    names.sort(key=None if all(map(str.isascii, names)) else nfc)
    return names
