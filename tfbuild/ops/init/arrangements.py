"""Recognises what needs no annotation file: class folders, record files, and tfbuild's own output."""

import glob
import re
from collections import defaultdict
from pathlib import Path

from tfbuild.config.settings import FILE_NAME
from tfbuild.index.files import INDEX
from tfbuild.model.names import extension
from tfbuild.ops.init.lists import list_files, one_division, read_lists
from tfbuild.ops.init.proposal import Proposal, ProposedSource
from tfbuild.ops.init.tables import table_of_classes
from tfbuild.ops.init.tree import IMAGE_FOLDERS, Tree, head_of
from tfbuild.parsing.tables import TableError, parse_table
from tfbuild.records.compression import detect_compression
from tfbuild.sources.common.split_lists import lists_near, split_named
from tfbuild.sources.context import SPLIT_FOLDERS
from tfbuild.sources.records.files import is_event_log
from tfbuild.sources.table.columns import known_headings
from tfbuild.text import shown, some

SYNSET = re.compile(r"n\d{8}")
# Folders that hold a camera's images, a part of a download, or what goes with the images.
_NO_CLASS = re.compile(
    r"(?i)(?:.*[-_ ])?(?:images?|imgs?)[-_ ]?(?:part[-_ ]?)?\d+"
    r"|images?|imgs?|jpegimages|masks|labels|annotations|rgb|depth"
)
_NOT_RECORDS = frozenset(("txt", "xml", "json", "csv", "yaml", "yml", "md", "py", "pbtxt", "idx"))
_MOST_MISSES = 20


