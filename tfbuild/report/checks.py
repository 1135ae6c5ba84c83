"""The checks at the top of the report: leaks between splits, conflicting labels, skipped inputs and imbalance."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing
from typing import Literal, NamedTuple

from msgspec import Struct

from tfbuild.audit.allowed import AllowList
from tfbuild.audit.groups import Group, find_groups
from tfbuild.audit.images import DatasetImages, NoImages, Stored
from tfbuild.dataset import Dataset
from tfbuild.executors import create_executor
from tfbuild.index.files import IndexFiles
from tfbuild.index.parts import first_parts, whole_keys
from tfbuild.kinds.files import has_pictures
from tfbuild.kinds.layouts import LAYOUTS, layout_of
from tfbuild.listener import Listener
from tfbuild.model.index import Index, IndexedMember
from tfbuild.plan.shards import imbalance
from tfbuild.report.records import RecordCounts, RecordLocation, location_of
from tfbuild.text import counted, some

MAX_SEARCHED = 60_000  # records among which near-duplicates are sought, even if their signatures are cached
MAX_DECODED = 20_000  # images whose signatures are not cached
_MAX_BYTES_DECODED = 1000 * 10**6
_MAX_BYTES_PASSED = 4000 * 10**6  # of the shards, on the way to those images
_MAX_GROUPS = 48  # that are shown
_MAX_EXAMPLES = 6  # that are shown of one group

_UNEVEN_RATIO = 10  # of the largest class to the smallest


# Finds the groups of duplicates: as `tfbuild audit` does if that is quick, and else by identical bytes alone.


class Duplicates(Struct):
    groups: list[Group]
    why_only_identical: str = ""  # blank if near-duplicates were compared
    uncompared: int = 0  # the examples that were left out of that, being blank, tiny or no image
    unjudged: int = 0  # those that are near others, and may only look alike

    def shown(self) -> list[tuple[Group, list[RecordLocation]]]:
        """Returns leaks, then conflicts, then allowed groups, then the rest, each with the examples to draw."""
        ranked = sorted(self.groups, key=lambda group: (not group.is_leak, not group.is_conflict, not group.allowed_by))
        return [(group, _examples_to_show(group)) for group in ranked[:_MAX_GROUPS]]


class _TooSlow(Exception):
    pass


class _LimitedImages(DatasetImages):
    """Reads only as much as takes a few seconds."""

    def read(self, examples: Iterable[IndexedMember], *, with_annotation: bool = False) -> Iterator[Stored]:
        wanted = list(examples)
        size = sum(shard.bytes / shard.records for shard in (self.index.shard(each.slot) for each in wanted))
        passed = sum(self.index.shard(slot).bytes for slot in {each.slot for each in wanted})
        if len(wanted) > MAX_DECODED or size > _MAX_BYTES_DECODED or passed > _MAX_BYTES_PASSED:
            raise _TooSlow
        return super().read(wanted, with_annotation=with_annotation)


def find_duplicates(dataset: Dataset, files: IndexFiles, repeated: Collection[str], listener: Listener) -> Duplicates:
    """`repeated` has the hashes that several members share."""
    records, reason = files.require().records, "there are too many images to do that quickly"
    if records <= MAX_SEARCHED:
        try:
            with closing(create_executor()) as executor:
                found = find_groups(_LimitedImages(dataset, executor, listener, only_shards=True))
        except _TooSlow:
            pass
        except NoImages:
            reason = "a shard differs from the index"
        else:
            if found.uncompared < records:
                return Duplicates(found.groups, uncompared=found.uncompared, unjudged=found.unjudged)
            reason = "every record is blank, tiny or no image"
            if not has_pictures(layout_of(files.require().spec)):
                reason = "near-duplicates are looked for only in pictures"
            return Duplicates(found.groups, reason, found.uncompared)
    return Duplicates(_identical_groups(files, repeated, AllowList(dataset.config.audit)), reason)


def _identical_groups(files: IndexFiles, repeated: Collection[str], allowed: AllowList) -> list[Group]:
    """Reads only the index, so of the annotations only the classes are compared."""
    index, whole = files.require(), whole_keys(files)
    by_hash: defaultdict[str, list[IndexedMember]] = defaultdict(list)
    for example in first_parts(files, files.with_images(repeated)):
        by_hash[example.member.hash].append(example)
    groups = []
    for examples in (each for each in by_hash.values() if len(each) > 1):
        examples.sort(key=lambda each: each.member.id)
        labels = {frozenset(each.member.classes) for each in examples if each.member.classes}
        group = Group(
            examples=examples,
            keys=[index.describe(each.member.source, whole(each.member)) for each in examples],
            is_identical=True,
            disagreement="labels" if len(labels) > 1 else "",
            allowed_by=allowed.entry_for(each.member for each in examples),
        )
        groups.append(group)
    return sorted(groups, key=lambda group: group.keys[0])


def _examples_to_show(group: Group) -> list[RecordLocation]:
    """One example of each split and annotation comes before any second one, so that the fault can be seen."""
    by_split = {each.split: each for each in reversed(group.examples)}
    by_answer = {(each.member.classes, each.member.annotation): each for each in reversed(group.examples)}
    by_classes = {each.member.classes: each for each in reversed(group.examples)}
    ranked = (*by_split.values(), *by_classes.values(), *by_answer.values(), *group.examples)
    chosen = list({each.member.id: each for each in ranked}.values())[:_MAX_EXAMPLES]
    chosen.sort(key=lambda each: (each.split, each.member.id))
    return [location_of(each.member, each.slot, each.position) for each in chosen]


# The checks themselves.


class Check(NamedTuple):
    section: str  # the id of the section with the details
    text: str
    result: Literal["warning", "partial", "good"] = "warning"  # partial: nothing was found, but not all was checked


def run_checks(index: Index, counts: RecordCounts, duplicates: Duplicates, skipped: int) -> list[Check]:
    """Returns the results, with the warnings first."""
    checks = list(_duplicate_checks(index, duplicates))
    if skipped:
        checks.append(Check("skipped", f"{counted(skipped, 'input')} skipped"))
    else:
        checks.append(Check("skipped", "No input skipped", "good"))
    checks += [Check("classes", text) for text in _class_warnings(counts, LAYOUTS[index.spec.layout].noun)]
    checks += [Check("shards", f"{text}: `doit reshard` evens it out") for text in imbalance(index)[:3]]
    return sorted(checks, key=lambda check: ("warning", "partial", "good").index(check.result))


def _duplicate_checks(index: Index, found: Duplicates) -> Iterator[Check]:
    noun = "payload" if found.uncompared and not index.features else LAYOUTS[index.spec.layout].noun
    if len(index.splits) > 1:
        yield _expect_none(
            found, [group for group in found.groups if len(group.splits) > 1], noun, "in more than one split"
        )
    conflicts = [group for group in found.groups if group.disagreement]
    if conflicts or len(index.labels) > 1:
        kinds = " or ".join(sorted({group.disagreement for group in conflicts})) or "labels"
        yield _expect_none(
            found, conflicts, noun, "under different labels" if kinds == "labels" else f"with different {kinds}"
        )
    if found.why_only_identical:
        advice = "" if found.uncompared else ": `tfbuild audit` finds near-duplicates"
        yield Check("duplicates", f"Only identical bytes were compared{advice}", "partial")
    elif found.uncompared:
        yield Check("duplicates", f"{counted(found.uncompared, 'record')} compared only by their bytes", "partial")
    if found.unjudged:
        yield Check("duplicates", f"{counted(found.unjudged, 'image')} too alike to judge", "partial")


def _expect_none(found: Duplicates, groups: list[Group], noun: str, problem: str) -> Check:
    allowed = sum(bool(group.allowed_by) for group in groups)
    besides = f", besides {allowed:,} allowed" if allowed else ""
    if len(groups) > allowed:
        return Check("duplicates", f"{counted(len(groups) - allowed, noun)} {problem}{besides}")
    if found.why_only_identical:
        return Check("duplicates", f"No identical bytes {problem}{besides}", "partial")
    if found.uncompared or found.unjudged:
        return Check("duplicates", f"None found {problem}{besides}, but not all were judged", "partial")
    return Check("duplicates", f"No image or near-duplicate {problem}{besides}", "good")


def _class_warnings(counts: RecordCounts, noun: str) -> Iterator[str]:
    totals = {name: counts.total(name) for name in counts.bands}
    if empty := [name for name, total in totals.items() if not total]:
        yield f"{counted(len(empty), 'class')} with no {noun}s: {some(empty)}"
    totals = {name: total for name, total in totals.items() if total}
    for split, images in list(counts.images.items())[:8]:
        # A split that lacks every class is an unlabelled test set, which needs no warning.
        if 0 < len(lacking := [name for name in totals if not images[name]]) < len(totals):
            yield f"{split} lacks {counted(len(lacking), 'class')}: {some(lacking)}"
    if totals:
        rarest, commonest = (pick(totals, key=totals.__getitem__) for pick in (min, max))
        if totals[commonest] >= _UNEVEN_RATIO * totals[rarest]:
            yield f"Uneven classes: {commonest} has {counted(totals[commonest], noun)}, {rarest} {totals[rarest]:,}"
