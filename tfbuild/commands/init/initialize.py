"""Detects the format of some data, and writes the settings that build it."""

import csv
import os
import re
import shlex
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from tfbuild.commands.init.choice import choose
from tfbuild.commands.init.decisions import decide_settings
from tfbuild.commands.init.plain import tree_of_examples
from tfbuild.commands.init.trial import Trial, settings_toml
from tfbuild.errors import ConfigError, TfbuildError, explained
from tfbuild.formats.base import refuse_url
from tfbuild.formats.discovery import IMAGE_FOLDERS, FileTree, Proposal, read_head
from tfbuild.formats.split_lists import split_named
from tfbuild.fs.file_system import ARCHIVE, LOCAL_DISK, FileSystem, as_plain_folders, in_bucket, locate
from tfbuild.index.git import is_in_lfs
from tfbuild.kinds.layouts import LAYOUTS, PLAIN_LAYOUTS, PLAIN_MULTILABEL
from tfbuild.labels.vocabulary import read_vocabulary
from tfbuild.listener import Listener
from tfbuild.model.names import DEFAULT_CONTAINER, name_problem
from tfbuild.model.settings import FILE_NAME, OWN_FILE, LabelSettings
from tfbuild.parsing.samples import spread
from tfbuild.parsing.text_files import NotText
from tfbuild.repo import dataset_folders
from tfbuild.text import counted, decode_text, find_encoding, nfc, printable, shown, some

_LFS_SAMPLE = 3

_DODO = "from tfbuild.tasks import *\n"
GENERIC_NAMES = (*IMAGE_FOLDERS, "annotations", "labels", "records")

_FILE_NAME = re.compile(r"(?i).*(label|class|synset|wnid|categor).*|.*\.pbtxt")
_SYNSET_TEXT = re.compile(r"n\d{8}\t\S")
_DESCRIPTION = re.compile(r'(?m)^"?/[mg]/\w+"?,[^,\d]')  # Open Images has lines such as /m/01yrx,Cat
_MAX_BYTES = 2**20

_ANSWERS = {"multilabel": "any number of classes", "regression": "numbers to predict", "caption": "captions"}
_ANSWERS[PLAIN_MULTILABEL] = _ANSWERS["multilabel"]


def init(
    path: str,
    *,
    name: str | None,
    format: str | None,
    images: str | None,
    encoding: str | None,
    container: str | None,
    listener: Listener,
) -> None:
    """Creates `datasets/NAME/dataset.toml` for the data at `path`, and `dodo.py`. It never overwrites a file."""
    with listed(path, images, encoding) as (tree, image_folder):
        _write_settings(tree, name=name, format=format, images=image_folder, container=container, listener=listener)


@contextmanager
def listed(path: str, images: str | None, encoding: str | None) -> Iterator[tuple[FileTree, Path | None]]:
    """Yields the files of the data that the user named, and the image folder if that was given."""
    data, image_folder = _located(path), None if images is None else _located(images)
    try:
        find_encoding(encoding or "utf-8")
    except LookupError:
        raise ConfigError(f"--encoding {printable(encoding or '')} is unknown. Give a name such as cp1252.") from None
    try:
        with _file_system([each for each in (data, image_folder) if each], encoding) as system:
            yield tree_of_examples(FileTree.listed(data, system, encoding), may_be_texts=not images), image_folder
    except TfbuildError as error:
        if not encoding and 'encoding = "' in str(error):
            error.args = (f"{error}\n  Give the encoding with --encoding, and that setting is written for you.",)
        raise


def _write_settings(
    tree: FileTree,
    *,
    name: str | None,
    format: str | None,
    images: Path | None,
    container: str | None,
    listener: Listener,
) -> None:
    repo = _find_repo()
    folder = repo / "datasets" / _dataset_name(name, tree, repo)
    if os.path.lexists(folder / FILE_NAME):
        raise ConfigError(f"{shown(folder / FILE_NAME)} exists, and is kept. Edit it, or choose another --name.")
    proposal, trial = choose(tree, folder, format=format, images=images)
    if container and proposal.format == "records" and container != DEFAULT_CONTAINER:
        raise ConfigError(f"--container {container} cannot hold record files, which stay TFRecord. Leave it out.")
    mark_lfs(proposal, trial)
    if proposal.layout not in PLAIN_LAYOUTS:
        decide_settings(proposal, trial, tree.system)
    if proposal.traits.needs_class_ids:
        proposal.labels = _find_label_files(tree, {*trial.classes})
        proposal.labels_encoding = _encoding_of(tree, proposal.labels.values())
    label_files = _add_class_id_file(proposal, folder) | _add_class_text_file(tree, proposal, {*trial.classes}, folder)

    has_splits = proposal.traits.has_own_splits or any(trial.splits) or any(each.split for each in proposal.sources)
    settings = settings_toml(proposal, folder, suggest_splits=not has_splits, container=container)
    files = {folder / FILE_NAME: settings, **label_files}
    if not os.path.lexists(repo / "dodo.py"):
        files[repo / "dodo.py"] = _DODO
    for file, text in files.items():
        _create(file, text)
    listener.say("\n  ".join(_findings(proposal, trial, has_splits)))
    for warning in _warnings(tree, proposal, trial):
        listener.warn(warning)
    listener.say(f"Wrote {' and '.join(map(shown, files))}. Next:\n{_next_steps(repo, folder.name)}")