class _Folders:
    """The folders that lead to images."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._children: defaultdict[Path, set[Path]] = defaultdict(set)
        for folder in tree.images:
            while folder != tree.root and folder not in self._children[folder.parent]:
                self._children[folder.parent].add(folder)
                folder = folder.parent

    def below(self, folder: Path) -> list[Path]:
        return sorted(self._children[folder])

    def unwrapped(self, folder: Path) -> Path:
        """Past the folders that an archive or a project puts around the data."""
        children = self.below(folder)
        inner = [each for each in children if each.name.lower() in ("images", "jpegimages")] or children
        if len(inner) != 1 or split_named(inner[0].name) or SYNSET.fullmatch(inner[0].name):
            return folder
        is_wrapper = self.below(inner[0]) or inner[0].name.lower() in (*IMAGE_FOLDERS, folder.name.lower())
        return self.unwrapped(inner[0]) if is_wrapper else folder

    def inside_split(self, folder: Path) -> Path:
        twin = folder / folder.name  # as in seg_train/seg_train
        return self.unwrapped(twin if self.below(folder) == [twin] else folder)


def folders(tree: Tree) -> Proposal | None:
    if not tree.images or tree.path != tree.root:
        return None
    found = _Folders(tree)
    top = found.unwrapped(tree.root)
    children = found.below(top)
    splits = {child: split for child in children if (split := split_named(child.name))}
    # A class may well be called "train" or "test tube".
    nested = {child for child in children if found.below(found.inside_split(child))}
    if len(splits) == len(children) or (nested & splits.keys() and (len(splits) > 1 or nested <= splits.keys())):
        proposal = _by_split(tree, found, splits, top, children)
    elif all(found.below(child) and {each.name for each in found.below(child)} <= SPLIT_FOLDERS for child in children):
        names = sorted({each.name for child in children for each in found.below(child)})
        proposal = Proposal("folders", [ProposedSource(top, name, {"include": f"*/{name}/*"}) for name in names])
    else:
        proposal = Proposal("folders", [ProposedSource(top, tree.split_of(top))])
        proposal.doubtful = len(children) < 2
        if tree.split_of(top) is None:
            _apply_lists(tree, top, proposal)
    classes = [each.name for root in (top, *map(found.inside_split, splits)) for each in found.below(root)]
    are_classes = not all(_NO_CLASS.fullmatch(name) for name in classes if top / name not in splits)
    if all("labelled" in draft.keys for draft in proposal.drafts) or (len(classes) > len(splits) and not are_classes):
        loose = [ProposedSource(child, split, {"labelled": False}) for child, split in splits.items()]
        return Proposal(
            "folders", loose or [ProposedSource(top, tree.split_of(top), {"labelled": False})], doubtful=True
        )
    if 2 * sum(bool(SYNSET.fullmatch(name)) for name in classes) >= len(classes) - len(splits):
        proposal.format, proposal.doubtful = "imagenet", False
    return proposal


def _by_split(tree: Tree, found: _Folders, splits: dict[Path, str], top: Path, children: list[Path]) -> Proposal:
    proposal = Proposal("folders", [])
    classes = {each.name for child in splits for each in found.below(found.inside_split(child))}
    for child, split in splits.items():
        if found.below(inner := found.inside_split(child)):
            proposal.drafts.append(ProposedSource(inner, split))
        elif classes and (table := table_of_classes(tree, inner, split, classes)):
            proposal.drafts.append(table)
        elif split == "test":
            proposal.drafts.append(ProposedSource(inner, split, {"labelled": False}))
        else:
            proposal.notes.append(
                f"left out {shown(child)}, which has no class folders. Sort its images into some, "
                'or add a source with format = "table" that labels them'
            )
    if others := [shown(child) for child in children if child not in splits]:
        proposal.notes.append(f"left out {some(others)}: not named like a split")
    plain = [ProposedSource(child, child.name.lower()) for child in children if child.name.lower() in SPLIT_FOLDERS]
    if plain and proposal.drafts == plain and {child.name for child in children} == _folder_names(top):
        proposal.drafts = [ProposedSource(top)]  # the source sees these splits by itself
    return proposal


def _apply_lists(tree: Tree, top: Path, proposal: Proposal) -> None:
    """Gives each split list that came with the class folders in `top` a source."""
    paths = dict.fromkeys((*list_files(tree), *lists_near(top)))
    lists = one_division(read_lists(tree, filter(is_plain_list, paths), images := tree.images_below(top)))
    pairs = {(image.partition("/")[0], label) for each in lists for image, label in each.labels.items() if label}
    if not lists or not len(pairs) == len(dict(pairs)) == len({label for _, label in pairs}):
        return  # labels that differ from the folders make these files tables
    proposal.drafts = [ProposedSource(top, each.split, {"list": each.path}) for each in lists]
    if all(each.split != "train" for each in lists) and {*images} - {image for each in lists for image in each.labels}:
        proposal.drafts.append(ProposedSource(top, "train"))  # it takes the images that no list names
    classes = {image.partition("/")[0] for each in lists for image in each.labels}
    if dict(pairs).keys() == classes and all(re.fullmatch(r"0|[1-9][0-9]{0,5}", label) for _, label in pairs):
        proposal.class_ids = {name: int(label) for name, label in sorted(pairs)}


def is_plain_list(path: Path) -> bool:
    """Not a table with a header and several columns, or JSON that says more than names."""
    head = head_of(path)
    if extension(path.name) == "json":
        return not re.search(r'"\s*:\s*[^\s\[]', head)
    try:
        table = parse_table(head, known_headings({}))
    except TableError:
        return False
    return table.width < (2 if table.header else 3) or (table.delimiter == " " and not table.header and table.width < 5)


def _folder_names(folder: Path) -> set[str]:
    return {each.name for each in folder.iterdir() if each.is_dir() and each.name[0] != "."}


def records(tree: Tree) -> Proposal | None:
    drafts = []
    for folder, names in tree.others.items():
        by_split, misses = defaultdict(list), 0
        for name in sorted(names, key=lambda name: not re.search(r"rec|-of-", name)):
            if extension(name) in _NOT_RECORDS or misses > _MOST_MISSES:
                continue
            if (path := folder / name).is_file() and path.stat().st_size and detect_compression(str(path)):
                if not is_event_log(path):
                    by_split[tree.split_of(path)].append(name)
            else:
                misses += 1
        drafts += [_record_files(folder, split, files) for split, files in by_split.items()]
    return Proposal("records", drafts) if drafts else None


def _record_files(folder: Path, split: str | None, names: list[str]) -> ProposedSource:
    """A glob where one fits just these files, so that further shards are taken in."""
    if len(names) == 1:
        return ProposedSource(folder / names[0], split)
    pattern = re.sub(r"\d+", "*", glob.escape(names[0]))
    if sorted(glob.glob(pattern, root_dir=folder)) == sorted(names):
        return ProposedSource(folder / pattern, split)
    return ProposedSource(folder, split, {"include": sorted(names)})


def dataset(tree: Tree) -> Proposal | None:
    own = tree.path == tree.root or tree.path.name in (FILE_NAME, INDEX)
    if own and ((tree.root / FILE_NAME).is_file() or tree.root in tree.own_folder.built):
        return Proposal("dataset", [ProposedSource(tree.root)])
    return Proposal("dataset", [ProposedSource(folder) for folder in tree.built], doubtful=True) if tree.built else None
