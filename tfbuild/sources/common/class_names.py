"""Names classes where an annotation has a number, a text, or both, and the two need not agree throughout."""

import re
from collections import Counter
from typing import Any

from tfbuild.text import nfc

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


class ClassNames:
    """The number is the class, and its commonest text names it, so that the order of the examples decides nothing."""

    def __init__(self) -> None:
        self._counts: Counter[tuple[int, str]] = Counter()
        self.by_id: dict[int, str] = {}
        self.clashes: list[str] = []

    def count(self, label: Any, text: Any) -> None:
        if (id := as_id(label)) is not None:
            self._counts[id, as_name(text)] += 1

    def settle(self) -> None:
        """To be called once, after the last `count`."""
        counts = self._counts
        taken = {str(id) for id, _ in counts}
        for id, text in sorted(counts, key=lambda pair: (not pair[1], -counts[pair], pair)):
            name = text.encode(errors="replace").decode() or str(id)
            if id not in self.by_id:
                while name in taken and name != str(id):
                    name += f" ({id})"
                self.by_id[id] = name
                taken.add(name)
            if text and text != self.by_id[id]:
                self.clashes.append(f'{id} "{text}" as "{self.by_id[id]}"')
        counts.clear()

    def name_of(self, label: Any) -> str | None:
        return None if (id := as_id(label)) is None else self.by_id[id]
