"""What a step's function takes and returns."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypedDict

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Array = NDArray[Any]
else:
    Array = Any  # a build with no work imports this module, and no numpy


class StepExample(TypedDict, total=False):
    """The fields that the layout has and the step uses. To add those of `[features]`, derive a class from this one."""

    key: str
    image: Array
    label: str | list[str] | None
    boxes: Array  # a row of ymin, xmin, ymax and xmax for each, in 0..1
    box_labels: list[str]
    masks: Array  # boxes x height x width
    mask: Array  # height x width x 1
    mask_classes: dict[int, str]  # the class of each value in `mask`
    target: Array
    captions: Array


# The fields to merge into the example, nothing to leave it out, or such fields for each of its parts.
StepResult = Mapping[str, Any] | Iterator[Mapping[str, Any] | None] | None
