"""Class ids. A class keeps its id until its source, or the label file, asks for another."""

import math
import re
from collections.abc import Iterable

from tfbuild.model import Findings, Label, Rules
from tfbuild.text import some


def number_classes(
    old: list[Label], old_rules: Rules, rules: Rules, findings: Findings, fixed: bool
) -> tuple[list[Label], list[str]]:
    """The label table, and notes on it. `fixed` says that a label file declares every id."""
    declared = findings.declared.classes
    wanted = {} if rules.renumber and not fixed else {name: id for name, id in declared.items() if id is not None}
    before = {} if fixed else {label.name: label for label in old}
    renumbering = (old_rules.first_id, old_rules.renumber) != (rules.first_id, rules.renumber)
    remembered = {} if renumbering else before
    ids: dict[str, int] = {}
    taken: set[int] = set()

    def grant(claims: Iterable[tuple[str, int]]) -> None:
        for name, id in claims:
            if name not in ids and id not in taken:
                ids[name] = id
                taken.add(id)

    grant(
        (name, label.id)
        for name, label in remembered.items()
        if (name in declared or name in findings.declared.seen) and wanted.get(name) in (None, label.given, label.id)
    )
    grant(wanted.items())
    grant((name, label.id) for name, label in remembered.items())

    used = {name for found in findings for name in found.member.classes}
    displaced = {name for name in before if renumbering or name in findings.declared.seen}
    newcomers = _sorted((declared.keys() | used | displaced) - ids.keys())
    newcomers.sort(key=lambda name: (before[name].id if name in before else math.inf, _or_last(declared.get(name))))
    start = max(rules.first_id, max(taken, default=-1) + 1)
    grant((name, id) for id, name in enumerate(newcomers, start))

    labels = [Label(id, name, wanted.get(name), findings.declared.texts.get(name)) for name, id in ids.items()]
    refused = [f"{name} ({wanted[name]} to {ids[name]})" for name in newcomers if name in wanted]
    notes = [f"another class has their id, so these got a new one: {some(refused, 8)}"] if refused else []
    return sorted(labels, key=lambda label: label.id), notes


def _sorted(names: set[str]) -> list[str]:
    if all(re.fullmatch(r"-?[0-9]{1,18}", name) for name in names):
        return sorted(names, key=lambda name: (int(name), name))
    return sorted(names)


def _or_last(id: int | None) -> float:
    return math.inf if id is None else id


def lookalikes(labels: list[Label], present: set[str]) -> list[str]:
    """Warnings about classes that differ only in case or spaces."""
    first: dict[str, str] = {}
    warnings = []
    for label in labels:
        if label.name in present:
            twin = first.setdefault("".join(label.name.casefold().split()), label.name)
            if twin != label.name:
                warnings.append(
                    f'"{twin}" and "{label.name}" are two classes. '
                    f'To join them, set [labels] rename = {{ "{label.name}" = "{twin}" }}'
                )
    return warnings
