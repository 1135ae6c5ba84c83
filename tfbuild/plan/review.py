"""What a planned index would do to a trainer: leaks, clashing labels, and misleading classes and splits."""

import unicodedata
from array import array
from collections import Counter
from collections.abc import Callable, Container, Iterator, Sequence
from itertools import chain, combinations
from typing import NamedTuple

from tfbuild.kinds.layouts import LAYOUTS
from tfbuild.model.index import Index, Label, Member
from tfbuild.model.names import part_numbers
from tfbuild.model.settings import SplitSettings
from tfbuild.plan.changes import Changes
from tfbuild.plan.comparison import MemberInSplit
from tfbuild.text import counted, printable, some

_MOST_NAMED = 10
_VALIDATION = ("val", "valid", "validation")


class Clash(NamedTuple):
    """Two examples that should have one split, or one label, and have not."""

    first: MemberInSplit
    second: MemberInSplit
    by_group: bool  # else the two are the same image, or near-duplicates

    def is_chosen_leak(self, is_allowed: Callable[[Sequence[Member]], bool], new: Container[str]) -> bool:
        """Whether a split that tfbuild chose parts a group, or copies that `[audit] allow` does not accept.

        Near-duplicates count only if the second is `new` and has its split from its source. Others leaked before.
        """
        (one, its_split), (other, split), by_group = self
        if its_split == split or (one.split_given and other.split_given):
            return False
        is_copy = one.hash == other.hash or (other.split_given and other.hash in new)
        return by_group or (is_copy and not is_allowed((one, other)))

    def describe(self, index: Index) -> str:
        (one, its_split), (other, split), by_group = self
        same = "are the same image" if LAYOUTS[index.spec.layout].has_image else "have the same content"
        cause = "are in one group" if by_group else same if one.hash == other.hash else "look alike"
        how = f"in {its_split} and {split}" if its_split != split else f"as {one.label} and {other.label}"
        return printable(f"{index.describe(*one.id)} and {index.describe(*other.id)} {cause}, {how}")


def find_clashes(changes: Changes, splits: Sequence[str | None]) -> Iterator[Clash]:
    """Yields only those that an incoming example takes part in, so that each is reported once.

    `splits` are those of the incoming examples, which are numbered by position here. Those that stay come after them.
    """
    columns, related = changes.columns, changes.related

    def split_and_label(number: int) -> tuple[str | None, str | None]:
        if number < len(splits):
            return splits[number], columns.kinds[number].label
        staying = related[number - len(splits)]
        return staying.split, staying.member.label

    def example(number: int) -> MemberInSplit:
        member = changes.incoming.members([number])[0] if number < len(splits) else related[number - len(splits)].member
        return MemberInSplit(member, split_and_label(number)[0] or "")

    staying = enumerate((columns.constraints_of(each.member) for each in related), start=len(splits))
    positions = range(len(splits)) if related else columns.tied()
    arriving = ((position, columns.constraints(position)) for position in positions if splits[position])
    firsts = array("i", [-1]) * columns.constraint_count
    for number, constraints in chain(staying, arriving):
        for constraint in constraints:
            if (first := firsts[constraint]) < 0:
                firsts[constraint] = number
            elif number < len(splits):
                (its_split, its_label), (split, label) = split_and_label(first), split_and_label(number)
                by_group = columns.is_group(constraint)
                if its_split != split or (its_label != label and not by_group):
                    one, other = example(first), example(number)
                    if its_split != split or not _are_other_parts(one.member.key, other.member.key):
                        yield Clash(one, other, by_group)


def _are_other_parts(*keys: str) -> bool:
    """Different parts of one image, such as its tiles, may well have different classes."""
    numbers = set(map(part_numbers, keys))
    return len(numbers) > 1 and all(numbers)


class Tally:
    """Counts clashes, and keeps the first few. Splits that sources give may clash by the million."""

    def __init__(self) -> None:
        self.count, self._first = 0, list[Clash]()

    def add(self, clash: Clash) -> None:
        self.count += 1
        if self.count <= _MOST_NAMED:
            self._first.append(clash)

    def lines(self, index: Index) -> list[str]:
        rest = self.count - len(self._first)
        return [each.describe(index) for each in self._first] + [f"and {counted(rest, 'more pair')}"] * bool(rest)


def class_warnings(index: Index, present: set[str], box_labels: list[Label]) -> Iterator[tuple[str, str]]:
    """Yields each warning with its advice, which names a setting. `present` names the classes that have examples."""
    by_spelling: dict[str, str] = {}
    by_text: dict[str, str] = {}
    for name, text in ((label.name, label.text or label.name) for label in index.labels if label.name in present):
        spelling = "".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".")
        if (twin := by_spelling.setdefault(spelling, name)) != name:
            yield (
                f'"{twin}" and "{name}" are two classes',
                f'To join them, set [labels] rename = {{ "{name}" = "{twin}" }}',
            )
        if (twin := by_text.setdefault(text, name)) != name:
            yield (
                f'the classes "{twin}" and "{name}" both have the text "{text}", and a trainer that goes by the text '
                "takes them for one",
                "Give one another text in [labels] names",
            )
    for label in box_labels:
        if label.id == 0 and (label.text or label.name) != "background":
            yield (
                f'the box class "{label.name}" has the id 0, which detectors keep for the background: the Object '
                "Detection API refuses such a label map",
                "Number the classes from 1, in the label file or with [labels] renumber = true",
            )


def _shape(index: Index) -> object:
    """What the warnings about splits depend on."""
    splits = {
        name: (split.given == split.classes, sum(not shard.records for shard in split.shards))
        for name, split in index.splits.items()
    }
    return splits, index.settings.ratios


def split_warnings(settings: SplitSettings, index: Index, old: Index) -> Iterator[str]:
    """These are given when the splits change, and not with every build."""
    if _shape(index) == _shape(old):
        return
    for split, count in Counter(slot.split for slot, shard in index.shards() if not shard.records).items():
        yield f"{split} has {counted(count, 'empty shard')}: there are too few records for [shards] count"
    if index.splits and all(split.given == split.classes for split in index.splits.values()):
        if settings.ratios != SplitSettings().ratios:
            yield (
                f"the shares in [splits] apply to nothing: every example has its split from its source "
                f"({some(list(index.splits))}). Remove the shares, or the source's split"
            )
    elif len(settings.ratios) > 1:
        absent = (split for split, ratio in settings.ratios.items() if ratio and split not in index.splits)
        yield from (f"the split {split} got no examples, so it has no shards" for split in absent)
    for one, other in combinations(sorted(index.splits), 2):
        if one in _VALIDATION and other in _VALIDATION:
            yield f'{one} and {other} are two splits. If they are meant as one, set split = "{one}" on their sources'
        elif other.startswith(one):
            yield f"a trainer that globs {one}* also reads the shards of {other}. Rename one of the two splits"
