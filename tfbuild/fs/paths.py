"""Resolves the paths that settings give, and recognises a link to a folder that is gone."""

import os
from pathlib import Path

from tfbuild.errors import TfbuildError
from tfbuild.fs.file_system import FileSystem, PathKind
from tfbuild.fs.local_disk import LOCAL_DISK
from tfbuild.model.names import IMAGE_EXTENSIONS, extension
from tfbuild.text import shown


def locate(folder: Path, written: str, system: FileSystem = LOCAL_DISK) -> Path:
    """Returns the absolute form of a path that is relative to `folder`, and may have `~` or Windows' backslashes."""
    path = Path(os.path.abspath(folder / os.path.expanduser(written)))
    return path if "\\" not in written or system.exists(path) else locate(folder, written.replace("\\", "/"), system)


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
