"""Recognises the formats in which files describe the images. Each function proposes a reading, or None."""

import contextlib
import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from tfbuild.errors import TfbuildError
from tfbuild.model.names import extension
from tfbuild.ops.init.image_root import draft_for
from tfbuild.ops.init.lists import text_lists
from tfbuild.ops.init.proposal import Proposal, ProposedSource
from tfbuild.ops.init.tree import Tree, head_of
from tfbuild.parsing.json_files import JsonFile
from tfbuild.parsing.pickles import PickleError, read_pairs
from tfbuild.parsing.tables import names_an_image
from tfbuild.sources.common.finder import stem_of
from tfbuild.sources.context import SPLIT_FOLDERS
from tfbuild.sources.yolo import darknet
from tfbuild.sources.yolo.source import CLASS_FILES
from tfbuild.text import shown, some

_OTHER_COCO_TASKS = ("captions", "person_keypoints", "panoptic", "stuff")
_YOLO_ROW = re.compile(r"\s*\d+(?:\.0*)?(?:[ \t]+[-\d.eE]+){4}")
_VOC_SPLITS = ("train", "trainval", "val", "valid", "validation", "test")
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
                drafts.append(draft_for(tree, path, names, {} if b'"annotations"' in data else {"labelled": False}))
    notes = [f"left out {', '.join(passed)}: give such a file as the path to build it"] if passed else []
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
                drafts.append(ProposedSource(path, tree.split_of(path)))
            elif b'"id"' in data and names:
                drafts.append(draft_for(tree, path, names))
    return _proposal("manifest", drafts)


def pickle(tree: Tree) -> Proposal | None:
    drafts = []
    for path in tree.files("pkl", "pickle", "p", "pck", "pk"):
        with contextlib.suppress(PickleError):
            pairs = read_pairs(path.read_bytes()) if path.stat().st_size < _MOST_PICKLE_BYTES else ()
            names = [os.fsdecode(name) for name, _ in pairs if isinstance(name, str | bytes)]
            if names and ((draft := draft_for(tree, path, names)).has_images or names_an_image(names[0])):
                drafts.append(draft)
    return _proposal("pickle", drafts)


def voc(tree: Tree) -> Proposal | None:
    drafts: list[ProposedSource] = []
    unlisted: defaultdict[str | None, list[Path]] = defaultdict(list)
    for folder, names in tree.others.items():
        files = [folder / name for name in names if extension(name) == "xml"]
        if any(re.search(r"<annotation[\s>]", head_of(file)) for file in files[:5]):
            stems = [file.stem for file in files]
            lists = [*_image_sets(folder).items()]
            if not lists and tree.split_of(folder) is None:
                found = text_lists(tree, folder.parent, [f"{stem}.jpg" for stem in stems])
                lists = [(each.split, each.path) for each in found]
            if lists:
                keys = draft_for(tree, folder, stems).keys
                drafts += [ProposedSource(folder, split, keys | {"list": path}) for split, path in lists]
            else:
                unlisted[tree.split_of(folder)] += files
    for split, files in unlisted.items():
        top = Path(os.path.commonpath([file.parent for file in files]))
        if split is None and any(file.is_relative_to(top) for other in unlisted if other for file in unlisted[other]):
            continue  # it would take in the splits' own files
        keys = draft_for(tree, top, [str(file.relative_to(top))[:-4] for file in files], split=split).keys
        drafts.append(ProposedSource(top, split, keys))
    return _proposal("voc", drafts)


def _image_sets(annotations: Path) -> dict[str, Path]:
    """The list of each split. Tools differ in the letter case of the folders and the files."""
    tops = _named(annotations.parent, "imagesets")
    for folder in (*(main for top in tops for main in _named(top, "main")), *tops):
        files = ((split, path) for split in _VOC_SPLITS for path in _named(folder, f"{split}.txt"))
        if lists := {split: path for split, path in files if head_of(path).strip()}:
            # trainval repeats train and val, so it replaces them only where train is missing.
            if "train" in lists:
                lists.pop("trainval", None)
            elif "trainval" in lists:
                return {"train": lists["trainval"]} | {split: lists[split] for split in lists if split == "test"}
            return lists
    return {}


def _named(folder: Path, name: str) -> list[Path]:
    with contextlib.suppress(OSError):
        return sorted(path for path in folder.iterdir() if path.name.lower() == name)
    return []


