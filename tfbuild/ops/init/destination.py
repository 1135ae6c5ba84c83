"""Decides in which repository, and under which name, `init` creates a dataset."""

import re
from pathlib import Path

from tfbuild.errors import ConfigError
from tfbuild.fs.local_disk import LOCAL_DISK
from tfbuild.fs.paths import as_plain_folders
from tfbuild.model.names import name_problem
from tfbuild.repo import dataset_folders
from tfbuild.sources.common.split_lists import split_named
from tfbuild.sources.discovery.tree import IMAGE_FOLDERS, FileTree, read_head
from tfbuild.text import nfc

DODO = "from tfbuild.tasks import *\n"
_GENERIC_NAMES = (*IMAGE_FOLDERS, "annotations", "labels", "records")


def find_repo() -> Path:
    """Returns the dataset repository that holds the working folder, or else the working folder."""
    here = Path.cwd()
    for folder in (here, *here.parents):
        if dataset_folders(folder) or has_tfbuild_tasks(folder):
            return folder
        if (folder / ".git").exists() or (folder / "dodo.py").exists():  # the folders above are another project's
            break
    return here


def has_tfbuild_tasks(folder: Path) -> bool:
    return "tfbuild" in read_head(folder / "dodo.py", LOCAL_DISK)


def dataset_name(given: str | None, tree: FileTree, repo: Path) -> str:
    """Returns the name that the user gave, or else one made from the path of the data. It refuses an invalid name."""
    name = nfc(_name_from_path(tree, repo) if given is None else given)
    if name_problem(name.encode(errors="replace").decode()) or re.search(r"^-|[=*:\ud800-\udfff]", name):
        raise ConfigError(f'"{name}" cannot name a dataset. Give a plain word with --name, without / = * or :')
    return name


def _name_from_path(tree: FileTree, repo: Path) -> str:
    data = as_plain_folders(tree.path)
    if data.is_relative_to(repo / "datasets") and (parts := data.relative_to(repo / "datasets").parts):
        return parts[0] if tree.path == tree.root or len(parts) > 1 else data.stem
    folder = as_plain_folders(tree.root)
    while folder.name.lower() in (*_GENERIC_NAMES, split_named(folder.name)):
        folder = folder.parent
    return re.sub(r"[^\w.]+", "-", nfc(folder.name)).strip("-.")[:50] or "data"
