"""Chooses among the ways to read the data, or says why it cannot."""

from collections.abc import Callable
from pathlib import Path

from tfbuild.errors import ConfigError, TfbuildError
from tfbuild.images.check import LFS_POINTER, LFS_PROBLEM
from tfbuild.ops.init import annotations, arrangements, tables
from tfbuild.ops.init.label_files import label_files
from tfbuild.ops.init.proposal import Proposal, ProposedSource
from tfbuild.ops.init.tree import Tree, head_of
from tfbuild.ops.init.trial import Trial, try_out
from tfbuild.ops.init.unsupported import Unsupported, unsupported_layouts
from tfbuild.sources.common.split_lists import split_of_list
from tfbuild.text import counted, shown, some

_ANNOTATED: dict[str, Callable[[Tree], Proposal | None]] = {
    "coco": annotations.coco,
    "voc": annotations.voc,
    "yolo": annotations.yolo,
    "table": tables.table,
    "manifest": annotations.manifest,
    "pickle": annotations.pickle,
}
_ARRANGED = {"folders": arrangements.folders, "records": arrangements.records, "dataset": arrangements.dataset}
_NAMING_THEIR_CLASSES = ("folders", "imagenet", "voc", "table")


def choose(tree: Tree, folder: Path, format: str | None, images: Path | None) -> tuple[Proposal, Trial]:
    """`folder` is the new dataset's. With a `format`, the result is returned even if its trial fails."""
    seen = [_forced(tree, format)] if format else _recognised(tree)
    for each in seen:
        _settle(each, images)
    layout = next(unsupported_layouts(tree), None)
    proposal = seen[0] if format else _likeliest(tree, _despite(layout, seen) if layout else seen)
    if layout:
        proposal.notes.append(layout.in_words())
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
        lost = (draft for each in seen if not each.has_images for draft in each.drafts)
        proposal.notes += [draft.missing_in_words() for draft in lost if draft.missing]
    proposal.notes += [draft.objection for draft in proposal.drafts if draft.objection]
    _allow_invalid_boxes(proposal, trial)
    if proposal.format in _NAMING_THEIR_CLASSES:
        proposal.labels = label_files(tree, trial.classes)
    return proposal, trial


def _despite(layout: Unsupported, seen: list[Proposal]) -> list[Proposal]:
    """The annotations that a download has in a second format. Without any, the layout is refused."""

    def is_second_format(proposal: Proposal) -> bool:
        if proposal.format == "table":  # the layout's own text files may pass for tables
            return all(draft.path.suffix.lower() in (".csv", ".tsv") for draft in proposal.drafts)
        return proposal.format in _ANNOTATED

    if readable := [each for each in seen if each.has_images and is_second_format(each)]:
        return readable
    folders = (each for each in seen if each.format == "folders" and not each.doubtful)
    raise TfbuildError(
        f"{layout.in_words()}. {layout.remedy}."
        + "".join(f"\n  --format folders takes only the {each.in_words()}." for each in folders)
    )


def _allow_invalid_boxes(proposal: Proposal, trial: Trial) -> None:
    """Public datasets have a few invalid boxes. Where there are many, the numbers probably mean something else."""
    if not (keys := [*trial.empty_boxes, *trial.misplaced_boxes]):
        return
    found = f"{len(keys):,} of {counted(trial.boxes, 'box')}, in {some(list(dict.fromkeys(keys)))}"
    if len(keys) > max(2, trial.boxes / 4) and trial.misplaced_boxes:
        proposal.notes.append(
            f"a build will stop at invalid boxes ({found}). Check that corners, sizes and units are not mixed up. "
            'If they are not, set [boxes] invalid = "clip"'
        )
        return
    proposal.boxes["invalid"] = "clip"
    proposal.notes.append(
        f'found invalid boxes ({found}), and wrote [boxes] invalid = "clip": a build cuts each box to its image, '
        "and drops one that has no area"
    )


