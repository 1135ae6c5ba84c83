"""Recognises what needs no annotation file: class folders, record files, and tfbuild's own output."""

import glob
import re
from collections import defaultdict
from pathlib import Path

from tfbuild.codec import framing
from tfbuild.config import FILE_NAME
from tfbuild.init.proposal import Draft, Proposal
from tfbuild.init.tree import IMAGE_FOLDERS, Tree, split_named
from tfbuild.sources.common.reader import SPLIT_FOLDERS, extension
from tfbuild.store.index import INDEX
from tfbuild.text import shown, some

SYNSET = re.compile(r"n\d{8}")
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
        proposal = _by_split(found, splits, top, children)
    elif all(found.below(child) and {each.name for each in found.below(child)} <= SPLIT_FOLDERS for child in children):
        names = sorted({each.name for child in children for each in found.below(child)})
        proposal = Proposal("folders", [Draft(top, name, {"include": f"*/{name}/*"}) for name in names])
    else:
        proposal = Proposal("folders", [Draft(top, tree.split_of(top))])
        proposal.doubtful = len(children) < 2
    if not any("labelled" not in draft.keys for draft in proposal.drafts):
        loose = [Draft(child, split, {"labelled": False}) for child, split in splits.items()]
        return Proposal("folders", loose or [Draft(top, tree.split_of(top), {"labelled": False})], doubtful=True)
    classes = [each.name for root in (top, *map(found.inside_split, splits)) for each in found.below(root)]
    if 2 * sum(bool(SYNSET.fullmatch(name)) for name in classes) >= len(classes) - len(splits):
        proposal.format, proposal.doubtful = "imagenet", False
    return proposal


def _by_split(found: _Folders, splits: dict[Path, str], top: Path, children: list[Path]) -> Proposal:
    proposal = Proposal("folders", [])
    for child, split in splits.items():
        if found.below(inner := found.inside_split(child)):
            proposal.drafts.append(Draft(inner, split))
        elif split == "test":
            proposal.drafts.append(Draft(inner, split, {"labelled": False}))
        else:
            proposal.notes.append(
                f"left out {shown(child)}, which has no class folders. Sort its images into some, "
                'or add a source with format = "table" that labels them'
            )
    if others := [shown(child) for child in children if child not in splits]:
        proposal.notes.append(f"left out {some(others)}: not named like a split")
    plain = [Draft(child, child.name.lower()) for child in children if child.name.lower() in SPLIT_FOLDERS]
    if plain and proposal.drafts == plain and {child.name for child in children} == _folder_names(top):
        proposal.drafts = [Draft(top)]  # the source sees these splits by itself
    return proposal


def _folder_names(folder: Path) -> set[str]:
    return {each.name for each in folder.iterdir() if each.is_dir() and each.name[0] != "."}


def records(tree: Tree) -> Proposal | None:
    drafts = []
    for folder, names in tree.others.items():
        by_split, misses = defaultdict(list), 0
        for name in sorted(names, key=lambda name: not re.search(r"rec|-of-", name)):
            if extension(name) in _NOT_RECORDS or misses > _MOST_MISSES:
                continue
            if (path := folder / name).is_file() and path.stat().st_size and framing.detect(str(path)):
                by_split[tree.split_of(path)].append(name)
            else:
                misses += 1
        drafts += [_record_files(folder, split, files) for split, files in by_split.items()]
    return Proposal("records", drafts) if drafts else None


def _record_files(folder: Path, split: str | None, names: list[str]) -> Draft:
    """A glob where one fits just these files, so that further shards are taken in."""
    if len(names) == 1:
        return Draft(folder / names[0], split)
    pattern = re.sub(r"\d+", "*", glob.escape(names[0]))
    if sorted(glob.glob(pattern, root_dir=folder)) == sorted(names):
        return Draft(folder / pattern, split)
    return Draft(folder, split, {"include": sorted(names)})


def dataset(tree: Tree) -> Proposal | None:
    own = tree.path == tree.root or tree.path.name in (FILE_NAME, INDEX)
    if own and ((tree.root / FILE_NAME).is_file() or tree.root in tree.own_folder.built):
        return Proposal("dataset", [Draft(tree.root)])
    return Proposal("dataset", [Draft(folder) for folder in tree.built], doubtful=True) if tree.built else None
