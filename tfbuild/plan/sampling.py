"""For `[sample]`: chooses which examples the dataset keeps, after each has got its split."""

import heapq
from collections import defaultdict

from tfbuild.config.settings import SampleSettings
from tfbuild.model.columns import sorted_rows
from tfbuild.model.index import Decision
from tfbuild.plan.changes import Changes

_SAMPLE = "sample"  # the topic of a decision, which shows whether the setting has changed


def sample_decision(settings: SampleSettings) -> Decision:
    name, value = ("per_class", settings.per_class) if settings.per_class else ("share", settings.share)
    return Decision("", _SAMPLE, name, str(value))


def left_out(
    settings: SampleSettings, changes: Changes, splits: list[str | None], *, frozen: set[str], may_shrink: bool
) -> list[int]:
    """Returns the positions of the examples that are not in the sample. Every example must be incoming.

    One that is in the sample stays there, unless `may_shrink`. A frozen split gets no others.
    """
    columns, before = changes.columns, changes.incoming.before
    moved = {entry.hash for entry in changes.left_behind}
    renamed = {at for at, member in enumerate(changes.incoming) if member.hash in moved} if moved else set()
    by_split: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for at in sorted_rows(range(len(splits)), columns.shuffled):
        if split := splits[at]:
            by_split[split][columns.kinds[at].main_class].append(at)
    rest = []
    for split, classes in by_split.items():
        had = {name: [at for at in each if at in before or at in renamed] for name, each in classes.items()}
        least = {name: 0 if may_shrink else len(each) for name, each in had.items()}
        sizes = _sizes(settings, {name: len(each) for name, each in classes.items()}, least)
        for name, positions in classes.items():
            staying = set(had[name])
            order = had[name] + [at for at in positions if at not in staying]
            rest += order[min(sizes[name], len(staying)) if split in frozen else sizes[name] :]
    return rest


def _sizes(settings: SampleSettings, counts: dict[str, int], least: dict[str, int]) -> dict[str, int]:
    """Returns how many of each class a split keeps. A share goes to the classes that are furthest below it."""
    if not (share := settings.share):
        return {name: max(least[name], settings.per_class or 0) for name in counts}
    sizes = dict(least)
    waiting = [(sizes[name] - share * count, name) for name, count in counts.items()]
    heapq.heapify(waiting)
    for _ in range(max(1, round(share * sum(counts.values()))) - sum(sizes.values())):
        excess, name = waiting[0]
        sizes[name] += 1
        heapq.heapreplace(waiting, (excess + 1, name))
    return sizes
