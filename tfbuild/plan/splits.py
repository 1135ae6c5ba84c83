"""Chooses the split of each incoming example.

In order of priority, an example gets the split that its source gives, the one that it had before, the one that an
identical image, a near-duplicate or its group has, and otherwise the one that is furthest below its share.
"""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, compress, filterfalse, repeat
from operator import is_

from tfbuild.index.files import IndexFiles
from tfbuild.model.batches import slices
from tfbuild.model.index import Index, Member, Removed
from tfbuild.model.problems import Problem
from tfbuild.model.settings import SplitSettings
from tfbuild.plan.changes import Changes, Units, same_image
from tfbuild.plan.frozen import readmitted, refusal, refused
from tfbuild.plan.shares import Quotas, Stratification, Unit
from tfbuild.similarity import LONG_CHAIN

Splits = dict[int, str]  # by the number of a constraint


class SplitChooser:
    """`choose` fills in `splits` and `refusals`, by position in `changes.incoming`."""

    def __init__(
        self,
        settings: SplitSettings,
        *,
        old: Index,
        changes: Changes,
        removed: list[Removed],
        lists: IndexFiles | None = None,
    ) -> None:
        """With the old index's `lists`, every class of an example counts for the shares, and not only its main one."""
        self._lists = lists
        self._settings, self._old, self._changes, self._columns = settings, old, changes, changes.columns
        self._gone = [*changes.left_behind, *removed]  # the latest first
        self._last_split = {(entry.source, entry.key): entry.split for entry in reversed(self._gone)}
        self._renamed = {entry.hash: entry.split for entry in changes.left_behind if entry.hash in changes.pictures}
        self._renamed |= {hash: entry.split for hash, entry in changes.look_alikes.replaced.items()}
        self.frozen = set(settings.frozen) & {*old.splits, *(entry.split for entry in removed)}
        self.open = {split: ratio for split, ratio in settings.ratios.items() if split not in self.frozen and ratio}
        self._new_ratios = settings.ratios != old.settings.ratios
        self._preferred: dict[int, str] = {}  # the splits that examples keep unless the shares need them elsewhere
        self.splits: list[str | None] = [kind.split for kind in changes.columns.kinds]
        self.refusals: dict[int, Problem] = {}

    def choose(self) -> None:
        settings = self._settings
        if self.frozen:
            self._apply_frozen_splits()
        if len(settings.ratios) > 1:
            self._follow_or_share()
        if len(settings.ratios) == 1 and self.open:
            (only,) = self.open
            for position in self._undecided():
                self.splits[position] = only
        else:
            problem = refusal("is new, and every split that it could go to is frozen")
            self.refusals |= dict.fromkeys(self._undecided(), problem)

    def _apply_frozen_splits(self) -> None:
        changes, gone = self._changes, self._gone
        inputs = [found for batch in slices(range(len(self.splits))) for found in changes.incoming.inputs(batch)]
        admitted = readmitted(self.frozen, inputs, changes=changes, gone=gone)
        self.refusals = refused(self._settings, self.frozen, inputs, changes=changes, gone=gone, admitted=admitted)
        for position in (*admitted, *self.refusals):
            self.splits[position] = admitted.get(position)

    def _undecided(self) -> Iterator[int]:
        without_split = compress(range(len(self.splits)), map(is_, self.splits, repeat(None)))
        return filterfalse(self.refusals.__contains__, without_split)

    def _decided(self) -> Iterator[tuple[Sequence[int], str]]:
        """The constraints and the split of each example that has one, and that another could have to follow."""
        columns = self._columns
        return ((columns.constraints(at), split) for at in columns.tied() if (split := self.splits[at]))

    def _staying(self) -> Iterator[tuple[Sequence[int], str]]:
        return ((self._columns.constraints_of(each.member), each.split) for each in self._changes.related)

    def _constrained(self, examples: Iterable[tuple[Sequence[int], str]]) -> Splits:
        """The split of each hash and group that an undecided example has.

        Where one spans splits, the first by name counts, so order decides nothing. New examples are never assigned to
        a frozen split, even when a duplicate of them is in it.
        """
        splits: Splits = {}
        for constraints, split in examples:
            for constraint in constraints if split not in self.frozen else ():
                if self._is_wanted[constraint]:
                    splits[constraint] = min(split, splits.get(constraint, split))
        return splits

    @cached_property
    def _is_wanted(self) -> bytearray:
        """For each constraint, whether an example had it that was undecided when this was first asked."""
        flags = bytearray(self._columns.constraint_count)
        for constraint in chain.from_iterable(map(self._columns.constraints, self._undecided())):
            flags[constraint] = True
        return flags

    def _follow_or_share(self) -> None:
        columns = self._columns
        present = self._constrained(self._decided()) | self._constrained(self._staying())
        valid = (entry for entry in self._gone if self._still_valid(entry.split))
        past = self._constrained((columns.constraints_of(entry), entry.split) for entry in valid)
        if present or self._gone or self._changes.incoming.before:
            self._keep_earlier_splits(present, past)
            present = self._constrained(self._decided()) | present
        known = [splits for splits in ((present,) if self._new_ratios else (present, past)) if splits]

        order = columns.shuffled.sorted(array("i", self._undecided()))
        if columns.targets:  # the splits take turns, so each gets its share of every range of values
            order = array("q", sorted(order, key=columns.targets.__getitem__))
        units = Units(order, columns)
        for unit in units if known else ():
            # Identical bytes count for more than a group.
            constraints = sorted(chain.from_iterable(map(columns.constraints, unit)), key=columns.is_group)
            split = next((splits[each] for splits in known for each in constraints if each in splits), None)
            for position in unit:
                self.splits[position] = split
        if self.open and (free := array("i", self._undecided())):
            if self._lists:
                self._stratify_every_class(units, self._lists)
            else:
                self._fill_shares(units, free)

    def _keep_earlier_splits(self, present: Splits, past: Splits) -> None:
        changes, present = self._changes, dict(present)
        returning: list[tuple[int, Member, str]] = []
        moving = {entry.hash for entry in changes.left_behind}
        moving.update(() if self._settings.group else changes.look_alikes.replaced)  # a new key's group comes first
        undecided = changes.incoming.with_members(self._undecided())
        known = [(at, member) for at, member in undecided if self._earlier_split(at, member, present, past)]
        # Copies of one image follow the first of them, so those whose bytes did not change go first.
        for position, member in sorted(known, key=lambda each: (changes.is_new_image(*each), each[1].id)):
            split = self._earlier_split(position, member, present, past) or ""
            before, image = changes.incoming.before.get(position), self._columns.image(position)
            if self._new_ratios or (before and before.member.split_given):
                self._preferred[position] = split
            elif (before and before.split == split) or image in present or member.hash in moving:
                self.splits[position] = split
                present.setdefault(image, split)
            else:
                returning.append((position, member, split))
        self._take_back(returning, present)

    def _earlier_split(self, position: int, member: Member, present: Splits, past: Splits) -> str | None:
        """Bytes count for more than the key, so files that are renumbered keep their splits."""
        before = self._changes.incoming.before.get(position)
        if before and same_image(before.member, member):
            has_share = not before.member.split_given or before.split in self._settings.ratios
            return before.split if has_share and self._still_valid(before.split) else None
        if (renamed := self._renamed.get(member.hash)) and self._still_valid(renamed):
            return renamed  # although a near-duplicate may be in another split, from before `similar` was set
        image, last = self._columns.image(position), self._last_split.get(member.id)
        return present.get(image) or past.get(image) or (last if last and self._still_valid(last) else None)

    def _still_valid(self, split: str) -> bool:
        exists = split in self._settings.ratios or (not self._new_ratios and split in self._old.splits)
        return exists and split not in self.frozen

    def _take_back(self, returning: list[tuple[int, Member, str]], present: Splits) -> None:
        """Gives each returning example its old split, unless its group or a copy is now in another."""
        columns = self._columns
        groups: dict[int, set[str]] = defaultdict(set)
        if returning and self._settings.group:
            for position in self._undecided():  # a new copy has no choice, so its group must know its split
                self.splits[position] = present.get(columns.image(position))
            for constraints, split in chain(self._staying(), self._decided()):
                for group in filter(columns.is_group, constraints):
                    groups[group].add(split)
        for position, _, split in sorted(returning, key=lambda each: each[1].id):
            image, *its_group = columns.constraints(position)
            splits = groups[its_group[0]] if its_group else set()
            if (not splits or split in splits) and present.setdefault(image, split) == split:
                self.splits[position] = split
                splits.add(split)

    def _fill_shares(self, units: Units, free: "array[int]") -> None:
        """Assigns the `free` examples so that each class meets the shares, and as few as possible move."""
        kinds, preferred = self._columns.kinds, self._preferred
        staying_if_possible: dict[str, Counter[str]] = defaultdict(Counter)
        for position in filter(preferred.__contains__, free):
            staying_if_possible[preferred[position]][kinds[position].main_class] += 1
        counts = Counter(kinds[position].main_class for position in free)
        quotas = Quotas(self.open, fixed=self.chosen_counts(), free=counts, preferred=staying_if_possible)
        for keeping in (True, False) if preferred else (False,):
            for unit in units:
                if self.splits[unit[0]] is not None:
                    continue
                classes: dict[str, int] = {}
                for position in unit:
                    name = kinds[position].main_class
                    classes[name] = classes.get(name, 0) + 1
                if keeping:
                    split = next((preferred[at] for at in unit if at in preferred), "")
                else:
                    split = quotas.roomiest(classes) if self._is_chain(unit, classes, quotas) else quotas.best(classes)
                if not keeping or quotas.fits(classes, split):
                    quotas.take(classes, split)
                    for position in unit:
                        self.splits[position] = split

    def _is_chain(self, unit: list[int], classes: dict[str, int], quotas: Quotas) -> bool:
        """Whether these are many near-duplicates that fit nowhere. They could take a whole class from training."""
        is_long = len(unit) > LONG_CHAIN and bool(self._changes.pictures) and not self._settings.group
        return is_long and not any(quotas.fits(classes, split) for split in self.open)

    def _stratify_every_class(self, units: Units, lists: IndexFiles) -> None:
        changes, known = self._changes, dict[tuple[str, ...], tuple[str, ...]]()
        classes = [known.setdefault(member.boxes, member.boxes) for member in changes.incoming]
        leaving = {(each.slot, each.position) for each in changes.not_staying()}
        staying = (each for each in lists.indexed() if (each.slot, each.position) not in leaving)
        placed = chain(
            ((each.member.boxes, each.split) for each in staying if not each.member.split_given),
            ((classes[at], s) for at, s in enumerate(self.splits) if s and self._columns.kinds[at].split is None),
        )
        fixed, sizes = defaultdict[str, Counter[str]](Counter), Counter[str]()
        for (names, split), count in Counter(placed).items():
            fixed[split].update(dict.fromkeys(names, count))
            sizes[split] += count
        free = [unit for unit in units if self.splits[unit[0]] is None]
        described = [
            Unit(
                size=len(unit),
                classes=tuple(name for at in unit for name in classes[at]) if len(unit) > 1 else classes[unit[0]],
                preferred=next(filter(None, map(self._preferred.get, unit)), None),
            )
            for unit in free
        ]
        chosen = Stratification(self.open, fixed=fixed, fixed_sizes=sizes).assign(described)
        for unit, split in zip(free, chosen, strict=True):
            for position in unit:
                self.splits[position] = split

    def chosen_counts(self) -> dict[str, Counter[str]]:
        """Counts the examples that already have a split, by split and class. Splits that sources give do not count."""
        counts: dict[str, Counter[str]] = defaultdict(Counter)
        for name, split in self._old.splits.items():
            counts[name] = Counter(split.classes) - Counter(split.given)
        for before in self._changes.not_staying():
            if not before.member.split_given:
                counts[before.split][before.member.main_class] -= 1
        for kind, chosen in compress(zip(self._columns.kinds, self.splits, strict=True), self.splits):
            if chosen and kind.split is None:
                counts[chosen][kind.main_class] += 1
        return counts
