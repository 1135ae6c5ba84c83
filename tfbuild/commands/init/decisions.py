"""Opens some images to foresee the settings that a build will ask for, and guesses those that the data points to."""

import math
from collections.abc import Iterator
from typing import Any

from tfbuild.commands.init.trial import BoxedImage, Trial
from tfbuild.formats.discovery import Proposal
from tfbuild.fs.file_system import FileSystem, read_file
from tfbuild.kinds.boxes import place_boxes
from tfbuild.kinds.geometry import Size, Transform, has_shape
from tfbuild.kinds.image_check import examine
from tfbuild.kinds.images import KEEP_AS_ARRAY, check_excess, target_of
from tfbuild.kinds.layouts import takes_arrays
from tfbuild.model.names import extension
from tfbuild.model.problems import BadExample, Problem
from tfbuild.model.settings import BoxSettings, ImageSettings
from tfbuild.parsing.samples import spread
from tfbuild.text import counted, shown, some

_CHOICES = {"frame": ("upright", "stored"), "size": ("annotation", "image")}
_SAMPLE_SIZE = 64
_MOST_MEASURED = 5000
_RELATIVE_PIXEL = 1 / 1000  # about one pixel, for boxes in 0..1
_LEAST_KEPT = 0.5  # of a box's area, or it does not merely overshoot

_Transforms = dict[str, Transform]  # by the image's path


def decide_settings(proposal: Proposal, trial: Trial, system: FileSystem) -> None:
    """Fills in the proposal's `[boxes]`, and warns of each guess and of what the user has to decide."""
    sample = spread([each.path for each in trial.boxed] or [*trial.images], _SAMPLE_SIZE)
    invalid = [each.path for each in trial.boxed if _kept_shares(each, None)]
    # Clipping would apply to every box, so the size of each image has to be known.
    unmeasured = [each.path for each in trial.boxed if invalid and each.boxes.pixels and not each.boxes.size]
    sample += [*spread(invalid, _SAMPLE_SIZE), *unmeasured[:_MOST_MEASURED]]
    transforms, waiting = _open(system, sample)
    if _are_deep(waiting, len({*sample})) and takes_arrays(proposal.layout or proposal.traits.load_source().layout):
        proposal.images["format"], waiting = "array", {}
    asks = [f"{shown(path)}: {problem.sentence()}" for path, problem in waiting.items()][:1]
    open_keys = [question for key in _CHOICES for question in _guess(key, proposal, trial, transforms)]
    proposal.warnings += [f"a build will stop for you to decide. {each}" for each in (*asks, *open_keys)]
    if not open_keys:  # or it is not known yet which boxes are outside
        _clip_if_harmless(proposal, trial, transforms, are_all_known=len(unmeasured) <= _MOST_MEASURED)


def _open(system: FileSystem, paths: list[str]) -> tuple[_Transforms, dict[str, Problem]]:
    """Also returns the problem of each image that a build takes only with a setting, such as `flatten`."""
    transforms, waiting, settings = {}, {}, ImageSettings(check="header", orient=True)
    for path in dict.fromkeys(paths):
        try:
            image, _ = examine(read_file(system, path), settings, trusted=True)
            transforms[path] = target_of(image, settings).transform
            check_excess(image, settings)
        except BadExample as error:
            if error.problem.setting:
                waiting[path] = error.problem
    return transforms, waiting


def _are_deep(waiting: dict[str, Problem], opened: int) -> bool:
    """A few deep files among photos are no reason to store all of them raw."""
    deep = [path for path, problem in waiting.items() if KEEP_AS_ARRAY in problem.setting]
    return 2 * sum(extension(path) in ("tif", "tiff", "png") for path in deep) >= max(1, opened)