def mark_lfs(proposal: Proposal, trial: Trial) -> None:
    if any(is_in_lfs(Path(image)) for image in spread([*trial.images], _LFS_SAMPLE)):
        for source in proposal.sources:
            source.settings["lfs"] = True


def _located(argument: str) -> Path:
    try:
        refuse_url("the path", argument)
    except ValueError as error:
        raise ConfigError(f"{error}.") from None
    return locate(Path.cwd(), argument)


@contextmanager
def _file_system(paths: list[Path], encoding: str | None) -> Iterator[FileSystem]:
    """Yields a file system in which these paths exist."""
    with ExitStack() as stack:
        system: FileSystem = LOCAL_DISK
        if any(in_bucket(path) or ARCHIVE.search(str(path)) for path in paths):
            from tfbuild.fs.mounts import Mounts

            copies = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tfbuild-")))
            system = stack.enter_context(
                closing(Mounts(list(map(str, paths)), copies, encodings=[("", encoding)] if encoding else []))
            )
            system.keep_copies(None)  # or each detector would download the annotations again
        for path in paths:
            if not (system.is_folder(path) or system.is_file(path)):
                remedy = "Check the URL" if in_bucket(path) else "Check the path, and that its disk is mounted"
                raise ConfigError(f"there is no folder or file {shown(path)}. {remedy}.")
        yield system


