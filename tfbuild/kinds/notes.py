"""How the index notes the check of a file, so that a Git LFS pointer can stand in for it."""

from typing import Literal

import msgspec
from msgspec import Struct, msgpack

from tfbuild.kinds.base import Checked
from tfbuild.kinds.image_kind import IMAGE
from tfbuild.kinds.images import ImageInfo
from tfbuild.kinds.mask_kind import MASK
from tfbuild.model.masks import MaskInfo
from tfbuild.model.problems import Problem, Reason

TOPIC_END = " sha256"  # the topic of a note is the name of its kind, and then this


class _Note(Struct, array_like=True, omit_defaults=True):
    """The value of a decision, as JSON. It is stored, so fields may only be added at the end."""

    size: int
    hash: str
    image: tuple[str, int, int, int, int, bool] | None = None  # kind, width, height, orientation, channels, lossy
    # Size, kind, the pixels of each value, palette, whether it is lossy, and whether it has an orientation.
    mask: (
        tuple[tuple[int, int], Literal["grey", "palette", "color"], dict[int, int], dict[int, int], bool, bool] | None
    ) = None
    problem: tuple[Reason, str, str] | None = None  # its code, its text, and the setting that would mend it
    excess: str = ""  # of the image
    opacity: dict[int, int] = {}  # of the mask
    has_soft_edges: bool = False
    facts: bytes = b""  # of any other kind


def note_of(kind: str, checked: Checked) -> str:
    note = _Note(checked.size, checked.hash)
    if problem := checked.problem:
        note.problem = problem.reason, problem.text, problem.setting
    if checked.facts and kind == IMAGE.name:
        image = msgpack.decode(checked.facts, type=ImageInfo)
        note.image = image.kind, image.width, image.height, image.orientation, image.channels, image.lossy
        note.excess = image.excess
    elif checked.facts and kind == MASK.name:
        mask = msgpack.decode(checked.facts, type=MaskInfo)
        note.mask = mask.size, mask.kind, mask.pixels, mask.palette, mask.is_lossy, mask.has_orientation
        note.opacity, note.has_soft_edges = mask.opacity, mask.has_soft_edges
    else:
        note.facts = checked.facts
    # The rare fields are left out, so that the notes of ordinary files stay as they were first stored.
    is_rare = note.excess or note.opacity or note.has_soft_edges or note.facts
    return msgspec.json.encode(note if is_rare else msgspec.structs.astuple(note)[:5]).decode()


def check_from(stored: str) -> Checked | None:
    """Returns None if the note cannot be read, since a later release may know more reasons."""
    try:
        note = msgspec.json.decode(stored, type=_Note)
    except msgspec.DecodeError:
        return None
    checked = Checked(note.size, note.hash, note.facts)
    if note.image:
        checked.facts = msgpack.encode(ImageInfo(*note.image, note.excess))
    if note.mask:
        checked.facts = msgpack.encode(MaskInfo(*note.mask, note.opacity, note.has_soft_edges))
    if note.problem:
        code, text, setting = note.problem
        checked.problem = Problem(text, code, setting)
    return checked
