"""Cuts a long sequence into runs, so that an insertion or an edit changes one run and leaves the others alike."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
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
