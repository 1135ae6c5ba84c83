"""The kinds of file that an example may have. To add one, implement `base.Kind` in a module, and list it here."""

from typing import NamedTuple

from tfbuild.kinds.array_kind import ARRAY
from tfbuild.kinds.audio_kind import AUDIO
from tfbuild.kinds.base import File, Kind, own_files
from tfbuild.kinds.image_kind import IMAGE
from tfbuild.kinds.layouts import PLAIN, PLAIN_LAYOUTS, Layout, Role, layout_of, record_spec_of
from tfbuild.kinds.mask_kind import MASK
from tfbuild.kinds.text_kind import FILE, TEXT
from tfbuild.model.examples import Input
from tfbuild.model.settings import Config

KINDS: dict[str, Kind] = {kind.name: kind for kind in (IMAGE, MASK, AUDIO, ARRAY, TEXT, FILE)}


class Files(NamedTuple):
    """The files of some inputs, in columns. Those of one role follow each other."""

    items: list[File]  # a blank one stands for no file
    roles: list[Role]
    owners: list[int]  # the position of each one's input


def files_of(inputs: list[Input], layout: Layout) -> Files:
    """If the layout has main files, they come first, one for each input."""
    files = Files([], [], [])
    for role in layout.roles:
        found = own_files(inputs) if role.is_main else KINDS[role.kind].files(role, inputs)
        files.items.extend(found.values())
        files.roles.extend([role] * len(found))
        files.owners.extend(found)
    return files


def picture_role(layout: Layout) -> Role | None:
    """The file by which an example's near-duplicates are found: its first image."""
    return next((role for role in layout.roles if KINDS[role.kind].has_pictures), None)


def has_companion_picture(layout: Layout) -> bool:
    """Whether an example has a picture that is not its main file."""
    return picture_role(layout) not in (None, layout.main)


def has_pictures(layout: Layout) -> bool:
    """Whether near-duplicates can be sought. Records of no known layout may hold pictures too."""
    return not layout.features or picture_role(layout) is not None


def own_extensions(config: Config) -> frozenset[str] | None:
    """Returns those by which sources find the examples' own files. None takes any file."""
    if config.layout not in PLAIN_LAYOUTS:
        return (ARRAY if config.images.format == "array" else IMAGE).extensions
    main = layout_of(record_spec_of(PLAIN, config)).main
    return KINDS[main.kind].extensions if main else None