def _create(path: Path, text: str) -> None:
    try:
        data = text.encode()
    except UnicodeError:
        raise ConfigError("a path to the data is not valid Unicode, so TOML cannot hold it. Rename it.") from None
    with explained(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            file.write(data)


# The repository and the name of the new dataset


def _find_repo() -> Path:
    """Returns the dataset repository that holds the working folder, or else the working folder."""
    here = Path.cwd()
    for folder in (here, *here.parents):
        if dataset_folders(folder) or _has_tfbuild_tasks(folder):
            return folder
        if (folder / ".git").exists() or (folder / "dodo.py").exists():  # the folders above are another project's
            break
    return here


def _has_tfbuild_tasks(folder: Path) -> bool:
    return "tfbuild" in read_head(folder / "dodo.py", LOCAL_DISK)


def _dataset_name(given: str | None, tree: FileTree, repo: Path) -> str:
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
    while folder.name.lower() in (*GENERIC_NAMES, split_named(folder.name)):
        folder = folder.parent
    return re.sub(r"[^\w.]+", "-", nfc(folder.name)).strip("-.")[:50] or "data"


# The class ids that came with the data are kept, since models that were trained on it already use them.


def _find_label_files(tree: FileTree, classes: set[str]) -> dict[str, Path]:
    """Returns the `[labels]` table. A label file is used if it has every class, and no other such file disagrees."""
    found: dict[str, Path] = {}
    ids_by_file: dict[Path, dict[str, int]] = {}
    for path in tree.files("pbtxt", "txt", "names"):
        if _SYNSET_TEXT.match(tree.head(path)):
            found.setdefault("names", path)
        elif _FILE_NAME.fullmatch(path.name) and tree.size(path) < _MAX_BYTES:
            try:
                settings = LabelSettings(file=path.name, encoding=_encoding_of(tree, [path]))
                ids = read_vocabulary(settings, path.parent, 1, system=tree.system).ids or {}
            except NotText:
                if classes and all(name in tree.head(path) for name in classes):
                    raise
                continue
            except TfbuildError:
                continue
            if classes and classes <= ids.keys():
                ids_by_file[path] = ids
    if len({tuple(ids[name] for name in sorted(classes)) for ids in ids_by_file.values()}) == 1:
        found = {"file": next(iter(ids_by_file)), **found}
    return found


def _encoding_of(tree: FileTree, paths: Iterable[Path]) -> str | None:
    """Returns the encoding that the user gave, if one of these label files needs it."""
    try:
        for path in paths:
            decode_text(tree.system.read(path))
    except UnicodeError:
        return tree.encoding
    return None


def _add_class_text_file(tree: FileTree, proposal: Proposal, classes: set[str], folder: Path) -> dict[Path, str]:
    """Puts `class_texts.txt` into `[labels]` if the data has Open Images' class descriptions. Returns its text."""
    path, texts = folder / "class_texts.txt", dict[str, str]()
    if "names" in proposal.labels or os.path.lexists(path) or not any(name.startswith("/") for name in classes):
        return {}
    for file in (file for file in tree.root_tree.files("csv") if _DESCRIPTION.search(tree.head(file))):
        rows = csv.reader(tree.source_files.read_text(file).splitlines())
        texts |= {row[0]: row[1] for row in rows if len(row) == 2 and row[0].startswith("/")}
    if classes.isdisjoint(texts):
        return {}
    proposal.labels["names"] = path
    return {path: "".join(f"{name}\t{text}\n" for name, text in texts.items())}


def _add_class_id_file(proposal: Proposal, folder: Path) -> dict[Path, str]:
    """Puts `class_ids.txt` into `[labels]` if a build would not choose the proposal's ids. Returns the file's text."""
    ids, path = proposal.class_ids, folder / "class_ids.txt"
    counts_from_zero = LAYOUTS[proposal.traits.load_source().layout].first_id == 0
    are_default = counts_from_zero and [*ids.values()] == [*range(len(ids))] and "file" not in proposal.labels
    if not ids or are_default or os.path.lexists(path):
        return {}
    proposal.labels["file"] = path
    return {path: "".join(f"{ids[name]}:{name}\n" for name in sorted(ids, key=ids.__getitem__))}


# What `init` tells the user: what it found, what it left out, and what to run next


def _findings(proposal: Proposal, trial: Trial, has_splits: bool) -> Iterator[str]:
    sources, is_plain = proposal.sources, proposal.layout in PLAIN_LAYOUTS
    noun = "example" if is_plain else "image"
    yield f"Found {proposal.describe()}"
    if proposal.layout in _ANSWERS:
        yield f'each {noun} has {_ANSWERS[proposal.layout]} (layout = "{proposal.layout}")'
    if folders := list(dict.fromkeys(shown(path) for source in sources if (path := source.settings.get("images")))):
        yield f"{'files' if is_plain else 'images'} from {some(folders)}"
    for name, feature in proposal.features.items():
        if feature["type"] == "text" and feature["from"] != OWN_FILE:
            yield f'the feature {name} from the column "{feature["from"]}"'
    if proposal.images:
        yield 'the images are deep, so they are stored as arrays ([images] format = "array")'
    if lists := [shown(source.settings["list"]) for source in sources if "list" in source.settings]:
        yield f"split lists: {some(lists)}"
    if numbered := [shown(source.path) for source in sources if source.settings.get("ids")]:
        yield f"the labels in {some(numbered)} are taken for class ids (ids = true)"
    if trial.splits:
        yield trial.summary(noun)
    splits = [f"{split or 'train'} {count:,}" for split, count in trial.splits.items()]
    splits = splits or list(dict.fromkeys(source.split for source in sources if source.split))
    if not has_splits:
        yield f"no splits, so all go into train; [splits] in {FILE_NAME} holds some out"
    elif splits:
        yield f"splits: {some(splits, 8)}"
    yield from (f"{source.split} has no labels" for source in sources if source.split and not source.is_labelled)
    for key, path in proposal.labels.items():
        yield f"class {'ids' if key == 'file' else 'texts'} from {shown(path)}"


def _warnings(tree: FileTree, proposal: Proposal, trial: Trial) -> Iterator[str]:
    yield from proposal.warnings
    if trial.failure:
        yield f"as written, this will not build: {trial.failure}"
        return
    if trial.problems:
        yield (
            f'a build will stop at {counted(len(trial.problems), "bad example")}, unless on_error = "skip" is set. '
            f"The first is {trial.problems[0]}."
        )
    yield from unused_images(tree, proposal, trial)


def unused_images(tree: FileTree, proposal: Proposal, trial: Trial) -> Iterator[str]:
    used = trial.images.keys() | proposal.companions
    if trial.images and (unused := [path for path in tree.image_paths() if path not in used]):
        yield f"{counted(len(unused), tree.noun)} will not be used: {some([*map(shown, unused[:3]), *unused[3:]])}"


def _next_steps(repo: Path, name: str) -> str:
    uses_doit = _has_tfbuild_tasks(repo)
    build = "doit" if uses_doit and repo == Path.cwd() else "tfbuild build"
    steps = {build: "build the shards", f"tfbuild report {shlex.quote(name)}": "draw a page of what they hold"}
    lines = [f"  {command:<{max(map(len, steps))}}  # {purpose}" for command, purpose in steps.items()]
    if not uses_doit:
        lines.append(f"For doit's tasks, add this line to your dodo.py: {_DODO.strip()}")
    return "\n".join(lines)
