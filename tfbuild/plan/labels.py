"""Class ids. A class keeps its id until its source, or the label file, asks for another."""

import math
import re
from collections.abc import Iterable
from itertools import count

from msgspec.structs import replace

from tfbuild.config.settings import LabelSettings
from tfbuild.model.index import ASKED_IDS, DROPPED, RENAMED, BuildSettings, Decision, Index, Label
from tfbuild.model.masks import IGNORED
from tfbuild.model.plan import ScanResult
from tfbuild.plan.changes import Changes
from tfbuild.text import nfc, some

Asked = dict[str, dict[str, set[int]]]  # by class and source: the ids that the source gives the class


class ClassNumbering:
    """Works out the label table. `labels`, `notes` and `decisions` are the result."""

    def __init__(
        self,
        settings: LabelSettings,
        build_settings: BuildSettings,
        *,
        old: Index,
        decisions: list[Decision],
        scanned: ScanResult,
        changes: Changes,
        reserve_zero: bool,
        has_mask: bool,
    ) -> None:
        """`reserve_zero` says that trainers take id 0 for the background, so a class that comes later never gets it."""
        declared = scanned.declared
        self._reserved = IGNORED if has_mask else None
        self._fixed = settings.file is not None
        self._rename = {nfc(name): nfc(new) for name, new in settings.rename.items()}
        self._drop = set(map(nfc, settings.drop))
        self._present = declared.classes.keys() | declared.seen
        self._wanted = {name: id for name, id in declared.classes.items() if id is not None}
        if build_settings.renumber and not self._fixed:
            self._wanted = {}
        self._before = {} if self._fixed else self._carried_over(old, decisions, changes)
        renumbering = (old.settings.first_id, old.settings.renumber) != (
            build_settings.first_id,
            build_settings.renumber,
        )
        self._remembered = {} if renumbering else self._before
        self._ids: dict[str, int] = {}
        self._taken: set[int] = set()

        one_source = len(old.sources) == 1 and [changes.renamed.get(n, n) for n in old.sources] == scanned.found.sources
        absent = self._remembered.keys() - self._present
        unsettled = absent if one_source else self._taken_over(absent, changes)
        earlier = _asked_ids(replace(row, source=changes.renamed.get(row.source, row.source)) for row in decisions)
        unsettled |= self._asked_anew(earlier, _asked_ids(declared.decisions), one_source)
        self._keep_and_grant(unsettled, reserve_zero and build_settings.first_id > 0)
        displaced = {name for name in self._before if renumbering or name in declared.seen}
        self._append(declared.classes.keys() | changes.classes | displaced, declared.classes, build_settings.first_id)

        table = [Label(id, name, self._given(name), declared.texts.get(name)) for name, id in self._ids.items()]
        table.sort(key=lambda label: label.id)
        dropped = self._drop - self._present
        self.labels = [label for label in table if label.name not in dropped]
        self.decisions = [Decision("", RENAMED, name, new) for name, new in self._rename.items()]
        self.decisions += [Decision("", DROPPED, each.name, str(each.id)) for each in table if each.name in dropped]
        self.notes = self._notes()

    def _carried_over(self, old: Index, decisions: list[Decision], changes: Changes) -> dict[str, Label]:
        """The old table under today's names. A dropped class stays in it, so that it can come back with its id."""
        table = {label.name: label for label in old.labels}
        for row in decisions:
            if row.topic == DROPPED and (row.subject in self._drop or row.subject in self._present):
                table.setdefault(row.subject, Label(int(row.value), row.subject))
        earlier = {row.subject: row.value for row in decisions if row.topic == RENAMED}
        renames = {(earlier.get(name, name), self._rename.get(name, name)) for name in (*earlier, *self._rename)}
        if not old.minor:  # such an index shows its renames only in its members
            renames |= {(was, now) for was, now in changes.relabellings() if now in self._rename.values()}
        waiting = sorted((table[was].id, was, now) for was, now in renames if was in table and was != now)
        targets = {now for _, _, now in waiting}
        for _ in range(1 + sum(was in targets for _, was, _ in waiting)):  # each link of a chain frees a name
            for id, was, now in waiting:
                is_free = was in targets or was not in self._present
                if is_free and now not in table and was in table and table[was].id == id:
                    table[now] = replace(table.pop(was), name=now)
        return table

    def _taken_over(self, absent: set[str], changes: Changes) -> set[str]:
        """Of the classes with no examples, those whose examples now have a class that asks for their id."""
        taken = (
            was
            for was, now in changes.relabellings()
            if was in absent and self._wanted.get(now) == self._remembered[was].id
        )
        return (absent & self._drop).union(taken if absent else ())

    def _asked_anew(self, earlier: Asked, now: Asked, any_source: bool) -> set[str]:
        """The classes whose own source has changed their id. What another source calls a class moves nothing."""
        anew = set()
        for name in self._wanted.keys() & self._remembered.keys():
            label, wanted = self._remembered[name], self._wanted[name]
            before, asks = earlier.get(name, {}), now.get(name, {})
            if {label.given, label.id} & {wanted}.union(*asks.values()) or any(wanted in e for e in before.values()):
                continue
            if any_source or any(wanted in ids and source in before for source, ids in asks.items()):
                anew.add(name)
        return anew

    def _keep_and_grant(self, unsettled: set[str], reserve_zero: bool) -> None:
        remembered, wanted = self._remembered, self._wanted
        self._grant((name, label.id) for name, label in remembered.items() if name not in unsettled)
        self._grant((name, id) for name, id in wanted.items() if id or not (reserve_zero and remembered))
        self._grant((name, label.id) for name, label in remembered.items())

    def _append(self, names: set[str], declared: dict[str, int | None], first_id: int) -> None:
        before = self._before
        new = _sorted(names - self._ids.keys())
        new.sort(key=lambda name: (before[name].id if name in before else math.inf, _or_last(declared.get(name))))
        start = max(first_id, max(self._taken, default=-1) + 1)
        self._grant(zip(new, (id for id in count(start) if id != self._reserved), strict=False))

    def _grant(self, claims: Iterable[tuple[str, int]]) -> None:
        for name, id in claims:
            if name not in self._ids and id not in self._taken:
                self._ids[name] = id
                self._taken.add(id)

    def _given(self, name: str) -> int | None:
        """A class that is away keeps what its source last asked for, so that asking again is no new request."""
        if name not in self._present and name in self._remembered:
            return self._remembered[name].given
        return self._wanted.get(name)

    def _notes(self) -> list[str]:
        before, ids = self._remembered, self._ids
        refused = [
            f"{name} ({id} to {ids[name]})"
            for name, id in self._wanted.items()
            if ids[name] != id and (name not in before or before[name].given != id)
        ]
        moved = [f"{name} ({was.id} to {ids[name]})" for name, was in before.items() if ids.get(name, was.id) != was.id]
        owners = {id: name for name, id in ids.items()}
        replaced = [
            f"{was.id} ({name} to {owners[was.id]})"
            for name, was in before.items()
            if name not in ids and name not in self._drop
        ]
        headings = (
            ("another class or the background has their id, so these got a new one", refused),
            ("a source gives other ids than before, so these classes changed id", moved),
            ("a source gives these ids to other classes than before", replaced),
        )
        return [f"{heading}: {some(cases, 8)}" for heading, cases in headings if cases]


def _asked_ids(decisions: Iterable[Decision]) -> Asked:
    asked: Asked = {}
    for row in decisions:
        if row.topic == ASKED_IDS:
            asked.setdefault(row.subject, {}).setdefault(row.source, set()).update(map(int, row.value.split()))
    return asked


def _sorted(names: set[str]) -> list[str]:
    if all(re.fullmatch(r"-?[0-9]{1,18}", name) for name in names):
        return sorted(names, key=lambda name: (int(name), name))
    return sorted(names)


def _or_last(id: int | None) -> float:
    return math.inf if id is None else id
