"""The checks at the top of the report: leaks between splits, conflicting labels, skipped inputs and imbalance."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from tfbuild.audit.groups import Group
from tfbuild.model.index import Index
from tfbuild.plan.imbalance import imbalance
from tfbuild.report.counts import RecordCounts
from tfbuild.report.duplicates import Duplicates
from tfbuild.text import counted, some

_UNEVEN_RATIO = 10  # of the largest class to the smallest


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
    checks += [Check("classes", text) for text in _class_warnings(counts)]
    checks += [Check("shards", f"{text}: `doit reshard` evens it out") for text in imbalance(index)[:3]]
    return sorted(checks, key=lambda check: ("warning", "partial", "good").index(check.result))


def _duplicate_checks(index: Index, found: Duplicates) -> Iterator[Check]:
    noun = "payload" if index.spec.layout == "records" and found.uncompared else "image"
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


def _expect_none(found: Duplicates, groups: list[Group], noun: str, problem: str) -> Check:
    allowed = sum(bool(group.allowed_by) for group in groups)
    besides = f", besides {allowed:,} allowed" if allowed else ""
    if len(groups) > allowed:
        return Check("duplicates", f"{counted(len(groups) - allowed, noun)} {problem}{besides}")
    if found.why_only_identical:
        return Check("duplicates", f"No identical bytes {problem}{besides}", "partial")
    return Check("duplicates", f"No image or near-duplicate {problem}{besides}", "good")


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
