"""Chooses among the ways to read the data, or says why it cannot."""

from collections.abc import Callable
from pathlib import Path

from tfbuild.codec.images import LFS_POINTER, LFS_PROBLEM
from tfbuild.errors import ConfigError, TfbuildError
from tfbuild.init import annotations, arrangements
from tfbuild.init.label_files import label_files
from tfbuild.init.proposal import Draft, Proposal
from tfbuild.init.tree import Tree, head_of
from tfbuild.init.trial import Trial, try_out
from tfbuild.text import counted, shown

_ANNOTATED: dict[str, Callable[[Tree], Proposal | None]] = {
    "coco": annotations.coco,
    "voc": annotations.voc,
    "yolo": annotations.yolo,
    "table": annotations.table,
    "manifest": annotations.manifest,
    "pickle": annotations.pickle,
}
_ARRANGED = {"folders": arrangements.folders, "records": arrangements.records, "dataset": arrangements.dataset}
_NAMING_THEIR_CLASSES = ("folders", "imagenet", "voc", "table")


def choose(tree: Tree, folder: Path, format: str | None, images: Path | None) -> tuple[Proposal, Trial]:
    """`folder` is the new dataset's. With a `format`, the result stands even if its trial fails."""
    seen = [_forced(tree, format)] if format else _recognised(tree)
    for each in seen:
        _settle(each, images)
    proposal = seen[0] if format else _likeliest(tree, seen)
    if images and proposal.format not in _ANNOTATED:
        raise ConfigError(f"--images is for annotations that name images, but this is {proposal.in_words()}.")
    for draft in proposal.drafts if proposal.format in ("folders", "imagenet") else ():
        if draft.path == folder.parent.parent:
            draft.keys["exclude"] = folder.parent.name  # or datasets/ would be taken for a class
    trial = try_out(proposal, folder)
    if not format:
        _refuse_if_unsure(tree, proposal, trial, seen)
        others = (each for each in seen if each is not proposal and each.format != "folders" and each.has_images)
        proposal.notes += [f"also saw {each.in_words()}; --format {each.format} takes that" for each in others]
    if proposal.format in _NAMING_THEIR_CLASSES:
        proposal.labels = label_files(tree, trial.classes)
    return proposal, trial


def _recognised(tree: Tree) -> list[Proposal]:
    if (built := arrangements.dataset(tree)) and not built.doubtful:
        return [built]
    for path in tree.files("json", "jsonl", "csv", "tsv", "yaml", "pkl", "pickle", "tfrecord", "record"):
        if head_of(path).startswith(LFS_POINTER.decode()):  # or the data would be taken for something else
            raise TfbuildError(f"{shown(path)} {LFS_PROBLEM}.")
    return [found for recognise in (_ANNOTATED | _ARRANGED).values() if (found := recognise(tree))]


def _forced(tree: Tree, format: str) -> Proposal:
    recognise = (_ANNOTATED | _ARRANGED)["folders" if format == "imagenet" else format]
    proposal = recognise(tree)
    if proposal is None and tree.path == tree.root:
        raise TfbuildError(
            f"{shown(tree.path)} has nothing in the {format} format. It has {tree.describe()}. "
            "Give the annotation file itself as the path, or another --format."
        )
    proposal = proposal or Proposal(format, [Draft(tree.path, tree.split_of(tree.path))])
    proposal.format = format
    return proposal


def _settle(proposal: Proposal, images: Path | None) -> None:
    """Leaves out the files that would repeat others, or whose images are not there."""
    for draft in proposal.drafts if images else ():
        found = draft.keys.get("images")
        draft.keys["images"], draft.has_images = found if found and found.is_relative_to(images) else images, True
    proposal.keep([draft for draft in proposal.drafts if draft.has_images], "the images that it names are not here")
    if any(draft.split == "train" for draft in proposal.drafts):
        parts = [draft for draft in proposal.drafts if draft.split not in (None, "trainval")]
        proposal.keep(parts, "others are named for the splits")
    for draft in proposal.drafts:
        draft.split = "train" if draft.split == "trainval" else draft.split
    proposal.drafts.sort(key=lambda draft: (draft.split != "train", draft.split == "test"))


def _likeliest(tree: Tree, seen: list[Proposal]) -> Proposal:
    """Annotations outrank the folders that their images lie in, and images outrank records made of them."""
    usable = [each for each in seen if each.has_images]
    described = [each for each in usable if each.format in (*_ANNOTATED, "imagenet")]
    arranged = [each for each in usable if each not in described and not (each.format == "folders" and each.doubtful)]
    if len(described) > 1:
        raise _unclear(tree, described)
    if described and described[0].doubtful and arranged and arranged[0].format == "folders":
        raise _unclear(tree, [described[0], arranged[0]])
    if described or arranged:
        return (described or arranged)[0]
    if lost := [each for each in seen if each not in usable]:
        raise TfbuildError(
            f"found {lost[0].in_words()}, but not the images that it names. Give their folder with --images."
        )
    if not tree.images and not tree.others:
        raise TfbuildError(f"{shown(tree.path)} is empty. Check the path, and that its disk is mounted.")
    remedy = "If it is in a format that tfbuild reads, give the annotation file as the path, with --format."
    for each in seen:
        how = "with no labels" if "labelled" in each.drafts[0].keys else "as one class"
        remedy += f"\n  --format folders takes the images {how}."
    raise ConfigError(
        f"{shown(tree.path)} has neither class folders nor annotations that tfbuild knows. It has {tree.describe()}."
        f"\n  {remedy}"
    )


def _refuse_if_unsure(tree: Tree, proposal: Proposal, trial: Trial, seen: list[Proposal]) -> None:
    folders = [each for each in seen if each is not proposal and each.format == "folders" and not each.doubtful]
    if trial.failure:
        raise TfbuildError(
            f"found {proposal.in_words()}, but it would not build: {trial.failure}\n"
            f"  --format {proposal.format} writes the settings all the same, for you to mend."
            + "".join(f"\n  --format folders takes {each.in_words()}." for each in folders)
        )
    if folders and not trial.boxes and 0 < 2 * len(trial.images) < tree.image_count:
        covers = f" The {proposal.format} has only {len(trial.images):,} of {counted(tree.image_count, 'image')}."
        raise _unclear(tree, [proposal, *folders], covers)


def _unclear(tree: Tree, proposals: list[Proposal], why: str = "") -> ConfigError:
    choices = "".join(f"\n  --format {each.format:<9} {each.in_words()}" for each in proposals)
    return ConfigError(f"{shown(tree.path)} can be read in {len(proposals)} ways.{why} Choose one:{choices}")
