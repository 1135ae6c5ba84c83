"""Matches groups of examples with the entries of `[audit] allow`."""

from collections import defaultdict
from collections.abc import Iterable

from tfbuild.model.index import Member
from tfbuild.model.names import without_part_numbers
from tfbuild.model.settings import AuditSettings
from tfbuild.text import nfc

Entry = tuple[str, ...]


class AllowList:
    """An entry may name an example by its key alone, or as SOURCE:KEY. That also names its parts."""

    def __init__(self, settings: AuditSettings) -> None:
        self._entries: dict[str, set[Entry]] = defaultdict(set)
        for entry in settings.allow:
            for name in entry:
                self._entries[nfc(name)].add(entry)

    def possible_keys(self) -> set[str]:
        """Every key that an entry could mean. A source's name and a key may both hold a colon."""
        tails = {name[at + 1 :] for name in self._entries for at, letter in enumerate(name) if letter == ":"}
        return tails.union(self._entries)

    def entry_for(self, group: Iterable[Member]) -> Entry | None:
        """Returns the entry that names every one of these members."""
        naming = [{entry for name in _names(each) for entry in self._entries.get(name, ())} for each in group]
        return min(set.intersection(*naming), default=None) if naming else None


def _names(member: Member) -> list[str]:
    return [name for key in (member.key, without_part_numbers(member.key)) for name in (key, f"{member.source}:{key}")]
