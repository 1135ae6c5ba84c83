"""What is worth a look before training, in a line each."""

from collections.abc import Iterator
from typing import NamedTuple

from tfbuild.model.index import Index
from tfbuild.plan.imbalance import imbalance
from tfbuild.report.census import Census
from tfbuild.text import counted, some

_IMBALANCE = 10


class Finding(NamedTuple):
    section: str
    text: str
    good: bool = False


def scanned(index: Index, census: Census, skipped: int) -> list[Finding]:
    leaks = sum(len(copies.splits) > 1 for copies in census.conflicts)
    contradictions = sum(len(copies.labellings) > 1 for copies in census.conflicts)
    noun = "payload" if index.spec.layout == "records" else "image"
    found = [_count("duplicates", leaks, noun, "in more than one split")] * (len(index.splits) > 1)
    found += [_count("duplicates", contradictions, noun, "under different labels")] * (len(index.labels) > 1)
    found.append(_count("skipped", skipped, "input", "skipped"))
    found += [Finding("classes", text) for text in _of_classes(census)]
    found += [Finding("shards", f"{text}: `doit reshard` evens it out") for text in imbalance(index)[:3]]
    return sorted(found, key=lambda finding: finding.good)


def _count(section: str, count: int, noun: str, words: str) -> Finding:
    return Finding(section, f"{counted(count, noun)} {words}" if count else f"No {noun} {words}", good=not count)


def _of_classes(census: Census) -> Iterator[str]:
    totals = {name: census.total(name) for name in census.colours}
    if empty := [name for name, total in totals.items() if not total]:
        yield f"{counted(len(empty), 'class')} with no images: {some(empty)}"
    totals = {name: total for name, total in totals.items() if total}
    for split, counts in list(census.images.items())[:8]:
        # A split with no labels at all is a test set without answers.
        if 0 < len(lacking := [name for name in totals if not counts[name]]) < len(totals):
            yield f"{split} lacks {counted(len(lacking), 'class')}: {some(lacking)}"
    if totals:
        rarest, commonest = (pick(totals, key=totals.__getitem__) for pick in (min, max))
        if totals[commonest] >= _IMBALANCE * totals[rarest]:
            yield f"Uneven classes: {commonest} has {counted(totals[commonest], 'image')}, {rarest} {totals[rarest]:,}"
