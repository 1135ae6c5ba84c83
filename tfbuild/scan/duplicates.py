"""Keeps one input for each key of a part."""

import os
from array import array
from collections.abc import Iterable

from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from tfbuild.model.examples import Example, Input, Rejected
from tfbuild.model.problems import Problem, Reason
from tfbuild.sources.base import Source


def key_hashes(keys: Iterable[str]) -> "array[int]":
    return array("Q", map(xxh3_64_intdigest, map(str.encode, keys)))


def chunks_with_duplicates(hashes: list[bytes]) -> list[int]:
    """Takes the `key_hashes` of each chunk. Returns the positions of those with a hash that comes twice."""
    if len(hashes) < 2:  # most class folders, for which numpy is not worth its import
        return [at for at, each in enumerate(hashes) if len(set(array("Q", each))) < len(array("Q", each))]
    import numpy

    every = numpy.sort(numpy.frombuffer(b"".join(hashes), "Q"))
    repeated = every[1:][every[1:] == every[:-1]]
    if not len(repeated):
        return []
    return [at for at, each in enumerate(hashes) if numpy.isin(numpy.frombuffer(each, "Q"), repeated).any()]


def settle_duplicates(chunks: list[list[Input]], source: Source) -> int:
    """Leaves each key only in its first place. Returns how many inputs merely repeated an earlier one."""
    kept: dict[str, Input] = {}
    repeats, firsts = 0, []
    for inputs in chunks:
        firsts.append(keys := list[str]())
        for each in inputs:
            if each.key not in kept:
                keys.append(each.key)
            elif not source.last_duplicate_wins:
                chosen = _of_duplicates(kept[each.key], each, source)
                repeats += chosen is None
                each = chosen or kept[each.key]
            kept[each.key] = each
    for inputs, keys in zip(chunks, firsts, strict=True):
        inputs[:] = map(kept.__getitem__, keys)
    return repeats


def _of_duplicates(first: Input, second: Input, source: Source) -> Input | None:
    """What to keep for a key that came twice, or None if the second merely repeats the first."""
    (one, first_place), (other, second_place) = _apart_from_where(first), _apart_from_where(second)
    if one == other:
        return None
    if isinstance(first, Rejected):
        return first
    setting = 'set on_duplicate = "last"' if "on_duplicate" in source.__struct_fields__ else ""
    problem = Problem("comes twice, with different files or annotations. Remove one", Reason.DUPLICATE_KEY, setting)
    where = f"{first_place} and {os.path.basename(second_place)}" if first_place else ""
    return Rejected(Example(first.key, where=where), problem)


def _apart_from_where(each: Input) -> tuple[object, str]:
    if isinstance(each, Rejected):
        return each.problem, each.example.where
    return (replace(each, where=""), each.where) if isinstance(each, Example) else (each, "")
