"""The checks at the top of the report: leaks between splits, conflicting labels, skipped inputs and imbalance."""

from collections.abc import Iterator
from typing import NamedTuple

from tfbuild.model.index import Index
from tfbuild.plan.imbalance import imbalance
from tfbuild.report.counts import RecordCounts
from tfbuild.text import counted, some

_UNEVEN_RATIO = 10  # of the largest class to the smallest


class Check(NamedTuple):
    section: str  # the id of the section with the details
    text: str
    passed: bool = False


def run_checks(index: Index, counts: RecordCounts, skipped: int) -> list[Check]:
    """Returns the results, with the warnings first."""
    noun = "payload" if index.spec.layout == "records" else "image"
    checks = []
    if len(index.splits) > 1:
        leaks = sum(len(group.splits) > 1 for group in counts.conflicts)
        checks.append(_expect_none(leaks, noun, "in more than one split", section="duplicates"))
    if len(index.labels) > 1:
        mislabelled = sum(len(group.label_sets) > 1 for group in counts.conflicts)
        checks.append(_expect_none(mislabelled, noun, "under different labels", section="duplicates"))
    checks.append(_expect_none(skipped, "input", "skipped", section="skipped"))
    checks += [Check("classes", text) for text in _class_warnings(counts)]
    checks += [Check("shards", f"{text}: `doit reshard` evens it out") for text in imbalance(index)[:3]]
    return sorted(checks, key=lambda check: check.passed)


def _expect_none(count: int, noun: str, problem: str, *, section: str) -> Check:
    return Check(section, f"{counted(count, noun)} {problem}" if count else f"No {noun} {problem}", passed=not count)


def _class_warnings(counts: RecordCounts) -> Iterator[str]:
    totals = {name: counts.total(name) for name in counts.bands}
    if empty := [name for name, total in totals.items() if not total]:
        yield f"{counted(len(empty), 'class')} with no images: {some(empty)}"
    totals = {name: total for name, total in totals.items() if total}
    for split, images in list(counts.images.items())[:8]:
        # A split that lacks every class is an unlabelled test set, which needs no warning.
        if 0 < len(lacking := [name for name in totals if not images[name]]) < len(totals):
            yield f"{split} lacks {counted(len(lacking), 'class')}: {some(lacking)}"
    if totals:
        rarest, commonest = (pick(totals, key=totals.__getitem__) for pick in (min, max))
        if totals[commonest] >= _UNEVEN_RATIO * totals[rarest]:
            yield f"Uneven classes: {commonest} has {counted(totals[commonest], 'image')}, {rarest} {totals[rarest]:,}"
