"""Leads from the parts that steps yield, such as `a.jpg#0`, to the example that they come from.

A source's own key may end in the same way. With steps, the index lists each such key among its decisions.
A dataset that copies parts from another takes those rows over, and notes that it has parts.
"""

from collections.abc import Callable, Iterable, Iterator

from tfbuild.index.files import IndexFiles
from tfbuild.model.index import STEP, Decision, IndexedMember, Member
from tfbuild.model.names import without_part_numbers

_WHOLE, _COPIES_PARTS = "is no part", "copies parts"


def decision_for(example: Member) -> list[Decision]:
    """Takes a source's example, in a dataset with steps."""
    is_like_a_part = without_part_numbers(example.key) != example.key
    return [Decision(example.source, _WHOLE, example.key, "")] if is_like_a_part else []


def _sources_with_parts(files: IndexFiles) -> set[str]:
    if files.index and any(row.topic.startswith(f"{STEP} ") for row in files.decisions()):
        return set(files.index.sources)
    return {row.source for row in files.decisions() if row.topic == _COPIES_PARTS}


def topics_for_a_copy(files: IndexFiles) -> Iterator[tuple[str, str]]:
    """Yields the topic and the subject of each decision that a source needs if it copies this dataset."""
    if _sources_with_parts(files):
        yield _COPIES_PARTS, ""
        yield from ((_WHOLE, row.subject) for row in files.decisions() if row.topic == _WHOLE)


def whole_keys(files: IndexFiles) -> Callable[[Member], str]:
    """Returns the function that gives the key which a member has in its source."""
    sources = _sources_with_parts(files)
    listed = {(row.source, row.subject) for row in files.decisions() if row.topic == _WHOLE}

    def whole_key(member: Member) -> str:
        key, shortest = member.key, without_part_numbers(member.key) if member.source in sources else member.key
        while key != shortest and (member.source, key) not in listed:
            key = key.rpartition("#")[0]
        return key

    return whole_key


def first_parts(files: IndexFiles, members: Iterable[IndexedMember]) -> list[IndexedMember]:
    """Returns one member for each example of a source. Its parts have its hash, but are no copies of each other."""
    whole, firsts = whole_keys(files), dict[tuple[str, str, str], IndexedMember]()
    for each in members:
        first = firsts.setdefault(id := (each.member.source, whole(each.member), each.split), each)
        if each.member.key < first.member.key:
            firsts[id] = each
    return list(firsts.values())
