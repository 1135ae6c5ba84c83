"""Paths as the settings give them, and what their names say."""

import os
from pathlib import Path

from tfbuild.errors import TfbuildError
from tfbuild.model.names import IMAGE_EXTENSIONS, extension
from tfbuild.text import shown


def locate(folder: Path, written: str) -> Path:
    """A path as the settings give it: relative to the dataset, perhaps with `~` or Windows' backslashes."""
    path = Path(os.path.abspath(folder / os.path.expanduser(written)))
    return path if "\\" not in written or path.exists() else locate(folder, written.replace("\\", "/"))


def lost_folder(path: Path) -> Path | None:
    """The dangling link that a missing path is, or lies below. One that is named like an image is just a bad image."""
    if "\0" not in str(path):
        for each in (path, *path.parents):
            if os.path.lexists(each):
                is_image = each == path and extension(each.name) in IMAGE_EXTENSIONS
                return None if is_image or os.path.exists(each) else each
    return None


def lost_folder_error(link: Path) -> TfbuildError:
    return TfbuildError(f"{shown(link)} is a link that leads nowhere. Mount its disk, or remove the link.")
