"""Gives signatures to the pictures that are in no checked file: those in copied records, and those that steps return.

Only what the index lacks is read, and the store keeps the latest results, for the pictures that a build leaves out.
"""

import contextlib
import os
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from msgspec import msgpack

from tfbuild.containers import CONTAINERS, container_of
from tfbuild.containers.base import Features
from tfbuild.containers.tfrecord import TFRECORD, record_views
from tfbuild.executors.base import batches
from tfbuild.fs import disk
from tfbuild.fs.file_system import LOCAL_DISK, FileSystem
from tfbuild.hashing import digest, digest_file
from tfbuild.kinds.base import Values
from tfbuild.kinds.encoder import ExampleContent, RecordContent, unpack_content
from tfbuild.kinds.files import picture_role
from tfbuild.kinds.layouts import Layout
from tfbuild.model.batches import slices
from tfbuild.model.examples import RawRecord, ShardRecord
from tfbuild.model.names import SNIFF_BYTES, sniff
from tfbuild.model.plan import Found
from tfbuild.model.settings import ImageSettings
from tfbuild.scan.check import REVISION, CheckJob, Extras
from tfbuild.scan.index_table import as_column, as_sequence, finder, image_hash, is_among
from tfbuild.scan.inputs import Inputs
from tfbuild.scan.scanner import Scan
from tfbuild.similarity import NO_PICTURE
from tfbuild.store import pack

T = TypeVar("T")
_TOPIC = "picture"
_BATCH_BYTES = 2 << 20
_BATCH_IMAGES = 256


def further_signatures(scan: Scan, inputs: Inputs) -> dict[str, bytes]:
    """Returns the signatures that a plan is to use in place of those that its inputs and the index have.

    They are by hash if a hash always stands for one picture, and otherwise by `Member.content`.
    """
    dataset, layout = scan.dataset, scan.dataset.layout
    # The hash of a sound does not, nor that of what a step makes the picture from.
    is_fixed = layout.main == picture_role(layout) or not (layout.main or dataset.config.step)
    if is_fixed and not (dataset.copying_sources or scan.summary.extras.sha256):
        return {}
    signatures, unsigned = dict[str, bytes](), dict[str, str]()

    def due() -> Iterator[tuple[str, Found]]:
        for found, is_signed in _changed(scan, inputs):
            member = found.member
            name = member.hash if is_fixed else member.content
            if (is_fixed and is_signed) or name in signatures or name in unsigned:
                continue
            if not member.signature:
                unsigned[name] = "" if is_signed else member.hash
                yield name, found
            elif not is_fixed:
                signatures[name] = member.signature

    signatures |= _from_contents(scan, due())
    has_whole_pictures = not (is_fixed and dataset.config.step)  # the shards may hold tiles of them
    lacking = {hash for name, hash in unsigned.items() if hash and name not in signatures and has_whole_pictures}
    return signatures | signatures_in_shards(scan, lacking)


def _changed(scan: Scan, inputs: Inputs) -> Iterator[tuple[Found, bool]]:
    """Yields the inputs that are no signed row of the index, each with whether that has a signature for its hash."""
    is_signed = scan.indexed.column("unsigned") == 0
    rows, images = (scan.indexed.column(name)[is_signed] for name in ("row", "image"))
    removed = scan.index.removed() if scan.index.index else []
    find = finder(np.concatenate([images, as_column(image_hash(each.hash) for each in removed if each.signature)]))
    for positions in slices(as_sequence(np.flatnonzero((inputs.rows != 0) & ~is_among(inputs.rows, rows)))):
        found = inputs.found(positions)
        yield from zip(found, find(as_column(image_hash(each.member.hash) for each in found)) >= 0, strict=True)


def _from_contents(scan: Scan, due: Iterable[tuple[str, Found]]) -> dict[str, bytes]:
    """Leaves out the pictures that are not on this machine."""
    stored = scan.store.load(_TOPIC, str(REVISION), dict[str, bytes]) or {}
    signatures, records, made = {}, [], []
    for name, found in due:
        if signature := stored.get(name):
            signatures[name] = signature
        elif isinstance(content := unpack_content(found.read_content()), RecordContent):
            records.append((name, content.record))
        elif scan.dataset.config.step and scan.dataset.layout.main != picture_role(scan.dataset.layout):
            made.append((name, content))
    if records or made:
        values = chain(read_records(records, scan.dataset.file_system), _results_of_steps(made))
        signatures |= _signed(scan, values, len(records) + len(made))
        scan.store.put(_TOPIC, str(REVISION), pack(signatures))
    return signatures