def _recognised(tree: Tree) -> list[Proposal]:
    if (built := arrangements.dataset(tree)) and not built.doubtful:
        return [built]
    for path in tree.files("json", "jsonl", "csv", "tsv", "yaml", "pkl", "pickle", "tfrecord", "record"):
        if head_of(path).startswith(LFS_POINTER.decode()):  # or the data would be taken for something else
            raise TfbuildError(f"{shown(path)} {LFS_PROBLEM}.")
    seen = [found for recognise in (_ANNOTATED | _ARRANGED).values() if (found := recognise(tree))]
    by_format = {each.format: each for each in seen}
    folders, table = by_format.get("folders") or by_format.get("imagenet"), by_format.get("table")
    if folders and table and not folders.doubtful:
        table.drafts = [draft for draft in table.drafts if not _comes_with(folders, draft.path)]
    return [each for each in seen if each.drafts]


def _comes_with(folders: Proposal, table: Path) -> bool:
    """Whether a file that passes for a table is part of a layout of class folders."""
    if any(table in (draft.path, draft.keys.get("list")) for draft in folders.drafts):
        return True
    if any("list" in draft.keys for draft in folders.drafts):  # another fold, or trainval
        return split_of_list(table.name) is not None and arrangements.is_plain_list(table)
    return bool(arrangements.SYNSET.fullmatch(table.parent.name))  # Tiny ImageNet's boxes


def _forced(tree: Tree, format: str) -> Proposal:
    recognise = (_ANNOTATED | _ARRANGED)["folders" if format == "imagenet" else format]
    proposal = recognise(tree)
    if proposal is None and tree.path == tree.root:
        raise TfbuildError(
            f"{shown(tree.path)} has nothing in the {format} format. It has {tree.describe()}. "
            "Give the annotation file itself as the path, or another --format."
        )
    proposal = proposal or Proposal(format, [ProposedSource(tree.path, tree.split_of(tree.path))])
    proposal.format = format
    return proposal


def _settle(proposal: Proposal, images: Path | None) -> None:
    """Leaves out the files that would repeat others, or whose images are not there."""
    for draft in proposal.drafts if images else ():
        found = draft.keys.get("images")
        draft.keys["images"], draft.has_images = found if found and found.is_relative_to(images) else images, True
    if lost := next((draft for draft in proposal.drafts if not draft.has_images), None):
        proposal.keep([draft for draft in proposal.drafts if draft.has_images], lost.missing_in_words())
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
            f"found {lost[0].in_words()}, but {lost[0].drafts[0].missing_in_words()}. "
            "Restore them, or give their folder with --images.\n"
            f'  --format {lost[0].format} writes the settings all the same, and on_error = "skip" leaves them out.'
        )
    logs = [folder / name for folder, names in tree.others.items() for name in names if "tfevents" in name]
    if logs and not tree.images:
        raise ConfigError(f"{shown(logs[0])} is a TensorBoard log, not a dataset. Give the folder of the data.")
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
    objection = next((f"{draft.objection}." for draft in proposal.drafts if draft.objection), "")
    if problem := objection or (trial.failure and f"it would not build: {trial.failure}"):
        raise TfbuildError(
            f"found {proposal.in_words()}, but {problem}\n"
            f"  --format {proposal.format} writes the settings all the same, for you to correct."
            + "".join(f"\n  --format folders takes {each.in_words()}." for each in folders)
        )
    if folders and not trial.boxes and 0 < 2 * len(trial.images) < tree.image_count:
        covers = f" The {proposal.format} has only {len(trial.images):,} of {counted(tree.image_count, 'image')}."
        raise _unclear(tree, [proposal, *folders], covers)


def _unclear(tree: Tree, proposals: list[Proposal], why: str = "") -> ConfigError:
    choices = "".join(f"\n  --format {each.format:<9} {each.in_words()}" for each in proposals)
    return ConfigError(f"{shown(tree.path)} can be read in {len(proposals)} ways.{why} Choose one:{choices}")
