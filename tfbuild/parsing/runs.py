"""Cuts a long sequence into runs, so that an insertion or an edit changes one run and leaves the others alike."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import groupby, islice
from typing import Any, TypeVar

from xxhash import xxh3_64_intdigest

ITEMS_PER_RUN = 1024  # on average

T = TypeVar("T")

text_bytes: Callable[[str], bytes] = partial(str.encode, errors="surrogatepass")


def runs(items: Iterable[T], content: Callable[[T], Any]) -> Iterator[list[T]]:
    """An item's `content`, which is bytes or a view of them, decides whether a run ends with it."""
    items, half = iter(items), ITEMS_PER_RUN // 2 + 1
    while run := list(islice(items, half - 1)):
        for item in islice(items, 3 * half):
            run.append(item)
            if xxh3_64_intdigest(content(item)) % half == 0:
                break
        yield run


def runs_within(
    average_bytes: int, items: Iterable[T], content: Callable[[T], Any], size: Callable[[T], int]
) -> Iterator[list[T]]:
    """Like `runs`, for items that may be large. Each also starts a new run with a chance that grows with its size."""
    started = 0

    def number(item: T) -> int:
        nonlocal started
        started += xxh3_64_intdigest(content(item)) % average_bytes < size(item)
        return started

    for _, group in groupby(items, number):
        yield from runs(group, content)
