"""Brings the cache up to date with the sources: reads only the parts, and checks only the images, that changed."""

import os
import time
from array import array
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from functools import cache
from itertools import islice
from pathlib import Path

import msgspec
from msgspec import Struct

from tfbuild.dataset import Dataset
from tfbuild.executors.threads import Executor, batches
from tfbuild.fs.dependencies import Dependency, still_holds
from tfbuild.fs.stamps import DISTRUSTED, MISSING, STAMP, file_stamps, if_settled
from tfbuild.hashing import digest, digest_of
from tfbuild.listener import Listener
from tfbuild.model.examples import Declared, Example
from tfbuild.model.index import ExampleId
from tfbuild.records.layouts import images_of
from tfbuild.scan.cache import Cache, Checked, Chunk, DamagedChunk, PartNote, Rows, decode_rows, encode_rows
from tfbuild.scan.check import CheckJob, check_images
from tfbuild.scan.installation import installation_hash
from tfbuild.scan.members import MemberBuilder
from tfbuild.scan.reading import read_part
from tfbuild.scan.stat_pool import StatPool
from tfbuild.sources.base import Part, Source
from tfbuild.text import suggestion

_CHUNK_ROWS = 4096
_CHECKPOINT_SECONDS = 20
_WIDTH = STAMP.size
_decode_check = msgspec.msgpack.Decoder(Checked).decode


class _Pending(Struct):
    """Rows whose images are yet to be checked."""

    source: Source
    note: PartNote
    position: int  # in the note's chunks
    rows: bytes  # with each image's last check
    statted_ns: int
    due: "array[int]"  # the rows whose files are new or touched
    differing: "array[int]"  # the rows whose examples are new or changed


