"""The signature of every image in a built dataset. They are cached by content, so each image is decoded once."""

import contextlib
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

from msgspec import Struct

from tfbuild.audit.images import DatasetImages, Stored
from tfbuild.executors.base import Call
from tfbuild.fs import state_files
from tfbuild.hashing import digest
from tfbuild.model.index import IndexedMember
from tfbuild.similarity.signature import VERSION, signature_of

_BATCH_BYTES = 2 << 20
_BATCH_IMAGES = 256


class Picture(Struct, array_like=True, frozen=True, gc=False):
    signature: bytes
    hash: str  # of the image file. Only for a record from another program is this not its member's hash


class _Cached(Struct):
    version: int = VERSION
    spec_hash: str = ""  # of the settings that `converted` were converted by
    originals: dict[str, Picture] = {}  # by the member's hash
    converted: dict[str, Picture] = {}  # read from shards that do not hold the source's bytes


def pictures_of(images: DatasetImages) -> dict[str, Picture]:
    """Returns the picture for the hash of each member. Raises NoImages."""
    path = images.dataset.paths.state / "audit" / "signatures"
    old, new = _load(path, images.index.spec_hash), _Cached(spec_hash=images.index.spec_hash)
    due: dict[str, IndexedMember] = {}
    for example in images.examples:
        hash = example.member.hash
        if hash in old.originals:
            new.originals[hash] = old.originals[hash]
        elif images.has_source_image(example):
            due[hash] = example
        elif hash in old.converted:
            new.converted[hash] = old.converted[hash]
        else:
            due.setdefault(hash, example)
    try:
        _add(images, list(due.values()), new)
    finally:  # an interrupted audit need not start over
        if new != old:
            with contextlib.suppress(OSError):  # as in a read-only checkout
                state_files.save(path, new)
    return new.converted | new.originals


def _load(path: Path, spec_hash: str) -> _Cached:
    cached = state_files.load(path, _Cached)
    if cached is None or cached.version != VERSION:
        return _Cached()
    return cached if cached.spec_hash == spec_hash else _Cached(originals=cached.originals)


def _add(images: DatasetImages, examples: list[IndexedMember], cached: _Cached) -> None:
    are_foreign = images.index.spec.layout == "records"
    jobs = (Call(partial(_pictures, batch)) for batch in _batches(images.read(examples)))
    title = f"{images.dataset.name}: comparing"
    with contextlib.closing(images.listener.progress(title, len(examples), "images")) as progress:
        for pictures in images.executor.map(jobs):
            for hash, picture in pictures.items():
                if are_foreign or picture.hash == hash:
                    cached.originals[hash] = picture
                else:
                    cached.converted[hash] = Picture(picture.signature, hash)
            progress.advance(len(pictures))


def _pictures(batch: list[Stored]) -> dict[str, Picture]:
    pictures = {}
    for stored in batch:
        hash = stored.example.member.hash
        pictures[hash] = Picture(signature_of(stored.image), digest(stored.image) if stored.image else hash)
    return pictures


def _batches(items: Iterable[Stored]) -> Iterator[list[Stored]]:
    batch, size = [], 0
    for stored in items:
        batch.append(stored)
        size += len(stored.image)
        if size >= _BATCH_BYTES or len(batch) == _BATCH_IMAGES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
