"""Records of the files and folders that a part of a source read. If none has changed, the scan skips that part."""

import fnmatch
import os
import re
import time
from typing import Literal

from msgspec import Struct

from tfbuild.fs.file_system import AnyPath, FileSystem, PathKind
from tfbuild.fs.stamps import DISTRUSTED, if_settled
from tfbuild.hashing import digest
from tfbuild.model.names import SNIFF_BYTES, sniff
from tfbuild.text import nfc


class Dependency(Struct, array_like=True, gc=False):
    """One fact about a path, such as a folder's listing or a file's content, as it was when the source was read."""

    aspect: Literal["listing", "matches", "kind", "format", "content", "never"]  # "never" is never unchanged
    path: bytes
    value: str
    stamp: bytes = b""  # while a file keeps this stamp, its content is not hashed again


class FolderContent(Struct):
    """A folder's names, in the file system's order."""

    stamp: bytes
    names: list[str]
    folders: list[str]  # among the names, without links
    links: list[str]

    @property
    def value(self) -> str:
        """A hash of the names, followed by a hash of the folders and links."""
        return "".join(digest(os.fsencode("\0".join(each))) for each in (self.names, [*self.folders, "", *self.links]))


Listings = dict[bytes, FolderContent]  # folders that were found changed or listed ahead, so that none is listed twice


def list_folder(system: FileSystem, path: bytes) -> FolderContent:
    content = FolderContent(settled_stamp(system, path), [], [], [])
    with system.entries(path) as entries:
        for entry in entries:
            content.names.append(entry.name)
            if entry.is_symlink():
                content.links.append(entry.name)
            elif entry.is_dir():
                content.folders.append(entry.name)
    return content


def matching(names: list[str], pattern: str) -> list[str]:
    """Returns the names that fit one part of a glob, however their accents are encoded."""
    fits = re.compile(fnmatch.translate(nfc(pattern))).match
    return list(filter(fits, names)) if "".join(names).isascii() else [name for name in names if fits(nfc(name))]


def matches_value(system: FileSystem, path: bytes) -> str:
    """Returns a hash of the names that the last part of a path matches in its folder. `**` matches only folders."""
    folder, pattern = os.path.split(os.fsdecode(path))
    with system.entries(folder) as entries:
        names = [each.name for each in entries if pattern != "**" or each.is_dir()]
    return digest(os.fsencode("\0".join(sorted(name for name in matching(names, pattern) if name[0] != "."))))


def kind_value(system: FileSystem, path: AnyPath, kind: PathKind) -> str:
    """Describes what is at a path. A link to a folder changes when it leads to another one."""
    return digest(bytes(system.real_path(path))) if kind is PathKind.FOLDER else kind.name


def format_value(system: FileSystem, path: bytes) -> str:
    """Returns the image format of a regular file, "folder" for a folder, and "" for anything else."""
    if not system.is_file(path):
        return "folder" if system.is_folder(path) else ""
    return sniff(system.read(path, SNIFF_BYTES)) or ""


def settled_stamp(system: FileSystem, path: bytes) -> bytes:
    """Returns the stamp to store for a path. Take it before reading, so that a change during the read is noticed."""
    now = time.time_ns()
    return if_settled(system.stamp(path), now)


def is_unchanged(system: FileSystem, dependency: Dependency, listings: Listings) -> bool:
    """Whether the fact is still true. If the path was only touched, the dependency takes its new stamp."""
    path = dependency.path
    try:
        match dependency.aspect:
            case "listing":
                return _has_same_listing(system, dependency, listings)
            case "matches":
                return matches_value(system, path) == dependency.value
            case "kind":
                return kind_value(system, path, system.kind(path)) == dependency.value
            case "format":
                return format_value(system, path) == dependency.value
            case "content" if system.stamp(path) == dependency.stamp:
                return True
            case "content" if dependency.value:
                stamp = settled_stamp(system, path)
                if system.digest(path) == dependency.value:
                    dependency.stamp = stamp
                    return True
    except OSError:
        pass
    return False


def _has_same_listing(system: FileSystem, dependency: Dependency, listings: Listings) -> bool:
    # The names are compared even under the same stamp, since network and FUSE file systems keep no times for folders.
    path = dependency.path
    if path not in listings and settled_stamp(system, path) == dependency.stamp != DISTRUSTED:
        return dependency.value.startswith(digest(b"\0".join(system.names(path))))
    content = listings.pop(path, None) or list_folder(system, path)
    if content.value != dependency.value:
        listings[path] = content
        return False
    dependency.stamp = content.stamp
    return True