def yolo(tree: Tree) -> Proposal | None:
    def is_data_file(text: str) -> bool:
        return all(re.search(rf"(?im)^[\"']?({keys})[\"']? *:", text) for keys in ("names|nc", "|".join(SPLIT_FOLDERS)))

    labelled = [folder for folder, names in tree.others.items() if _has_yolo_rows(folder, names)]
    if files := [path for path in tree.files("yaml", "yml") if is_data_file(head_of(path))]:
        proposal = Proposal("yolo", [ProposedSource(path) for path in files])
        proposal.keep([each for each in proposal.drafts if each.path.stem == "data"], "data.yaml is the usual one")
        no_answers = labelled and "test" in set(map(tree.split_of, tree.images)) - set(map(tree.split_of, labelled))
        for draft in proposal.drafts:
            if no_answers or _lacks_its_test_folder(draft.path):
                draft.keys["exclude"] = "test"
        if any("exclude" in draft.keys for draft in proposal.drafts):
            proposal.notes.append("left out the test split, which has no label files")
        return proposal
    if darknet_data := _darknet(tree):
        return darknet_data
    homes = [folder for folder, names in tree.others.items() if any(name in CLASS_FILES for name in names)]
    homes = [home.parent if home.name.lower() in ("labels", "images") and home != tree.root else home for home in homes]
    homes = [home for home in dict.fromkeys(homes) if any(folder.is_relative_to(home) for folder in labelled)]
    homes = [home for home in homes if not any(other != home and home.is_relative_to(other) for other in homes)]
    if not homes and any(stem_of(name[:-4]) in tree.stems for folder in labelled for name in tree.others[folder]):
        homes = [tree.root]  # trying it tells that the list of classes is missing
    homes = homes or [path for path in tree.files("names") if labelled][:1]
    if len(homes) == 1 and tree.split_of(homes[0]) is None and (drafts := _yolo_lists(tree, homes[0])):
        return _proposal("yolo", drafts)
    return _proposal("yolo", [ProposedSource(home, tree.split_of(home)) for home in homes])


def _darknet(tree: Tree) -> Proposal | None:
    """From a file such as `obj.data`, if its list of training images is there."""
    proposal = Proposal("yolo", [])
    for path in tree.files("data"):
        try:
            settings = darknet.parse_data_file(head_of(path), path)
            places = {key: darknet.places(path.parent, value) for key, value in settings.items()}
            files = {key: next(filter(Path.is_file, places[key]), None) for key in places if key in SPLIT_FOLDERS}
            lines = {split: darknet.list_lines(tree.context, file) if file else [] for split, file in files.items()}
        except TfbuildError:
            continue
        if "names" in settings and any(lines.values()):
            draft = _listed_yolo(tree, path, [line for each in lines.values() for line in each])
            if lost := [split for split in lines if not lines[split]]:
                draft.keys["exclude"] = lost
                proposal.notes.append(f"left out {some(lost)} of {shown(path)}: its list is missing or empty")
            proposal.drafts.append(draft)
    proposal.keep([each for each in proposal.drafts if each.path.name == "obj.data"], "obj.data is the usual one")
    return proposal if proposal.drafts else None


def _yolo_lists(tree: Tree, home: Path) -> list[ProposedSource]:
    """A source for each of the lists such as `train.txt`, unless folders give more splits than they do."""
    lists = text_lists(tree, tree.root, tree.images_below(tree.root))
    if not lists or (len(lists) == 1 and any(folder.name.lower() in SPLIT_FOLDERS for folder in tree.images)):
        return []
    names = [line for each in lists for line in darknet.list_lines(tree.context, each.path)]
    keys = _listed_yolo(tree, home, names).keys
    return [ProposedSource(home, each.split, keys | {"list": each.path}) for each in lists]


def _listed_yolo(tree: Tree, path: Path, names: list[str]) -> ProposedSource:
    draft = draft_for(tree, path, names)
    draft.split = None
    if (images := draft.keys["images"]) and path.is_relative_to(images):
        draft.keys["images"] = None  # the source looks in the folders above by itself
    return draft


def _lacks_its_test_folder(yaml: Path) -> bool:
    """Roboflow writes this line even for a dataset with no test images."""
    has_line = re.search(r"(?m)^test: *\.\./test/images\s*$", head_of(yaml))
    return bool(has_line) and not any((yaml.parent / place).exists() for place in ("test", "../test"))


def _has_yolo_rows(folder: Path, names: list[str]) -> bool:
    texts = (head_of(folder / name) for name in names if extension(name) == "txt")
    return any(map(_YOLO_ROW.match, islice(texts, 50)))


def _json(tree: Tree, path: Path) -> bytes:
    try:
        return bytes(JsonFile(tree.context, path).data)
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


def _proposal(format: str, drafts: list[ProposedSource], notes: Sequence[str] = ()) -> Proposal | None:
    return Proposal(format, drafts, list(notes)) if drafts else None
