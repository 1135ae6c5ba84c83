"""Resolves the paths that settings give, and recognises a link to a folder that is gone."""

import os
import re
from pathlib import Path

from tfbuild.errors import TfbuildError
from tfbuild.fs.file_system import FileSystem, PathKind
from tfbuild.fs.local_disk import LOCAL_DISK
from tfbuild.model.names import IMAGE_EXTENSIONS, extension
from tfbuild.text import shown

ARCHIVE = re.compile(r"\.(?:zip|tar|tgz|tbz2?|txz|tar\.(?:gz|bz2|xz))(?=/|$)", re.IGNORECASE)
# Formats look for files in the folders above a source. From here, those are neither other buckets nor local folders.
BUCKETS = "/dev/null/buckets/"
IN_BUCKET = re.compile(f"{BUCKETS}(?:s3|gs):[^/]+")  # how the path of an object starts
BUCKET_SCHEMES = ("s3://", "gs://")


def locate(folder: Path, written: str, system: FileSystem = LOCAL_DISK) -> Path:
    """Returns the absolute form of a path that is relative to `folder`, and may have `~` or Windows' backslashes."""
    if written.startswith(BUCKET_SCHEMES):
        return Path(os.path.normpath(BUCKETS + written.replace("://", ":", 1)))
    path = Path(os.path.abspath(folder / os.path.expanduser(written)))
    return path if "\\" not in written or system.exists(path) else locate(folder, written.replace("\\", "/"), system)


def in_bucket(path: Path) -> bool:
    return bool(IN_BUCKET.match(str(path)))


def as_written(path: Path, folder: Path) -> str:
    """The reverse of `locate`: a URL, or else a path that is relative to `folder`."""
    if in_bucket(path):
        return str(path).removeprefix(BUCKETS).replace(":", "://", 1)
    return os.path.relpath(path, folder)


def leads_into_store(written: str) -> bool:
    """Whether a path from the settings may lead into an archive or a bucket."""
    return written.startswith(BUCKET_SCHEMES) or bool(ARCHIVE.search(written.replace("\\", "/")))


def as_plain_folders(path: Path) -> Path:
    """Returns the path as if its bucket and its archives were folders, named without scheme and extension."""
    return Path(ARCHIVE.sub("", IN_BUCKET.sub(lambda bucket: "/" + bucket[0].partition(":")[2], str(path))))


def lost_folder(system: FileSystem, path: Path) -> Path | None:
    """Returns the broken link at or above a missing path. A link that is named like an image is only a bad image."""
    if "\0" not in str(path):
        for each in (path, *path.parents):
            if (kind := system.kind(each)) is not PathKind.MISSING:
                is_image = each == path and extension(each.name) in IMAGE_EXTENSIONS
                return each if kind is PathKind.BROKEN_LINK and not is_image else None
    return None


def lost_folder_error(link: Path) -> TfbuildError:
    return TfbuildError(f"{shown(link)} is a link that leads nowhere. Mount its disk, or remove the link.")
