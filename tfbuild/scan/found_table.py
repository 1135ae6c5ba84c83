"""The good inputs that a scan found."""

from collections.abc import Iterator
from pathlib import Path

from tfbuild.errors import TfbuildError
from tfbuild.model.index import ExampleId
from tfbuild.model.plan import Found
from tfbuild.text import printable


class FoundTable:
    """Call `extend` with the inputs in the sources' order, and then `finish`. After that it is a `FoundInputs`."""

    def __init__(self, sources: list[str], folder: Path | None) -> None:
        """`folder` is where a temporary file may go, and need not exist. None is the system's temporary folder."""
        self.sources, self._folder = sources, folder
        self._rows: list[Found] = []
        self._positions: dict[ExampleId, int] = {}

    def extend(self, inputs: list[Found]) -> None:
        self._rows += inputs

    def finish(self) -> None:
        """Raises if a source has a key twice."""
        for position, found in enumerate(self._rows):
            if self._positions.setdefault(found.member.id, position) != position:
                source, key = found.member.id
                raise TfbuildError(f'the source "{source}" has {printable(key)} in two places. Remove one.')

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[Found]:
        return iter(self._rows)

    def get(self, id: ExampleId) -> Found | None:
        position = self._positions.get(id)
        return None if position is None else self._rows[position]
