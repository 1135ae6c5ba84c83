"""Chooses one of the detectors' proposals, or says why it cannot. It knows formats only by their registry entries."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from tfbuild.commands.init.annotation_search import BOX_LAYOUTS, Annotations, find_annotations
from tfbuild.commands.init.mask_search import stray_masks
from tfbuild.commands.init.plain import propose_files, propose_texts
from tfbuild.commands.init.review import PYTHON_SOURCE, review
from tfbuild.commands.init.trial import Trial, try_out
from tfbuild.errors import ConfigError, TfbuildError
from tfbuild.formats.discovery import FileTree, Proposal, ProposedSource, detector_of
from tfbuild.formats.registry import FORMATS, Kind
from tfbuild.fs.file_system import ARCHIVE, in_bucket
from tfbuild.model.names import LFS_POINTER, LFS_PROBLEM
from tfbuild.text import counted, shown


def choose(tree: FileTree, folder: Path, *, format: str | None, images: Path | None) -> tuple[Proposal, Trial]:
    """Returns the proposal for a new dataset in `folder`, and its trial. `format` makes a refusal a warning."""
    annotations = find_annotations(tree)
    boxes = {path for each in annotations if each.look in BOX_LAYOUTS for path in each.paths}
    candidates = _detect(tree, format, no_tables=boxes, has_images=bool(tree.images or images))
    for each in candidates:
        _prune(each, images)
    chosen = candidates[0] if format else _best(tree, candidates, annotations)
    if images and chosen.traits.kind is not Kind.ANNOTATIONS:
        raise ConfigError(f"--images is for annotations that name images, but this is {chosen.describe()}.")
    for source in chosen.sources:
        source.settings["encoding"] = tree.encoding
        if chosen.traits.kind is Kind.FOLDERS and source.path == folder.parent.parent:
            source.settings["exclude"] = folder.parent.name  # or datasets/ would be taken for a class
    trial = try_out(chosen, folder, tree.system)
    objections = [source.objection for source in chosen.sources if source.objection]
    objections = [*dict.fromkeys(objections), *review(tree, chosen, trial, annotations)]
    if not format:
        others = [each for each in candidates if each is not chosen]
        _refuse_if_unsure(tree, chosen, trial=trial, others=others, objections=objections)
        usable = _specific(others)
        chosen.warnings += [f"also saw {each.describe()}; --format {each.format} takes that" for each in usable]
        lacking = (source for each in others if not each.has_images for source in each.sources)
        chosen.warnings += [source.describe_missing_images() for source in lacking if source.missing_images]
    chosen.warnings += objections
    return chosen, trial


def _certain_fallbacks(candidates: list[Proposal]) -> list[Proposal]:
    return [each for each in candidates if each.traits.is_fallback and not each.doubtful]


def _specific(candidates: list[Proposal]) -> list[Proposal]:
    return [each for each in candidates if each.has_images and not each.traits.is_fallback]


def _best(tree: FileTree, candidates: list[Proposal], annotations: list[Annotations]) -> Proposal:
    """Prefers a specific format of images to a fallback such as class folders, and both to finished records."""
    usable = [each for each in candidates if each.has_images]
    records = [each for each in usable if each.traits.kind is Kind.RECORDS]
    specific = [each for each in _specific(usable) if each not in records]
    specific = [each for each in specific if not all(source.objection for source in each.sources)] or specific
    if any(not each.traits.gives_way and not each.doubtful for each in specific):
        specific = [each for each in specific if not each.traits.gives_way]
    fallbacks = _certain_fallbacks(usable)
    if len(specific) > 1:
        raise _ambiguous(tree, specific)
    if specific and specific[0].doubtful and fallbacks:
        raise _ambiguous(tree, [*specific, *fallbacks])
    if ranked := [*specific, *fallbacks, *records]:
        return ranked[0]
    raise _nothing_usable(tree, candidates, annotations)


def _refuse_if_unsure(
    tree: FileTree, chosen: Proposal, *, trial: Trial, others: list[Proposal], objections: list[str]
) -> None:
    """Refuses a proposal that failed its trial or has an objection, or that labels far fewer images than a fallback."""
    fallbacks = _certain_fallbacks(others)
    problem = "\n  Also, ".join(f"{each}." for each in objections)
    if problem := problem or (trial.failure and f"it would not build: {trial.failure}"):
        raise TfbuildError(
            f"found {chosen.describe()}, but {problem}\n"
            f"  --format {chosen.format} writes the settings all the same, for you to correct."
            + "".join(
                f"\n  --format {each.format} takes {each.describe()}." for each in (*_specific(others), *fallbacks)
            )
        )
    if fallbacks and not (trial.boxes or chosen.companions) and 0 < 2 * len(trial.images) < tree.image_count:
        why = f" The {chosen.format} has only {len(trial.images):,} of {counted(tree.image_count, 'image')}."
        raise _ambiguous(tree, [chosen, *fallbacks], why)


def _ambiguous(tree: FileTree, proposals: list[Proposal], why: str = "") -> ConfigError:
    choices = "".join(f"\n  --format {each.format:<12} {each.describe()}" for each in proposals)
    objections = (source.objection for each in proposals for source in each.sources[:1] if source.objection)
    choices += "".join(f"\n  But {each}." for each in objections)
    return ConfigError(f"{shown(tree.path)} can be read in {len(proposals)} ways.{why} Choose one:{choices}")


def _nothing_usable(tree: FileTree, candidates: list[Proposal], annotations: list[Annotations]) -> TfbuildError:
    """Returns the error for data whose candidates, if it has any, lack their images or are doubtful fallbacks."""
    if lacking := next((each for each in candidates if not each.has_images), None):
        return TfbuildError(
            f"found {lacking.describe()}, but {lacking.sources[0].describe_missing_images()}. "
            "Restore them, or give their folder with --images.\n"
            f'  --format {lacking.format} writes the settings all the same, and on_error = "skip" leaves them out.'
        )
    logs = [folder / name for folder, names in tree.other_files.items() for name in names if "tfevents" in name]
    if logs and not tree.images:
        return ConfigError(f"{shown(logs[0])} is a TensorBoard log, not a dataset. Give the folder of the data.")
    if not tree.images and not tree.other_files:
        return TfbuildError(f"{shown(tree.path)} is empty. Check the path, and that its disk is mounted.")
    remedy = (
        "If it is in a format that tfbuild reads, give the annotation file as the path, with --format. "
        f"If not, {PYTHON_SOURCE}."
    )
    remedy = "".join(f"{each.describe()}.\n  " for each in annotations[:4]) + remedy
    remedy += "".join(f"\n  {hint}" for hint in _hints(tree))
    for each in candidates:
        how = "as one class" if each.sources[0].is_labelled else "with no labels"
        remedy += f"\n  --format {each.format} takes the {tree.noun}s {how}."
    return ConfigError(
        f"{shown(tree.path)} has neither class folders nor annotations that tfbuild knows. It has {tree.describe()}."
        f"\n  {remedy}"
    )


def _hints(tree: FileTree) -> Iterator[str]:
    """Names what may hide the data from the detectors."""
    yield from (f"{each}." for each in stray_masks(tree, dict.fromkeys(tree.image_paths())))
    for archive in islice(tree.files("zip", "tar", "tgz", "gz", "bz2", "xz", "7z", "rar", "zst"), 1):
        if not ARCHIVE.search(archive.name):
            yield f"tfbuild cannot look inside {shown(archive)}. Unpack it."
        elif in_bucket(archive) or ARCHIVE.search(str(archive.parent)):
            yield f"To look inside {shown(archive)}, copy it to a local folder and give that copy as the path."
        else:
            yield f"To look inside an archive, give it as the path: {shown(archive)}"
    for folder, names in islice(tree.images.items(), 1):
        if tree.head(folder / names[0]).encode().startswith(LFS_POINTER):
            yield f"Masks are known by their pixels, and {shown(folder / names[0])} {LFS_PROBLEM}."


# Running the detectors, and removing from their proposals the sources that should not be built


def _detect(tree: FileTree, format: str | None, *, no_tables: set[Path], has_images: bool) -> list[Proposal]:
    """A table is taken for one of text only if no detector finds images that it may be about."""
    if tree.kind != "image" and format in (None, "folders", "table"):
        if (files := propose_files(tree, format)).sources:
            return [files]
    elif not has_images and format in (None, "table") and (texts := propose_texts(tree)).sources:
        found = _detect_all(tree, no_tables=no_tables)
        if not any(each.has_images for each in found) and (format or not texts.doubtful or not found):
            return [texts]
    return [_detect_as(tree, format)] if format else _detect_all(tree, no_tables=no_tables)


def _detect_all(tree: FileTree, *, no_tables: set[Path]) -> list[Proposal]:
    """Returns a proposal for each format that the data could be in. `no_tables` are text files in another layout."""
    # Formats that share a detector, such as folders and imagenet, run it once.
    detectors = {detect: format for format in FORMATS.values() if (detect := detector_of(format))}
    for proposal in (detect(tree) for detect, format in detectors.items() if format.is_conclusive):
        if proposal.sources and not proposal.doubtful:
            return [proposal]
    for path in tree.files(*dict.fromkeys(each for format in FORMATS.values() for each in format.extensions)):
        if tree.head(path).startswith(LFS_POINTER.decode()):  # or the data would be taken for another format
            raise TfbuildError(f"{shown(path)} {LFS_PROBLEM}.")
    proposals = [detect(tree) for detect in detectors]
    for each in proposals:
        each.sources = [source for source in each.sources if not (source.is_free_text and source.path in no_tables)]
    for owner in proposals:
        if owner.claims and not owner.doubtful:
            for other in (each for each in proposals if each is not owner):
                other.sources = [source for source in other.sources if not owner.claims(source.path)]
    return [each for each in proposals if each.sources]


def _detect_as(tree: FileTree, format: str) -> Proposal:
    """Returns a proposal in the format that the user gave. A path that no detector can judge becomes the source."""
    detect = detector_of(FORMATS[format])
    if detect and (proposal := detect(tree)).sources:
        proposal.format = format
        return proposal
    if detect and tree.path == tree.root:
        remedy = "Give the annotation file itself as the path, or another --format"
        if FORMATS[format].kind is Kind.MASKS:
            remedy = (
                "A mask is known by its image's name with a word such as mask, label or gt in its path. "
                "For other names, write dataset.toml as docs/formats/masks.md shows"
            )
        raise TfbuildError(
            f"{shown(tree.path)} has nothing in the {format} format. It has {tree.describe()}. {remedy}."
        )
    return Proposal(format, [ProposedSource(tree.path, tree.split_of(tree.path))])


def _prune(proposal: Proposal, images: Path | None) -> None:
    """Applies --images, drops the sources that lack their images or repeat others, and puts train first."""
    if images:
        for source in proposal.sources:
            found = source.settings.get("images")
            source.settings["images"] = found if found and found.is_relative_to(images) else images
            source.has_images = True
    if lacking := next((source for source in proposal.sources if not source.has_images), None):
        proposal.keep_only([each for each in proposal.sources if each.has_images], lacking.describe_missing_images())
    if any(source.split == "train" for source in proposal.sources):
        single_splits = [source for source in proposal.sources if source.split not in (None, "trainval")]
        proposal.keep_only(single_splits, "others are named for the splits")
    for source in proposal.sources:
        if source.split == "trainval":
            source.split = "train"
    proposal.sources.sort(key=lambda source: (source.split != "train", source.split == "test"))
