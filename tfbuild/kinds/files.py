"""The kinds of file that an example may have. To add one, implement `base.Kind` in a module, and list it here."""

from typing import NamedTuple

from tfbuild.kinds.base import File, Kind
from tfbuild.kinds.image_kind import IMAGE
from tfbuild.kinds.layouts import Layout, Role
from tfbuild.kinds.mask_kind import MASK
from tfbuild.model.examples import Example, Input

KINDS: dict[str, Kind] = {kind.name: kind for kind in (IMAGE, MASK)}


class Files(NamedTuple):
    """The files of some inputs, in columns. Those of one role follow each other."""

    items: list[File]  # a blank one stands for no file
    roles: list[Role]
    owners: list[int]  # the position of each one's input


def files_of(inputs: list[Input], layout: Layout) -> Files:
    """If the layout has main files, they come first, one for each input."""
    files = Files([], [], [])
    for role in layout.roles:
        found = _own_files(inputs) if role.is_main else KINDS[role.kind].files(role, inputs)
        files.items.extend(found.values())
        files.roles.extend([role] * len(found))
        files.owners.extend(found)
    return files


def _own_files(inputs: list[Input]) -> dict[int, File]:
    return {
        at: "" if not isinstance(each, Example) else each.path if each.encoded is None else each.encoded
        for at, each in enumerate(inputs)
    }
