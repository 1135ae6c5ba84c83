"""Reads the images of a built dataset's examples, and works out their signatures.

An image comes from its source where that is unchanged, or else from its shard. The sources come first because a shard
may hold a converted image, and a build compares the files themselves.
"""

import contextlib
import os
import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from tfbuild.containers import container_of
from tfbuild.dataset import Dataset
from tfbuild.errors import TfbuildError, explained
from tfbuild.executors.base import Call, Executor
from tfbuild.fs.file_system import join_path, read_file
from tfbuild.hashing import digest
from tfbuild.kinds.base import Values
from tfbuild.kinds.encoder import ExampleContent, unpack_content, unpack_copied
from tfbuild.kinds.files import KINDS, has_companion_picture, has_pictures
from tfbuild.kinds.geometry import PointMap
from tfbuild.kinds.image_check import preview_of
from tfbuild.kinds.layouts import Role, images_of, layout_of
from tfbuild.listener import Listener
from tfbuild.model.index import IndexedMember, Member, Slot
from tfbuild.model.plan import Found
from tfbuild.model.problems import BadExample
from tfbuild.scan.check import REVISION
from tfbuild.scan.object_notes import recall_checks
from tfbuild.scan.pictures import image_batches, image_in, read_records, values_at
from tfbuild.scan.scanner import Scan, check_files, despite_damage, read_sources
from tfbuild.similarity import NO_PICTURE, SIZE
from tfbuild.similarity.likeness import details_from
from tfbuild.similarity.signature import signature_from
from tfbuild.store import Store, pack
from tfbuild.text import counted, shown, some

_TOPIC = "signature"


class Stored(NamedTuple):
    """An example as it was read."""

    example: IndexedMember
    image: bytes  # blank for a copied record that holds no image file
    values: Values  # of its record's features
    to_image: PointMap | None = None  # moves a point of the record's image into this one, if that was turned


class NoImages(TfbuildError):
    """Neither the sources nor the shards hold some examples."""


class DatasetImages:
    """A built dataset's index, and the images that it lists. Nothing is written."""

    def __init__(self, dataset: Dataset, executor: Executor, listener: Listener, *, only_shards: bool = False) -> None:
        """With `only_shards`, the sources are never looked at."""
        self.dataset, self.executor, self.listener, self._only_shards = dataset, executor, listener, only_shards
        self._output = dataset.output()
        self._output.open()
        self.files = self._output.files
        self.index = self.files.require()
        self._settings = images_of(self.index.spec)

    @cached_property
    def examples(self) -> list[IndexedMember]:
        return list(self.files.indexed())

    def key(self, example: IndexedMember) -> str:
        return self.index.describe(*example.member.id)

    def unbuilt(self) -> list[str]:
        """The keys of the sources' examples that are new or have changed since the index was built."""
        if self._scan is None or self._scan.is_published:
            return []
        built = {each.member.id: each.member for each in self.examples}
        skipped = {(each.source, each.key) for each in self.files.skipped()}
        members = (found.member for found in self._scan.inputs if found.member.id not in skipped)
        if self.dataset.config.sample:  # it leaves the others out on purpose
            members = (each for each in members if each.id in built)
        return [self.index.describe(*each.id) for each in members if not _is_same(each, built.get(each.id))]

    def has_source_image(self, example: IndexedMember) -> bool:
        found = self._found(example, with_annotation=False)
        return found is not None and self._main is not None and not unpack_copied(found.read_content())

    @cached_property
    def _main(self) -> Role | None:
        """The role of the file that stands for an example, unless that is a picture which only its record gives."""
        layout = self.dataset.layout
        return None if has_companion_picture(layout) else layout.main

    def read(self, examples: Iterable[IndexedMember], *, with_annotation: bool = False) -> Iterator[Stored]:
        """Yields the examples in any order. Their values are the index's only `with_annotation`. Raises NoImages."""
        left: dict[int, IndexedMember] = {}
        for example in examples:
            if stored := self._from_file(example, with_annotation):
                yield stored
            else:
                left[id(example)] = example
        for read in (self._from_shards, self._from_copied_files):
            for stored in read(list(left.values()), with_annotation):
                del left[id(stored.example)]
                yield stored
        if left:
            keys = sorted(map(self.key, left.values()))
            raise NoImages(
                f"{shown(self.dataset.folder)}: neither the sources nor the shards hold {counted(len(keys), 'image')} "
                f"that the index lists: {some(keys)}. Restore the sources, or run `doit` or `doit pull`."
            )

    @cached_property
    def _scan(self) -> Scan | None:
        """None if the sources cannot be read, as on a machine that has only the shards."""

        def scanned() -> Scan:
            scan = read_sources(self.dataset, self.files, store, self.executor, self.listener)
            recall_checks(scan)
            check_files(scan, self.executor, self.listener)
            scan.inputs.load(scan.inputs.good())
            return scan

        store = Store(self.dataset.paths.store)
        weakref.finalize(self, store.close)
        with contextlib.suppress(TfbuildError), explained():
            return None if self._only_shards else despite_damage(store, scanned)
        return None

    def _found(self, example: IndexedMember, with_annotation: bool) -> Found | None:
        member = example.member
        found = self._scan.inputs.get([member.id])[0] if self._scan else None
        if found is None or found.member.hash != member.hash:
            return None
        return found if not with_annotation or _is_same(found.member, member) else None

    def _from_file(self, example: IndexedMember, with_annotation: bool) -> Stored | None:
        found = self._found(example, with_annotation)
        if found is None or not (main := self._main):
            return None
        if not isinstance(content := unpack_content(found.read_content()), ExampleContent):
            return None
        try:
            path = join_path(found.root, content.path)
            data = content.encoded or read_file(self.dataset.file_system, path, example.member.size)
        except BadExample:
            return None
        if digest(data) != example.member.hash:
            return None
        frame = KINDS[main.kind].frame(content.facts, self._settings)
        to_image = replace(frame, turns=False).point_map(is_upright=True) if frame and frame.turns else None
        return Stored(example, data, content.values or {}, to_image)

    def _from_shards(self, examples: list[IndexedMember], with_annotation: bool) -> Iterator[Stored]:
        by_slot: dict[Slot, dict[int, IndexedMember]] = defaultdict(dict)
        for example in examples:
            by_slot[example.slot][example.position] = example
        for slot, wanted in by_slot.items():
            shard = self.index.shard(slot)
            if self._output.ledger.hash_of(path := self.dataset.paths.output / shard.name) == shard.xxh3:
                yield from self._stored(values_at(container_of(self.index).name, str(path), wanted))

    def _from_copied_files(self, examples: list[IndexedMember], with_annotation: bool) -> Iterator[Stored]:
        """Reads the record files that a `dataset` or `records` source copies from."""
        found = ((each, self._found(each, with_annotation)) for each in examples)
        contents = ((example, each and unpack_copied(each.read_content())) for example, each in found)
        records = ((example, content.record) for example, content in contents if content)
        return self._stored(read_records(records, self.dataset.file_system))

    def _stored(self, records: Iterable[tuple[IndexedMember, Values]]) -> Iterator[Stored]:
        layout = layout_of(self.index.spec)
        return (Stored(example, image_in(values, layout), values) for example, values in records)