def _guess(key: str, proposal: Proposal, trial: Trial, transforms: _Transforms) -> Iterator[str]:
    """Sets a key of `[boxes]` if the boxes fit their images under just one value. Otherwise yields what is open."""

    def problem(image: BoxedImage, value: str | None) -> Problem | None:
        settings: dict[str, Any] = {**proposal.boxes, key: value}
        try:
            place_boxes(image.boxes, transforms[image.path], BoxSettings(**settings), lambda problem: None)
        except BadExample as error:
            return error.problem
        return None

    asked = ((image, problem(image, None)) for image in trial.boxed if image.path in transforms)
    waiting = [(image, why) for image, why in asked if why and f"[boxes] {key}" in why.setting]
    if not waiting:
        return
    fitting = [value for value in _CHOICES[key] if not any(problem(image, value) for image, _ in waiting)]
    # An image of another shape was cropped rather than scaled, for all we know.
    are_scaled = all(has_shape(each.boxes.size or (0, 0), transforms[each.path].size) for each, _ in waiting)
    image, why = waiting[0]
    if len(fitting) == 1 and (are_scaled or fitting != ["annotation"]):
        proposal.boxes[key] = fitting[0]
        proposal.warnings.append(
            f'wrote [boxes] {key} = "{fitting[0]}", since only then do the boxes of {image.name} fit. '
            "Check them in the report"
        )
    else:
        yield f"{image.name}: {why.sentence()}"


def _clip_if_harmless(proposal: Proposal, trial: Trial, transforms: _Transforms, *, are_all_known: bool) -> None:
    """Allows a few boxes that overshoot or are empty, as public datasets have. Others were probably misread."""
    invalid: list[tuple[str, float]] = []
    for image in trial.boxed:
        size = _measured_size(image, transforms[image.path], proposal.boxes) if image.path in transforms else None
        invalid += [(image.name, share) for share in _kept_shares(image, size)]
    if not invalid:
        return
    ruined = [name for name, share in invalid if share < _LEAST_KEPT]
    names = some([*dict.fromkeys([*ruined, *(name for name, _ in invalid)])])
    found = f"{len(invalid):,} of {counted(trial.boxes, 'box')}, in {names}"
    if ruined or sum(share < 1 for _, share in invalid) > max(2, trial.boxes / 4):
        proposal.warnings.append(
            f"a build will stop at invalid boxes ({found}), which are too many or too far outside their images to "
            'clip. Check that corners, sizes and units are not mixed up. If they are not, set [boxes] invalid = "drop"'
        )
    elif not are_all_known:
        proposal.warnings.append(
            f"a build will stop at invalid boxes (at least {found}), and list them all. "
            'If they only overshoot, set [boxes] invalid = "clip"'
        )
    else:
        proposal.boxes["invalid"] = "clip"
        proposal.warnings.append(
            f'found invalid boxes ({found}), and wrote [boxes] invalid = "clip": a build cuts each box to its image, '
            "and drops one that has no area"
        )


def _measured_size(image: BoxedImage, transform: Transform, settings: dict[str, str]) -> Size:
    own = transform.stored_size if settings.get("frame") == "stored" else transform.upright_size
    is_turned = "frame" in settings and image.boxes.size == own[::-1]
    return own if is_turned or settings.get("size") == "image" else image.boxes.size or own


def _kept_shares(image: BoxedImage, size: Size | None) -> list[float]:
    """Returns how much clipping would keep of each invalid box. Like a build, it allows a pixel for rounding."""
    width, height, tolerance = 1.0, 1.0, _RELATIVE_PIXEL
    if image.boxes.pixels:
        (width, height), tolerance = size or image.boxes.size or (math.inf, math.inf), 1
    shares = []
    for box in image.boxes.items:
        across, down = box.xmax - box.xmin, box.ymax - box.ymin
        kept = max(0, min(box.xmax, width) - max(box.xmin, 0)) * max(0, min(box.ymax, height) - max(box.ymin, 0))
        if min(across, down) < 0:
            shares.append(0.0)
        elif not across * down:
            shares.append(1.0)  # it has nothing to lose
        elif not kept or max(-box.xmin, -box.ymin, box.xmax - width, box.ymax - height) > tolerance:
            shares.append(kept / (across * down))
    return shares
