"""Passes the scan's inputs through a dataset's steps. A step runs only for the examples that it has no result for."""

import threading
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from tfbuild.executors.base import Executor
from tfbuild.hashing import digest_of
from tfbuild.model.plan import Found
from tfbuild.scan.found_table import FoundTable, pack_rows
from tfbuild.scan.index_table import as_column, id_hash, row_hash
from tfbuild.scan.inputs import Inputs, as_sequence
from tfbuild.scan.runs import ScannedRun
from tfbuild.steps.base import Step
from tfbuild.store import Damaged, Store, pack

_TOPIC = "steps"


class _Parts(Struct, array_like=True):
    """What the steps made of a run."""

    ids: bytes  # as in `Rows`
    hashes: bytes
    results: list[str]  # the keys of those that it took


def apply_steps(
    steps: Sequence[Step], inputs: Inputs, runs: list[ScannedRun], store: Store, executor: Executor, folder: Path | None
) -> Inputs:
    """Returns the parts, in place of the inputs. Their table is in `folder`, and is filled as they are needed."""
    manifests = [digest_of(step.manifest()) for step in steps]

    def parts_of(scanned: ScannedRun) -> tuple[list[Found], _Parts]:
        good = np.flatnonzero(inputs.rows[scanned.start : scanned.start + scanned.run.count]) + scanned.start
        examples, used = inputs.found(as_sequence(good)), []
        for step, manifest in zip(steps, manifests, strict=True):
            keys = [digest_of(manifest, step.reads(each)) for each in examples]
            results = _results(step, dict(zip(keys, examples, strict=True)), store, executor)
            examples = [
                part for key, each in zip(keys, examples, strict=True) for part in step.parts(each, results[key])
            ]
            used += keys
        ids = as_column(id_hash(*each.member.id) for each in examples)
        hashes = as_column(row_hash(each.member, each.split) for each in examples)
        return examples, _Parts(ids.tobytes(), hashes.tobytes(), used)

    columns, keys = [], [digest_of(manifests, each.run.rows) for each in runs]
    for scanned, key in zip(runs, keys, strict=True):
        if (parts := store.load(_TOPIC, key, _Parts)) is None:
            _, parts = parts_of(scanned)
            store.put(_TOPIC, key, pack(parts))
        columns.append(parts)
    store.keep_only(_TOPIC, {*keys, *(key for each in columns for key in each.results)})

    starts = list(accumulate((len(each.ids) // 8 for each in columns), initial=0))
    table, loaded, lock = FoundTable(starts[-1], folder), set[int](), threading.Lock()

    def load(positions: Sequence[int]) -> None:
        with lock:
            for number in {bisect_right(starts, at) - 1 for at in positions if at < starts[-1]} - loaded:
                examples, parts = parts_of(runs[number])
                if parts != columns[number]:  # a result was lost, and came out differently this time
                    store.put(_TOPIC, keys[number], pack(parts))
                    raise Damaged
                table.add(pack_rows(list(enumerate(examples))), starts[number])
                loaded.add(number)

    ids = np.frombuffer(b"".join([each.ids for each in columns]), np.uint64)
    rows = np.frombuffer(b"".join([each.hashes for each in columns]), np.uint64)
    return replace(inputs, ids=ids, rows=rows, table=table, load=load)


def _results(step: Step, examples: dict[str, Found], store: Store, executor: Executor) -> dict[str, bytes]:
    """Each new result is stored as it comes, so a build that is stopped loses none."""
    stored = zip(examples, store.get_all(_TOPIC, list(examples)), strict=True)
    results = {key: result for key, result in stored if result is not None}
    if due := [key for key in examples if key not in results]:
        for key, result in zip(due, step.run([examples[key] for key in due], executor), strict=True):
            store.put(_TOPIC, key, result)
            results[key] = result
    return results
