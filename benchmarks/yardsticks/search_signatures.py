"""Searches made-up signatures: `search_signatures.py COUNT unrelated|alike`. One in a hundred is a copy of another."""

import resource
import sys
import time

import numpy as np

from tfbuild.similarity import SIZE
from tfbuild.similarity.search import find_links
from tfbuild.similarity.signature import CELLS

BATCH = 10_000
COPIES = 100  # at the end of each batch, of its first signatures
LEVELS_FROM = np.array([0.41, 1.09, 2.27])  # of a coefficient's size, where their mean is 1


def batch(generator: np.random.Generator, background: np.ndarray | None) -> np.ndarray:
    """The weighted coefficients of photos have about Laplace's distribution."""
    values = generator.laplace(size=(BATCH, len(CELLS)))
    if background is not None:
        values = background + 0.25 * values
    values[-COPIES:] = values[:COPIES] + 0.02 * generator.laplace(size=(COPIES, len(CELLS)))
    levels = LEVELS_FROM.searchsorted(np.abs(values) / np.abs(values).mean(axis=1, keepdims=True))
    return np.packbits(np.hstack([values > 0, levels >= 2, levels % 2 == 1]), axis=1)


def main(count: int, kind: str) -> None:
    generator, signatures = np.random.default_rng(0), np.empty((count, SIZE), np.uint8)
    background = generator.laplace(size=len(CELLS)) if kind == "alike" else None
    for start in range(0, count, BATCH):
        signatures[start : start + BATCH] = batch(generator, background)
    started = time.process_time()
    links = find_links(signatures)
    searched = time.process_time()
    groups = links.groups[links.pictures].reshape(-1, BATCH)
    del links
    find_links(signatures, np.array([BATCH - 1]))
    one_more = time.process_time() - searched
    found = groups[:, :COPIES] == groups[:, -COPIES:]
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    print(searched - started, one_more, megabytes, found.mean(), count - len(np.unique(groups)) - found.sum())


main(int(sys.argv[1]), sys.argv[2])
