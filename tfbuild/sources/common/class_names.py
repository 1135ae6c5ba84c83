"""Names classes where an annotation has a number, a text, or both, and the two need not agree throughout."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from tfbuild.model.index import Label
from tfbuild.sources.context import SourceContext
from tfbuild.sources.indexed import Indexed
from tfbuild.text import nfc

_ARE_IDS = "labels are ids"
_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,17}")


def as_id(label: Any) -> int | None:
    """3, 3.0 and "3" are one id. "007", 0.5 and "cat" are none."""
    if isinstance(label, str):
        return int(label) if _WHOLE_NUMBER.fullmatch(label) else None
    return int(label) if isinstance(label, int | float) and abs(label) < 2**63 and label % 1 == 0 else None


def as_name(text: Any) -> str:
    """Blank for anything but text, bytes and whole numbers."""
    if isinstance(text, bytes):
        return nfc(text.decode(errors="replace"))
    if isinstance(text, str):
        return nfc(text)
    return "" if (id := as_id(text)) is None else str(id)


def are_ids(numbers: Mapping[str, int], guess: bool, context: SourceContext) -> bool:
    """Whether the labels that look like numbers are ids. `numbers` gives each as it is written, with its value.

    This is decided once, so a word that turns up among them, or the last word that leaves, renumbers no class.
    """

    def label(name: str) -> Label | None:
        return context.indexed.labels.get(context.vocabulary.renamed(name))

    def fits(as_ids: bool) -> bool:
        if (stored := context.indexed.stored_answer(_ARE_IDS, "")) is not None:
            # Names become ids only if the whole column was replaced.
            return as_ids == (stored or (guess and not any(map(label, numbers))))
        were_names = any((each := label(text)) and each.given is None for text in numbers)
        if not as_ids:
            return were_names
        if guess:
            return not were_names
        if context.vocabulary.ids is not None:
            return any(context.vocabulary.lacks(text) for text in numbers)
        known = ((text, label(str(id))) for text, id in numbers.items())
        return any(each and (each.given is not None or not label(text)) for text, each in known)

    return bool(numbers) and context.indexed.decide(_ARE_IDS, "", guess, fits)


class ClassNames:
    """The number is the class. Its commonest text names it at first, and it keeps that name while it has that text."""

    def __init__(self) -> None:
        self._counts: Counter[tuple[int, str]] = Counter()
        self._earlier: dict[int, str] = {}
        self.by_id: dict[int, str] = {}
        self.clashes: list[str] = []

    def count(self, label: Any, text: Any) -> None:
        if (id := as_id(label)) is not None:
            self._counts[id, as_name(text)] += 1

    def note_earlier_name(self, label: Any, name: str | None) -> None:
        """For an index that has no decisions, and shows the names only in its members."""
        if name is not None and (id := as_id(label)) is not None:
            self._earlier.setdefault(id, name)

    def settle(self, indexed: Indexed, topic: str) -> None:
        """To be called once, after the last `count`."""
        counts = self._counts
        if not counts:
            return
        earlier = {label.given: label.name for label in indexed.labels.values() if label.given is not None}
        earlier = self._earlier | earlier if indexed.predates_decisions else {}
        recorded = {int(id): name for id, name in indexed.recorded(topic).items()}
        earlier |= recorded
        taken = {str(id) for id, _ in counts}
        spelled = {pair: pair[1].encode(errors="replace").decode() or str(pair[0]) for pair in counts}

        def had_it(pair: tuple[int, str]) -> bool:
            return bool(pair[1]) and earlier.get(pair[0]) in (spelled[pair], f"{spelled[pair]} ({pair[0]})")

        for pair in sorted(counts, key=lambda pair: (not had_it(pair), not pair[1], -counts[pair], pair)):
            id, text = pair
            if id not in self.by_id:
                name = earlier[id] if had_it(pair) else spelled[pair]
                while name in taken and name != str(id):
                    name += f" ({id})"
                self.by_id[id] = name
                taken.add(name)
            if text and text != self.by_id[id]:
                self.clashes.append(f'{id} "{text}" as "{self.by_id[id]}"')
        away = {id: name for id, name in recorded.items() if name not in taken}
        for id, name in (away | self.by_id).items():
            indexed.record(topic, str(id), name)
        counts.clear()

    def name_of(self, label: Any) -> str | None:
        return None if (id := as_id(label)) is None else self.by_id[id]
