"""Looks at someone's data, and writes the settings that build it. It moves nothing and overwrites nothing."""

import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from tfbuild.config.settings import FILE_NAME
from tfbuild.errors import ConfigError, explained
from tfbuild.listener import Listener
from tfbuild.model.names import name_problem
from tfbuild.ops.init.choice import choose
from tfbuild.ops.init.lists import unused_lists
from tfbuild.ops.init.proposal import Proposal
from tfbuild.ops.init.tree import IMAGE_FOLDERS, Tree, head_of
from tfbuild.ops.init.trial import Trial
from tfbuild.repo import dataset_folders
from tfbuild.sources.common.split_lists import split_named
from tfbuild.text import counted, nfc, shown, some

_DODO = "from tfbuild.tasks import *\n"
_VAGUE_NAMES = (*IMAGE_FOLDERS, "annotations", "labels", "records")


def init(written: str, name: str | None, format: str | None, images: str | None, listener: Listener) -> None:
    path, repo = _existing(written), _repo()
    name = nfc(_name_for(path, repo) if name is None else name)
    if name_problem(name.encode(errors="replace").decode()) or re.search(r"^-|[=*:\ud800-\udfff]", name):
        raise ConfigError(f'"{name}" cannot name a dataset. Give a plain word with --name, without / = * or :')
    folder = repo / "datasets" / name
    if os.path.lexists(folder / FILE_NAME):
        raise ConfigError(f"{shown(folder / FILE_NAME)} exists, and is kept. Edit it, or choose another --name.")
    tree = Tree(path)
    proposal, trial = choose(tree, folder, format, None if images is None else _existing(images))

    has_splits = proposal.format == "dataset" or any(trial.splits) or any(draft.split for draft in proposal.drafts)
    files = _label_file(proposal, folder)
    files = {folder / FILE_NAME: proposal.as_toml(folder, has_splits)} | files
    files |= {} if os.path.lexists(repo / "dodo.py") else {repo / "dodo.py": _DODO}
    for file, text in files.items():
        _create(file, text)
    listener.say("\n  ".join(_findings(proposal, trial, has_splits)))
    for warning in _warnings(tree, proposal, trial):
        listener.warn(warning)
    listener.say(f"Wrote {' and '.join(map(shown, files))}. Next:\n{_next_steps(repo, name)}")


def _label_file(proposal: Proposal, folder: Path) -> dict[Path, str]:
    """A label file for the ids that split lists give, if a build would choose others. It goes into the proposal."""
    ids, path = proposal.class_ids, folder / "class_ids.txt"
    in_name_order = [*ids.values()] == [*range(len(ids))]
    is_default = in_name_order and proposal.format == "folders" and "file" not in proposal.labels
    if not ids or is_default or os.path.lexists(path):
        return {}
    proposal.labels["file"] = path
    return {path: "".join(f"{ids[name]}:{name}\n" for name in sorted(ids, key=ids.__getitem__))}


def _existing(written: str) -> Path:
    if re.match(r"[A-Za-z][\w+.-]+://", written):
        raise ConfigError(f"{written} is a URL. Sources are local: download or mount the data first.")
    path = Path(os.path.abspath(os.path.expanduser(written)))
    if not (path.is_dir() or path.is_file()):
        raise ConfigError(f"there is no folder or file {shown(path)}. Check the path, and that its disk is mounted.")
    return path


def _repo() -> Path:
    """The repo that we are in, else a new one here."""
    here = Path.cwd()
    for folder in (here, *here.parents):
        if dataset_folders(folder) or "tfbuild" in head_of(folder / "dodo.py"):
            return folder
        if (folder / ".git").exists() or (folder / "dodo.py").exists():  # what lies above is another project
            break
    return here


def _name_for(path: Path, repo: Path) -> str:
    if path.is_relative_to(repo / "datasets") and (below := path.relative_to(repo / "datasets").parts):
        return below[0] if path.is_dir() or len(below) > 1 else path.stem
    folder = path if path.is_dir() else path.parent
    while folder.name.lower() in _VAGUE_NAMES or (split_named(folder.name) or "") == folder.name.lower() != "":
        folder = folder.parent
    return re.sub(r"[^\w.]+", "-", nfc(folder.name)).strip("-.")[:50] or "data"


def _create(path: Path, text: str) -> None:
    try:
        data = text.encode()
    except UnicodeError:
        raise ConfigError("a path to the data is not valid Unicode, so TOML cannot hold it. Rename it.") from None
    with explained(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            file.write(data)


def _findings(proposal: Proposal, trial: Trial, has_splits: bool) -> Iterator[str]:
    yield f"Found {proposal.in_words()}"
    if folders := list(dict.fromkeys(shown(path) for draft in proposal.drafts if (path := draft.keys.get("images")))):
        yield f"images from {some(folders)}"
    if lists := [shown(draft.keys["list"]) for draft in proposal.drafts if "list" in draft.keys]:
        yield f"split lists: {some(lists)}"
    if numbered := [shown(draft.path) for draft in proposal.drafts if draft.keys.get("ids")]:
        yield f"the labels in {some(numbered)} are taken for class ids (ids = true)"
    if trial.splits:
        yield trial.summary()
    splits = [f"{split or 'train'} {count:,}" for split, count in trial.splits.items()]
    splits = splits or list(dict.fromkeys(draft.split for draft in proposal.drafts if draft.split))
    if not has_splits:
        yield f"no splits, so all go into train; [splits] in {FILE_NAME} holds some out"
    elif splits:
        yield f"splits: {some(splits, 8)}"
    unlabelled = (draft.split for draft in proposal.drafts if "labelled" in draft.keys)
    yield from (f"{split} has no labels" for split in unlabelled if split)
    yield from (
        f"class {'ids' if key == 'file' else 'texts'} from {shown(path)}" for key, path in proposal.labels.items()
    )


def _warnings(tree: Tree, proposal: Proposal, trial: Trial) -> Iterator[str]:
    yield from proposal.notes
    if trial.failure:
        yield f"as written, this will not build: {trial.failure}"
        return
    yield from unused_lists(tree, proposal, trial)
    if trial.problems:
        yield (
            f'a build will stop at {counted(len(trial.problems), "bad example")}, unless on_error = "skip" is set. '
            f"The first is {trial.problems[0]}."
        )
    paths = (os.path.join(folder, name) for folder, names in tree.images.items() for name in names)
    if trial.images and (unused := [path for path in paths if path not in trial.images]):
        yield f"{counted(len(unused), 'image')} will not be used: {some([*map(shown, unused[:3]), *unused[3:]])}"


def _next_steps(repo: Path, name: str) -> str:
    uses_doit = "tfbuild" in head_of(repo / "dodo.py")
    build = "doit" if uses_doit and repo == Path.cwd() else "tfbuild build"
    steps = {build: "build the shards", f"tfbuild report {shlex.quote(name)}": "draw a page of what they hold"}
    lines = [f"  {command:<{max(map(len, steps))}}  # {words}" for command, words in steps.items()]
    if not uses_doit:
        lines.append(f"For doit's tasks, add this line to your dodo.py: {_DODO.strip()}")
    return "\n".join(lines)
