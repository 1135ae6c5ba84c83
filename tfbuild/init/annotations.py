"""Recognises the formats in which files describe the images. Each function proposes a reading, or None."""

import contextlib
import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from tfbuild.errors import TfbuildError
from tfbuild.init.proposal import Draft, Proposal
from tfbuild.init.tree import Tree, head_of
from tfbuild.init.whereabouts import image_folder
from tfbuild.sources.common.finder import stem_of
from tfbuild.sources.common.json_files import JsonFile
from tfbuild.sources.common.pickles import PickleError, read_pairs
from tfbuild.sources.common.reader import SPLIT_FOLDERS, extension
from tfbuild.sources.common.table_columns import Columns, known_headings
from tfbuild.sources.common.table_text import TableError, folded, names_an_image, parse_table
from tfbuild.sources.yolo import CLASS_FILES

_OTHER_COCO_TASKS = ("captions", "person_keypoints", "panoptic", "stuff")
_YOLO_ROW = re.compile(r"\s*\d+(?:\.0*)?(?:[ \t]+[-\d.eE]+){4}")
_RETINANET_COLUMNS = {"image": 1, "xmin": 2, "ymin": 3, "xmax": 4, "ymax": 5, "label": 6}
_MOST_PICKLE_BYTES = 2**28  # larger ones hold arrays or models


def coco(tree: Tree) -> Proposal | None:
    paths, drafts = list(tree.files("json")), []
    has_instances = any(path.name.startswith("instances") for path in paths)
    passed = [path.name for path in paths if has_instances and path.name.startswith(_OTHER_COCO_TASKS)]
    for path in paths:
        if path.name not in passed and head_of(path).lstrip().startswith("{"):
            data = _json(tree, path)
            names = _texts(data, "file_name|coco_url")
            is_other_task = b'"segments_info"' in data or (b'"caption"' in data and b'"categories"' not in data)
            if names and re.search(rb'"images"\s*:\s*\[', data) and not is_other_task:
                drafts.append(_draft(tree, path, names, {} if b'"annotations"' in data else {"labelled": False}))
    notes = [f"left out {', '.join(passed)}: give such a file as the path to build it"] * bool(passed)
    return _proposal("coco", drafts, notes)


def manifest(tree: Tree) -> Proposal | None:
    drafts = []
    for path in tree.files("json", "jsonl", "ndjson"):
        head = head_of(path)
        # Not one object that holds lists of such entries.
        if re.match(r'\s*(\[\s*\{|\{(?!\s*"[^"]*"\s*:\s*\[\s*\{).*\}\s*(\n|$))', head):
            data = _json(tree, path)
            names = _texts(data, "filename")
            if b'"id"' in data and b'"encoded"' in data:
                drafts.append(Draft(path, tree.split_of(path)))
            elif b'"id"' in data and names:
                drafts.append(_draft(tree, path, names))
    return _proposal("manifest", drafts)


def pickle(tree: Tree) -> Proposal | None:
    drafts = []
    for path in tree.files("pkl", "pickle", "p", "pck", "pk"):
        with contextlib.suppress(PickleError):
            pairs = read_pairs(path.read_bytes()) if path.stat().st_size < _MOST_PICKLE_BYTES else ()
            names = [os.fsdecode(name) for name, _ in pairs if isinstance(name, str | bytes)]
            if names and ((draft := _draft(tree, path, names)).has_images or names_an_image(names[0])):
                drafts.append(draft)
    return _proposal("pickle", drafts)


def table(tree: Tree) -> Proposal | None:
    drafts, doubtful, usual = [], False, known_headings({})
    for path in tree.files("csv", "tsv", "txt", "lst", "list"):
        try:
            rows = parse_table(head_of(path), usual)
            image = Columns(rows, {}, (), labelled=False).roles["image"]
        except TableError:
            continue
        names = [name for row in rows.sample if (name := row.cell(image))]
        have_extensions = 2 * sum(map(names_an_image, names)) > len(names)
        is_spreadsheet = extension(path.name) in ("csv", "tsv") and rows.header
        if "submission" in path.name.lower() or not names or not (have_extensions or is_spreadsheet):
            continue
        with contextlib.suppress(TableError, UnicodeError):  # a sorted table's first rows may all be in one folder
            whole = parse_table(tree.reader.read_text(path), usual)
            names = [name for row in whole.rows() if (name := row.cell(image))]
        draft = _draft(tree, path, names)
        has_answers = any(cell for row in rows.sample for at, cell in enumerate(row.cells) if at != image)
        try:
            columns = Columns(rows, {}, (), labelled=has_answers)
            draft.split = None if "split" in columns.roles else draft.split
            is_guess = has_answers and rows.header and not columns.box and folded(columns.heading("label")) not in usual
            doubtful |= bool(is_guess)
        except TableError:
            if path.name == "_annotations.csv" and not rows.header and rows.width == len(_RETINANET_COLUMNS):
                draft.keys["columns"] = _RETINANET_COLUMNS
            elif draft.split == "test":
                has_answers = False
            else:
                doubtful = True
        draft.keys |= {} if has_answers else {"labelled": False}
        if (draft.has_images or have_extensions) and (has_answers or draft.split == "test" or path == tree.path):
            drafts.append(draft)
    if tree.path == tree.root and all("labelled" in draft.keys for draft in drafts):
        return None  # mere lists of files
    return _proposal("table", drafts, doubtful=doubtful)


