"""For `--regroup`: moves the fewest examples that put every group, copy and near-duplicate in one split."""

import json
from collections import Counter, defaultdict

from tfbuild.config.settings import SplitSettings
from tfbuild.model.index import Index, Member
from tfbuild.plan.changes import Changes
from tfbuild.plan.units import Units
from tfbuild.text import counted, printable, some

_MOST_NAMED = 20


class Regrouping:
    """Changes `splits` when it is made. Every example must be incoming, and one without a split is refused."""

    def __init__(self, settings: SplitSettings, changes: Changes, splits: list[str | None]) -> None:
        self._incoming, self._kinds, self._splits = changes.incoming, changes.columns.kinds, splits
        self._frozen = set(settings.frozen)
        self._shares = {split: share for split, share in settings.ratios.items() if share and split not in self._frozen}
        chosen = ((split, kind.main_class) for split, kind in zip(splits, self._kinds, strict=True) if not kind.split)
        self._counts = Counter(chosen)
        self._moves: list[tuple[int, str]] = []  # each with the split that it left
        self._in_the_way: list[int] = []
        tied = sorted((at for at in changes.columns.tied() if splits[at]), key=changes.columns.shuffled.key)
        spanning = (unit for unit in Units(tied, changes.columns) if len({splits[at] for at in unit}) > 1)
        # Small units go last, where they can best make up for what the large ones did to the shares.
        for unit in sorted(spanning, key=len, reverse=True):
            self._join(unit)

    def _join(self, unit: list[int]) -> None:
        sizes = Counter(self._splits[at] or "" for at in unit)
        fixed = {self._splits[at] or "" for at in unit if self._kinds[at].split or self._splits[at] in self._frozen}
        choices = [split for split in sizes if split in self._shares and fixed <= {split}]
        if not choices:
            kept = min(fixed or sizes, key=lambda split: (split not in self._frozen, split == "train", split))
            self._in_the_way += [at for at in unit if self._splits[at] not in (kept, *self._frozen)]
            return
        name = self._kinds[unit[0]].main_class
        target = min(choices, key=lambda split: (-sizes[split], self._counts[split, name] / self._shares[split], split))
        for at in unit:
            if (split := self._splits[at] or "") != target:
                self._moves.append((at, split))
                self._counts[split, self._kinds[at].main_class] -= 1
                self._counts[target, self._kinds[at].main_class] += 1
                self._splits[at] = target

    def note(self, index: Index) -> str:
        if not self._moves:
            return "--regroup moved nothing"
        members = self._incoming.members([at for at, _ in self._moves])
        pairs = zip(members, self._moves, strict=True)
        moves = sorted(f"{index.describe(*member.id)} ({split} to {self._splits[at]})" for member, (at, split) in pairs)
        rest = "; `tfbuild diff HEAD --all` lists them all" if len(moves) > _MOST_NAMED else ""
        return f"--regroup moved {counted(len(moves), 'example')}: {some(moves, _MOST_NAMED)}{rest}"

    def warnings(self) -> list[str]:
        by_source: dict[str, list[Member]] = defaultdict(list)
        for _, member in self._incoming.with_members(sorted(self._in_the_way)):
            by_source[member.source].append(member)
        return [
            printable(
                f"{counted(len(members), 'example')} cannot join a copy or group-mate, since a frozen split or one "
                f'that a source gives never changes. To end the leak, give the source "{source}" '
                f"exclude = {json.dumps(sorted(member.key for member in members), ensure_ascii=False)}"
            )
            for source, members in by_source.items()
        ]
