"""XXH3, which names content and decides every order: random generators may change between versions."""

import os
from typing import BinaryIO

import msgspec
import xxhash

digest = xxhash.xxh3_128_hexdigest
_pack = msgspec.msgpack.Encoder(order="sorted", enc_hook=str).encode


def digest_of(*values: object) -> str:
    """The hash of plain data, whatever the order of its dictionaries."""
    return digest(_pack(values))


def digest_file(path: str | os.PathLike[str]) -> str:
    with open(path, "rb", buffering=0) as file:
        return digest_stream(file)


def digest_stream(file: BinaryIO) -> str:
    hasher = xxhash.xxh3_128()
    while block := file.read(1 << 20):
        hasher.update(block)
    return hasher.hexdigest()


def rank(seed: int, key: str) -> int:
    """Returns the value that a key is sorted by in the shuffled order."""
    return xxhash.xxh3_64_intdigest(key.encode(), seed)