def voc(tree: Tree) -> Proposal | None:
    drafts: list[Draft] = []
    unlisted: defaultdict[str | None, list[Path]] = defaultdict(list)
    for folder, names in tree.others.items():
        files = [folder / name for name in names if extension(name) == "xml"]
        if any(re.search(r"<annotation[\s>]", head_of(file)) for file in files[:5]):
            if lists := _image_sets(folder):
                keys = _draft(tree, folder, [file.stem for file in files]).keys
                drafts += [Draft(folder, split, keys | {"list": path}) for split, path in lists.items()]
            else:
                unlisted[tree.split_of(folder)] += files
    for split, files in unlisted.items():
        top = Path(os.path.commonpath([file.parent for file in files]))
        if split is None and any(file.is_relative_to(top) for other in unlisted if other for file in unlisted[other]):
            continue  # it would take in the splits' own files
        keys = _draft(tree, top, [str(file.relative_to(top))[:-4] for file in files], split=split).keys
        drafts.append(Draft(top, split, keys))
    return _proposal("voc", drafts)


def _image_sets(annotations: Path) -> dict[str, Path]:
    folders = (annotations.parent / "ImageSets" / "Main", annotations.parent / "ImageSets")
    for folder in folders:
        files = {
            split: folder / f"{split}.txt" for split in ("train", "trainval", "val", "valid", "validation", "test")
        }
        if lists := {split: path for split, path in files.items() if head_of(path).strip()}:
            # trainval repeats train and val, so it stands for them only where train is missing.
            repeats = ("trainval",) if "train" in lists else ("val", "valid", "validation") * ("trainval" in lists)
            return {split.replace("trainval", "train"): path for split, path in lists.items() if split not in repeats}
    return {}


def yolo(tree: Tree) -> Proposal | None:
    def is_data_file(text: str) -> bool:
        return all(re.search(rf"(?im)^[\"']?({keys})[\"']? *:", text) for keys in ("names|nc", "|".join(SPLIT_FOLDERS)))

    labelled = [folder for folder, names in tree.others.items() if _has_yolo_rows(folder, names)]
    if files := [path for path in tree.files("yaml", "yml") if is_data_file(head_of(path))]:
        proposal = Proposal("yolo", [Draft(path) for path in files])
        proposal.keep([each for each in proposal.drafts if each.path.stem == "data"], "data.yaml is the usual one")
        no_answers = labelled and "test" in set(map(tree.split_of, tree.images)) - set(map(tree.split_of, labelled))
        for draft in proposal.drafts:
            if no_answers or _lacks_its_test_folder(draft.path):
                draft.keys["exclude"] = "test"
        if any("exclude" in draft.keys for draft in proposal.drafts):
            proposal.notes.append("left out the test split, which has no label files")
        return proposal
    homes = [folder for folder, names in tree.others.items() if any(name in CLASS_FILES for name in names)]
    homes = [home.parent if home.name.lower() in ("labels", "images") and home != tree.root else home for home in homes]
    homes = [home for home in dict.fromkeys(homes) if any(folder.is_relative_to(home) for folder in labelled)]
    homes = [home for home in homes if not any(other != home and home.is_relative_to(other) for other in homes)]
    stems = {stem_of(name) for names in tree.images.values() for name in names} if labelled and not homes else set()
    if any(stem_of(name[:-4]) in stems for folder in labelled for name in tree.others[folder]):
        homes = [tree.root]  # trying it tells that the list of classes is missing
    return _proposal("yolo", [Draft(home, tree.split_of(home)) for home in homes])


def _lacks_its_test_folder(yaml: Path) -> bool:
    """Roboflow writes this line even for a dataset with no test images."""
    has_line = re.search(r"(?m)^test: *\.\./test/images\s*$", head_of(yaml))
    return bool(has_line) and not any((yaml.parent / place).exists() for place in ("test", "../test"))


def _has_yolo_rows(folder: Path, names: list[str]) -> bool:
    texts = (head_of(folder / name) for name in names if extension(name) == "txt")
    return any(map(_YOLO_ROW.match, islice(texts, 50)))


def _json(tree: Tree, path: Path) -> bytes:
    try:
        return bytes(JsonFile(tree.reader, path).data)
    except TfbuildError:
        return b""


def _texts(data: bytes, keys: str) -> list[str]:
    """The values of some keys, without decoding a file that may be huge."""

    def decoded() -> Iterator[str]:
        found = re.findall(rb'"(?:%b)"\s*:\s*("(?:[^"\\]|\\.)*")' % keys.encode(), data)
        for text in found[:: len(found) // 1000 + 1]:
            with contextlib.suppress(ValueError):
                yield json.loads(text)

    return list(decoded())


def _draft(
    tree: Tree, path: Path, names: Sequence[str], keys: dict[str, Any] | None = None, split: str | None = None
) -> Draft:
    own, split = path if path.is_dir() else path.parent, split or tree.split_of(path)
    folder = image_folder(tree, own, names, split)
    return Draft(path, split, {"images": None if folder == own else folder, **(keys or {})}, folder is not None)


def _proposal(format: str, drafts: list[Draft], notes: Sequence[str] = (), doubtful: bool = False) -> Proposal | None:
    return Proposal(format, drafts, list(notes), doubtful=doubtful) if drafts else None
