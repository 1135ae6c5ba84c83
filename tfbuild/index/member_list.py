"""A shard's member list as bytes, of which only the rows that are asked for are parsed."""

import io
from array import array
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any

import msgspec

from tfbuild.index.format1 import decode_list, encode_list
from tfbuild.model.columns import slices
from tfbuild.model.index import GroupOf, Member

MOST_WORDS = 8  # searching the bytes for more words than this takes longer than parsing them
_HEADER = encode_list([], Member)


class _RowStart(msgspec.Struct, array_like=True, gc=False):
    source: str
    key: str
    size: int
    hash: str


_members = msgspec.json.Decoder(Member)
_row_starts = msgspec.json.Decoder(_RowStart)


class MemberList:
    def __init__(self, data: bytes, damaged: Callable[[str], Exception]) -> None:
        """`damaged` makes the error for a row that cannot be parsed, from the cause."""
        self._damaged = damaged
        try:  # another release may have other columns
            self._data = data if data.startswith(_HEADER) else encode_list(decode_list(data, Member), Member)
        except (ValueError, RecursionError) as error:
            raise damaged(str(error)) from None

    @cached_property
    def _offsets(self) -> "array[int]":
        return array("q", accumulate(map(len, io.BytesIO(self._data))))

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def members(self, positions: Sequence[int]) -> list[Member]:
        return self._parse(_members, positions)

    def matching(self, words: Collection[str], group_of: GroupOf | None) -> Iterator[int]:
        """The positions of the members whose key, hash or group is one of the words."""
        candidates = range(len(self)) if len(words) > MOST_WORDS else self._containing(words)
        for positions in slices(candidates):
            for position, row in zip(positions, self._parse(_row_starts, positions), strict=True):
                if row.key in words or row.hash in words or (group_of and group_of(row.key) in words):
                    yield position

    def may_have_source_id(self, id: int) -> bool:
        return b"],%d," % id in self._data  # it comes after the list of boxes

    def _containing(self, words: Collection[str]) -> list[int]:
        positions = set()
        for word in words:
            needle, start = msgspec.json.encode(word)[1:-1], len(_HEADER)
            while 0 <= (at := self._data.find(needle, start)) < len(self._data):
                positions.add(position := bisect_right(self._offsets, at) - 1)
                start = self._offsets[position + 1]
        return sorted(positions)

    def _lines(self, positions: Sequence[int]) -> bytes:
        data, offsets = self._data, self._offsets
        if isinstance(positions, range):
            return data[offsets[positions.start] : offsets[positions.stop]]
        return b"".join([data[offsets[position] : offsets[position + 1]] for position in positions])

    def _parse(self, decoder: "msgspec.json.Decoder[Any]", positions: Sequence[int]) -> list[Any]:
        try:
            rows = decoder.decode_lines(self._lines(positions))
        except (ValueError, RecursionError) as error:
            raise self._damaged(str(error)) from None
        if len(rows) != len(positions):
            raise self._damaged("it does not have one row on each line")
        return rows
