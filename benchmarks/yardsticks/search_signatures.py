"""Searches made-up signatures: `search_signatures.py COUNT unrelated|alike`. One in a hundred is a copy of another."""

import resource
import sys
import time

import numpy as np

from tfbuild.similarity.search import similar_pairs
from tfbuild.similarity.signature import SIDE

BATCH = 10_000
COPIES = 100  # at the end of each batch, of its first signatures


def batch(generator: np.random.Generator, background: np.ndarray | None) -> list[bytes]:
    """The weighted coefficients of photos have about Laplace's distribution."""
    values = generator.laplace(size=(BATCH, SIDE * SIDE))
    if background is not None:
        values = background + 0.25 * values
    values[-COPIES:] = values[:COPIES] + 0.02 * generator.laplace(size=(COPIES, SIDE * SIDE))
    roots = np.sign(values) * 127 * np.sqrt(np.abs(values) / np.abs(values).max(axis=1, keepdims=True))
    return [row.tobytes() + b"\0\0\xff\xff" for row in roots.astype(np.int8)]


def main(count: int, kind: str) -> None:
    generator = np.random.default_rng(0)
    background = generator.laplace(size=SIDE * SIDE) if kind == "alike" else None
    starts = range(0, count, BATCH)
    signatures = [signature for _ in starts for signature in batch(generator, background)]
    planted = {(start + at, start + BATCH - COPIES + at) for start in starts for at in range(COPIES)}
    started = time.process_time()
    links = set(similar_pairs(signatures))
    searched = time.process_time()
    added = similar_pairs(signatures, [BATCH - 1])
    assert added == sorted(link for link in links if BATCH - 1 in link)
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    print(searched - started, time.process_time() - searched, megabytes, len(links & planted) / len(planted))
    print(len(links - planted))


main(int(sys.argv[1]), sys.argv[2])
