"""A dict of bytes for a million small values that are much alike, in half the memory."""

import zlib
from collections.abc import Iterator

import msgspec

_BLOCK = 64
_LARGE = 1 << 18  # such a block holds images, which do not shrink
_pack = msgspec.msgpack.Encoder().encode
_unpack = msgspec.msgpack.Decoder(list[bytes]).decode


class PackedDict:
    """Values lie in compressed blocks, in the order that they came. A key that is set again keeps its place."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}
        self._blocks: list[bytes] = []
        self._filling: list[bytes] = []
        self._opened: tuple[int, list[bytes]] = -1, []

    def get(self, key: str) -> bytes | None:
        return None if (number := self._numbers.get(key)) is None else self._value(number)

    def set(self, key: str, value: bytes) -> None:
        self._numbers[key] = len(self._blocks) * _BLOCK + len(self._filling)
        self._filling.append(value)
        if len(self._filling) == _BLOCK:
            block, self._filling = _pack(self._filling), []
            self._blocks.append(zlib.compress(block, level=int(len(block) < _LARGE)))

    def drain(self) -> Iterator[bytes]:
        """The values, each block freed after its last one."""
        numbers, self._numbers = list(self._numbers.values()), {}
        last_of_block = {number // _BLOCK: number for number in numbers}
        for number in numbers:
            yield self._value(number)
            if (block := number // _BLOCK) < len(self._blocks) and last_of_block[block] == number:
                self._blocks[block] = b""

    def _value(self, number: int) -> bytes:
        block, position = divmod(number, _BLOCK)
        if block == len(self._blocks):
            return self._filling[position]
        if self._opened[0] != block:
            self._opened = block, _unpack(zlib.decompress(self._blocks[block]))
        return self._opened[1][position]
