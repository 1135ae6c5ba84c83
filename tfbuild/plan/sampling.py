"""For `[sample]`: chooses which examples the dataset keeps, after each has got its split."""

import heapq
from collections import defaultdict

from tfbuild.config.settings import SampleSettings
from tfbuild.model.columns import sorted_rows
from tfbuild.model.index import Decision
from tfbuild.plan.incoming import Columns

SAMPLE = "sample"  # the topic of a decision, which shows whether the setting has changed


def sample_decision(settings: SampleSettings) -> Decision:
    name, value = ("per_class", settings.per_class) if settings.per_class else ("share", settings.share)
    return Decision("", SAMPLE, name, str(value))


def left_out(
    settings: SampleSettings,
    columns: Columns,
    splits: list[str | None],
    *,
    built: dict[int, str],
    frozen: set[str],
    may_shrink: bool,
) -> list[int]:
    """Returns the positions of the examples that are not in the sample. Every example must be incoming.

    `built` has the old split of those that are in the sample. They stay, unless `may_shrink` and it is not frozen.
    """
    by_split: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    rest = []
    for at in sorted_rows(range(len(splits)), columns.shuffled):
        if (split := splits[at]) and split not in frozen:
            by_split[split][columns.kinds[at].main_class].append(at)
        elif split and built.get(at) != split:
            rest.append(at)
    for classes in by_split.values():
        least = {name: 0 if may_shrink else sum(map(built.__contains__, each)) for name, each in classes.items()}
        sizes = _sizes(settings, {name: len(each) for name, each in classes.items()}, least)
        for name, positions in classes.items():
            rest += sorted(positions, key=lambda at: at not in built)[sizes[name] :]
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
