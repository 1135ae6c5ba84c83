"""Cuts a long sequence into runs, so that an insertion or an edit changes one run and leaves the others alike."""

import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any, TypeVar

ITEMS_PER_RUN = 2048  # on average

T = TypeVar("T")

text_bytes: Callable[[str], bytes] = partial(str.encode, errors="surrogatepass")


def runs(items: Iterable[T], content: Callable[[T], Any]) -> Iterator[list[T]]:
    """An item's `content`, which is bytes or a view of them, decides whether a run ends with it."""
    items, half = iter(items), ITEMS_PER_RUN // 2 + 1
    while run := list(islice(items, half - 1)):
        for item in islice(items, 3 * half):
            run.append(item)
            if zlib.crc32(content(item)) % half == 0:
                break
        yield run