def _is_same(member: Member, other: Member | None) -> bool:
    if other is None:
        return False
    return (member.hash, member.annotation, member.classes) == (other.hash, other.annotation, other.classes)


# The signature of every image in a built dataset. They are cached by content, so each image is decoded once.


class Picture(Struct, array_like=True, frozen=True, gc=False):
    signature: bytes
    details: bytes
    hash: str  # of the image file. Only for a record from another program is this not its member's hash


def pictures_of(images: DatasetImages) -> dict[str, Picture]:
    """Returns the picture for the hash of each member. Raises NoImages."""
    if not has_pictures(layout_of(images.index.spec)):
        return {each.member.hash: Picture(NO_PICTURE, b"", each.member.hash) for each in images.examples}
    paths, pictures, due = images.dataset.paths, {}, dict[str, IndexedMember]()
    # The audit takes no lock, so that it can run beside a build. SQLite's own locks are enough for these entries.
    with contextlib.closing(Store(paths.store, writable=os.access(paths.state, os.W_OK))) as store:
        for example in images.examples:
            original, converted = _keys(images, hash := example.member.hash)
            if hash in pictures:
                continue
            if picture := store.load(_TOPIC, original, Picture):
                pictures[hash] = picture
            elif images.has_source_image(example):
                due[hash] = example
            elif picture := store.load(_TOPIC, converted, Picture):
                pictures[hash] = picture
            else:
                due.setdefault(hash, example)
        pictures |= _make_pictures(images, list(due.values()), store)
        store.keep_only(_TOPIC, {key for hash in pictures for key in _keys(images, hash)})
    # A shard may hold a converted image, and the audit has to find the pairs that a build does.
    for member in (each.member for each in images.examples if len(each.member.signature) == SIZE):
        pictures[member.hash] = replace(pictures[member.hash], signature=member.signature)
    return pictures


def _keys(images: DatasetImages, hash: str) -> tuple[str, str]:
    """Returns the key of an image's picture, and that of one which is read from a shard that holds other bytes."""
    return f"{REVISION} {hash}", f"{REVISION} {hash} {images.index.spec_hash}"


def _make_pictures(images: DatasetImages, examples: list[IndexedMember], store: Store) -> dict[str, Picture]:
    are_foreign, made = not images.index.features, {}
    read = ((each.example.member.hash, each.image) for each in images.read(examples))
    jobs = (Call(partial(_pictures, batch)) for batch in image_batches(read))
    title = f"{images.dataset.name}: comparing"
    with contextlib.closing(images.listener.progress(title, len(examples), "images")) as progress:
        for pictures in images.executor.map(jobs):
            entries = []
            for hash, picture in pictures.items():
                is_converted = not are_foreign and picture.hash != hash
                made[hash] = replace(picture, hash=hash) if is_converted else picture
                entries.append((_keys(images, hash)[is_converted], pack(made[hash])))
            store.put_all(_TOPIC, entries)
            progress.advance(len(pictures))
    return made


def _pictures(batch: list[tuple[str, bytes]]) -> dict[str, Picture]:
    pictures = {}
    for hash, image in batch:
        preview = preview_of(image)
        pictures[hash] = Picture(signature_from(preview), details_from(preview), digest(image) if image else hash)
    return pictures