class Scanner:
    def __init__(self, dataset: Dataset, cache: Cache, executor: Executor, listener: Listener) -> None:
        self._dataset, self._cache, self._executor, self._listener = dataset, cache, executor, listener
        self._images = images_of(dataset.spec, dataset.config.images.check)
        self._parts: list[tuple[Source, PartNote]] = []
        self._warnings: list[str] = []
        self._delta: list[tuple[Source, str, list[tuple[Example, Checked | None]]]] = []
        self._gone: set[ExampleId] = set()
        self.agreed = False  # the cache matched the index, so its differences are the index's
        self.touched = False  # a part was read again, or an image differs
        self.retexted = False  # one source gives a class another text, which changes the records of the others too

    def run(self, index_hash: str, trusted: Callable[[], Mapping[str, str]]) -> None:
        """`trusted` gives, by key, the hashes of images that the index knows to be good."""
        dataset, summary = self._dataset, self._cache.summary
        reading = digest_of(dataset.name, os.fsencode(dataset.folder), dataset.config, dataset.spec, dataset.vocabulary)
        checking = digest_of(installation_hash(), self._images)
        old = summary.parts if summary.checking == checking else {}
        same_settings = summary.reading == reading and summary.checking == checking
        self.agreed = same_settings and summary.agrees_with == index_hash != ""
        self._trusted = cache(trusted)

        probe = StatPool(
            self._cache, [(n.root, c) for n in old.values() for c in n.chunks if same_settings], self._executor.threads
        )
        parts = dict(self._find_parts())
        intact = {
            name
            for name, (_, part, _) in parts.items()
            if same_settings and name in old and old[name].root == os.fsencode(part.root)
            if (self.agreed or not old[name].consulted_index) and all(map(still_holds, old[name].dependencies))
        }
        changed = probe.changed()

        pending: deque[_Pending] = deque()
        notes = {}
        for name, (source, part, held_out) in parts.items():
            restatted = self._restat(source, old[name], changed) if name in intact else None
            notes[name], more = restatted or self._read(source, part, held_out, old.get(name))
            pending += more
        for name in old.keys() - parts.keys():
            self._forget(name.partition("\0")[0], self._last_time(old[name])[1])
        self._parts = [(parts[name][0], note) for name, note in notes.items()]

        summary.reading, summary.checking = reading, checking
        self._check(pending, notes, old)
        summary.parts = notes
        texts = digest_of([note.declared.texts for note in notes.values() if note.declared.texts])
        self.retexted, summary.texts = texts != summary.texts, texts
        if self.touched or not self.agreed:
            summary.agrees_with = ""

    def _find_parts(self) -> Iterator[tuple[str, tuple[Source, Part, Path | None]]]:
        self._warnings = []
        for source in self._dataset.sources:
            context = self._dataset.context(source)
            for part in list(source.parts(context)):
                name = f"{source.title}\0{part.name}\0{part.split}".encode(errors="backslashreplace").decode()
                yield name, (source, part, context.held_out)
            self._warnings += context.declared.warnings

    def _restat(
        self, source: Source, old: PartNote, changed: set[tuple[bytes, Chunk]]
    ) -> tuple[PartNote, list[_Pending]] | None:
        """For a part whose examples stand, though some of their files may not. None if it must be read after all."""
        note, pending = msgspec.structs.replace(old, chunks=list(old.chunks)), []
        for position, chunk in enumerate(note.chunks):
            if (note.root, chunk) in changed:
                try:
                    rows = self._cache.rows(chunk)
                except DamagedChunk:
                    return None
                pending.append(each := self._pending(source, note, position, rows, array("i")))
                # Another file may now be the one that an annotation's name fits.
                if any(rows.stamps.startswith(MISSING, at * _WIDTH) for at in each.due):
                    return None
                if any((Path(os.fsdecode(note.root)) / rows.examples[at].path).is_dir() for at in each.due):
                    return None  # a link now leads to a folder
        return note, pending

    def _read(
        self, source: Source, part: Part, held_out: Path | None, old: PartNote | None
    ) -> tuple[PartNote, list[_Pending]]:
        self.touched = True
        context = self._dataset.context(source)
        examples = read_part(source, part, context, held_out)
        batch = list(islice(examples, _CHUNK_ROWS))
        note = PartNote(os.fsencode(part.root), context.dependencies, context.declared, [], context.indexed.consulted)
        files, known = self._last_time(old) if old else ({}, {})
        pending: list[_Pending] = []
        while batch:
            last = (
                [files.get(_image_id(example), DISTRUSTED) for example in batch] if files else [DISTRUSTED] * len(batch)
            )
            checks = [_decode_check(each[_WIDTH:]) if len(each) > _WIDTH else None for each in last]
            rows = Rows(batch, b"".join([each[:_WIDTH] for each in last]), checks)
            differing = (at for at, each in enumerate(batch) if known.pop(each.key, 0) != hash(encode_rows(each)))
            note.chunks.append(Chunk("", 0, 0, ""))
            pending.append(
                self._pending(source, note, len(pending), rows, array("i", differing if self.agreed else ()))
            )
            batch = list(islice(examples, _CHUNK_ROWS))
        self._forget(source.title, known)
        return note, pending

    def _last_time(self, note: PartNote) -> tuple[dict[str, bytes], dict[str, int]]:
        """Each image's signature and check, packed; and by key, a hash of each example."""
        files, examples = {}, {}
        for chunk in note.chunks:
            try:
                rows = self._cache.rows(chunk)
            except DamagedChunk:
                self.agreed = False
                continue
            for at, (example, checked) in enumerate(zip(rows.examples, rows.checks, strict=True)):
                if checked:
                    files[_image_id(example)] = rows.stamps[at * _WIDTH : (at + 1) * _WIDTH] + encode_rows(checked)
                if self.agreed:
                    examples[example.key] = hash(encode_rows(example))
        return files, examples

    def _forget(self, source: str, keys: Mapping[str, int]) -> None:
        self.touched = True
        self._gone.update((source, key) for key in keys)

    def _pending(self, source: Source, note: PartNote, position: int, rows: Rows, differing: "array[int]") -> _Pending:
        before, now = rows.stamps, time.time_ns()
        rows.stamps = after = file_stamps(note.root, rows.paths())
        due = (
            at
            for at, example in enumerate(rows.examples)
            if (example.path or example.encoded is not None) and not example.problem
            if rows.checks[at] is None
            or before[at * _WIDTH : (at + 1) * _WIDTH] != after[at * _WIDTH : (at + 1) * _WIDTH]
        )
        return _Pending(source, note, position, encode_rows(rows), now, array("i", due), differing)

    def _check(self, pending: deque[_Pending], notes: dict[str, PartNote], old: dict[str, PartNote]) -> None:
        total = sum(len(each.due) for each in pending)
        opened: deque[tuple[_Pending, Rows, list[Checked]]] = deque()

        def jobs() -> Iterator[tuple[CheckJob, bool]]:
            while pending:
                each = pending.popleft()
                opened.append((each, rows := decode_rows(each.rows), []))
                yield from self._jobs(each, rows)

        def settle_finished() -> None:
            while opened and len(opened[0][2]) == len(opened[0][0].due):
                self._settle(*opened.popleft())

        saved = time.monotonic()
        with closing(self._listener.progress(f"{self._dataset.name}: checking", total, "images")) as progress:
            for checks in self._executor.map(check_images, jobs()):
                settle_finished()
                opened[0][2].extend(checks)
                progress.advance(len(checks))
                if time.monotonic() - saved > _CHECKPOINT_SECONDS:
                    self._checkpoint(notes, old)
                    saved = time.monotonic()
            settle_finished()

    def _jobs(self, pending: _Pending, rows: Rows) -> Iterator[tuple[CheckJob, bool]]:
        examples = [rows.examples[at] for at in pending.due]
        images = [example.path if example.encoded is None else example.encoded for example in examples]
        sizes = [
            len(image) if isinstance(image, bytes) else STAMP.unpack_from(rows.stamps, at * _WIDTH)[0]
            for at, image in zip(pending.due, images, strict=True)
        ]
        indexed = self._trusted() if examples and not self.agreed else {}
        trusted = [
            last.hash if (last := rows.checks[at]) and last.picture else indexed.get(example.key, "")
            for at, example in zip(pending.due, examples, strict=True)
        ]
        for run, light in batches(sizes):
            yield CheckJob(os.fsdecode(pending.note.root), images[run], sizes[run], trusted[run], self._images), light

    def _settle(self, pending: _Pending, rows: Rows, checks: list[Checked]) -> None:
        marks, differing = bytearray(rows.stamps), set(pending.differing)
        for at, checked in zip(pending.due, checks, strict=True):
            last, mark = rows.checks[at], rows.stamps[at * _WIDTH : (at + 1) * _WIDTH]
            if last is None or (last.hash, last.picture) != (checked.hash, checked.picture) or not last.picture:
                rows.checks[at] = checked
                if checked != last:
                    differing.add(at)
            # A file that could not be read may be readable next time, without any change to it.
            unreadable = not checked.hash and mark != MISSING
            marks[at * _WIDTH : (at + 1) * _WIDTH] = DISTRUSTED if unreadable else if_settled(mark, pending.statted_ns)
        rows.stamps = bytes(marks)
        pending.note.chunks[pending.position] = self._cache.put(rows)
        self.touched |= bool(differing)
        if self.agreed and differing:
            changed = [(rows.examples[at], rows.checks[at]) for at in sorted(differing)]
            self._delta.append((pending.source, os.fsdecode(pending.note.root), changed))

    def _checkpoint(self, notes: dict[str, PartNote], old: dict[str, PartNote]) -> None:
        """Keeps the checks made so far, in parts that the next run must read again."""
        summary = self._cache.summary
        summary.agrees_with, summary.parts = "", {}
        for name, note in notes.items():
            chunks = dict.fromkeys((*(old[name].chunks if name in old else ()), *note.chunks))
            unfinished = [Dependency("never", b"", "")]
            summary.parts[name] = PartNote(note.root, unfinished, Declared(), [each for each in chunks if each.name])
        self._cache.save(sweep=False)

    def declared(self) -> Declared:
        declared = Declared(warnings=list(self._warnings))
        for _, note in self._parts:
            declared.absorb(note.declared)
        vocabulary = self._dataset.vocabulary
        declared.texts = declared.texts | vocabulary.texts
        unmatched = {*vocabulary.rename, *vocabulary.drop} - declared.matched - (vocabulary.ids or {}).keys()
        if unmatched and (files := self._dataset.index_files) and files.index:  # a class may have no examples left
            unmatched -= {label.name for label in files.index.labels}
            unmatched -= {row.subject for row in files.decisions() if row.topic == "dropped"}
        for name in sorted(unmatched):
            hint = suggestion(name, sorted(declared.seen))
            declared.warnings.append(f'[labels] renames or drops "{name}", which no source has. {hint}'.rstrip(" ."))
        if vocabulary.ids is not None:
            declared.classes = {name: id for name, id in vocabulary.ids.items() if name not in vocabulary.drop}
        return declared

    def differences(self) -> MemberBuilder:
        """What differs from the index that the cache agreed with."""
        builder = MemberBuilder(self._dataset, self.declared(), self._gone)
        for source, root, rows in self._delta:
            builder.add(source, root, rows)
        return builder

    def everything(self) -> MemberBuilder:
        builder = MemberBuilder(self._dataset, self.declared(), None)
        for source, note in self._parts:
            root = os.fsdecode(note.root)
            try:
                for rows in map(self._cache.rows, note.chunks):
                    builder.add(source, root, list(zip(rows.examples, rows.checks, strict=True)))
            except DamagedChunk:
                return self._after_damage()
        return builder

    def _after_damage(self) -> MemberBuilder:
        """Reads every part again, into memory, keeping the checks that can still be read."""
        self._cache.summary.reading = ""
        self._cache.keep_in_memory()
        self.run("", self._trusted)
        return self.everything()


def _image_id(example: Example) -> str:
    return example.path if example.encoded is None else f"\0{digest(example.encoded)}"
