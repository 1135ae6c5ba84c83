"""Checks that the examples of a source agree with each other, where none is more wrong than the rest.

Each chunk keeps its `Traits`, so a build that reads one chunk comes to the same verdict as one that reads them all.
"""

from collections.abc import Iterable, Iterator

from msgspec import Struct

from tfbuild.errors import ConfigError
from tfbuild.model.masks import IGNORED, Legend, MaskInfo, Palettes
from tfbuild.text import counted, printable


class Traits(Struct, omit_defaults=True):
    """What some good examples show about their source."""

    mask_values: set[int] = set()  # as the legend knows them
    palettes: list[tuple[str, MaskInfo]] = []  # of the masks that added to those before them, with their names
    target_counts: dict[int, str] = {}  # each number of targets, with the key of an example that has it

    def add_palette(self, name: str, info: MaskInfo) -> None:
        if not all(any(entry in other.palette.items() for _, other in self.palettes) for entry in info.palette.items()):
            self.palettes.append((name, info))


def check_agreement(source: str, legend: Legend, chunks: list[Traits]) -> Iterator[str]:
    """Yields warnings. Raises ConfigError if the meaning of the source's masks is unclear."""
    _refuse_reordered_palettes(source, (each for traits in chunks for each in traits.palettes))
    if legend.binary is None and set().union(*(traits.mask_values for traits in chunks)) == {0, IGNORED}:
        raise ConfigError(
            f'the masks of the source "{source}" hold only 0 and 255, and 255 marks pixels to ignore. '
            "If it marks the object, set binary = true on the source; otherwise set binary = false."
        )
    counts = {count: key for traits in reversed(chunks) for count, key in traits.target_counts.items()}
    if len(counts) > 1:
        cases = ", and ".join(f"{printable(counts[n])} has {counted(n, 'target')}" for n in (min(counts), max(counts)))
        yield f'in the source "{source}", {cases}. Such examples cannot be put in one batch without padding'


def _refuse_reordered_palettes(source: str, masks: Iterable[tuple[str, MaskInfo]]) -> None:
    palettes = Palettes()
    for name, info in masks:
        palettes.add(info)
        if palettes.are_reordered:
            such_as = f", such as {name}," if name else ""
            raise ConfigError(
                f'some masks of the source "{source}"{such_as} have the colours of their palette in another order, so '
                "a position there is no class id. Give the source classes with a colour for each, or set binary = true."
            )