def _results_of_steps(contents: list[tuple[str, ExampleContent]]) -> Iterator[tuple[str, Values]]:
    for hash, content in contents:
        ready = content.ready or []
        bodies = [disk.read_if_there(Path(os.fsdecode(each.path))) or b"" for each in ready]
        if list(map(digest, bodies)) == [each.hash for each in ready]:
            yield hash, {key: values for body in bodies for key, values in msgpack.decode(body).items()}


def signatures_in_shards(scan: Scan, hashes: set[str]) -> dict[str, bytes]:
    """Returns the signatures of those of the index's images that a shard on this machine holds."""
    if not (hashes and (index := scan.index.index)):
        return {}
    records, container = dict[str, ShardRecord](), container_of(index).name
    for each in scan.indexed.sharing(as_column(map(image_hash, hashes)), as_column(())):
        shard, hash = index.shard(each.slot), each.member.hash
        path = str(scan.dataset.paths.output / shard.name)
        records.setdefault(hash, ShardRecord(path, each.position, 0, hash, shard.xxh3, "", container))
    return _signed(scan, read_records(records.items(), LOCAL_DISK), len(records)) if records else {}


def _signed(scan: Scan, records: Iterable[tuple[str, Values]], count: int) -> dict[str, bytes]:
    """The pictures go through the same check as image files do."""
    signatures, sent = dict[str, bytes](), deque[tuple[str, ...]]()

    def pictures() -> Iterator[tuple[str, bytes]]:
        for hash, values in records:
            signatures[hash] = NO_PICTURE
            if image := image_in(values, scan.dataset.layout):
                yield hash, image

    def jobs() -> Iterator[CheckJob]:
        for batch in image_batches(pictures()):
            hashes, images = zip(*batch, strict=True)
            sent.append(hashes)
            sizes = list(map(len, images))
            yield CheckJob(
                system=LOCAL_DISK,
                root="",
                files=list(images),
                sizes=sizes,
                passed=[""] * len(images),
                settings=ImageSettings(),
                extras=Extras(signature=True),
                light=next(batches(sizes)).light,
            )

    with contextlib.closing(scan.listener.progress(f"{scan.dataset.name}: comparing", count, "images")) as progress:
        for checks in scan.executor.map(jobs()):
            signatures.update(zip(sent.popleft(), (each.signature or NO_PICTURE for each in checks), strict=True))
            progress.advance(len(checks))
    return signatures


# Reading pictures from records, which the audit does too.


def read_records(
    records: Iterable[tuple[T, RawRecord | ShardRecord]], system: FileSystem
) -> Iterator[tuple[T, Values]]:
    """Yields the values of each record with what came with it, unless its file is gone or has changed."""
    in_shards, in_files = defaultdict[tuple[str, str, str], dict[int, T]](dict), defaultdict[str, dict[int, Any]](dict)
    for item, record in records:
        if isinstance(record, ShardRecord):
            in_shards[record.container, record.path, record.shard_hash][record.position] = item
        else:
            in_files[record.path][record.offset] = item, record.hash
    for (name, path, hash), wanted in in_shards.items():
        with contextlib.suppress(FileNotFoundError):
            yield from values_at(name, path, wanted) if digest_file(path) == hash else ()
    for path, hashes in in_files.items():
        local = str(system.local_file(Path(path)))
        # A source may be salvaged, so damage is passed over.
        for offset, payload in record_views(local, TFRECORD.compression_of(local), lambda damage: None):
            if offset in hashes and digest(payload) == hashes[offset][1]:
                yield hashes[offset][0], _values(TFRECORD.decode(payload))


def values_at(container_name: str, path: str, wanted: Mapping[int, T]) -> Iterator[tuple[T, Values]]:
    container = CONTAINERS[container_name]
    for position, payload in container.read_at(path, container.compression_of(path), wanted.keys()):
        yield wanted[position], _values(container.decode(payload))


def _values(features: Features | None) -> Values:
    return {key: values for key, (_, values) in (features or {}).items()}


def image_in(values: Values, layout: Layout) -> bytes:
    """Returns the file of a record's picture, or a blank. Another program's records may have it under any key."""
    if layout.features:
        keys = [layout.keys_of(role)["@encoded"]] if (role := picture_role(layout)) else []
    else:
        keys = sorted(values, key=lambda key: (key != "image/encoded", "image" not in key, len(key), key))
    return next((values[key][0] for key in keys if _is_image(values.get(key, []))), b"")


def _is_image(values: list[Any]) -> bool:
    return bool(values) and isinstance(values[0], bytes) and sniff(values[0][:SNIFF_BYTES]) not in (None, "ppm")


def image_batches(items: Iterable[tuple[T, bytes]]) -> Iterator[list[tuple[T, bytes]]]:
    batch, size = [], 0
    for item in items:
        batch.append(item)
        size += len(item[1])
        if size >= _BATCH_BYTES or len(batch) == _BATCH_IMAGES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
