"""Finds the parts of the sources, and reads those that have changed. It checks no file."""

import contextlib
import os
from array import array
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple, cast

from msgspec import Raw, msgpack
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from tfbuild.dataset import Dataset
from tfbuild.errors import TfbuildError
from tfbuild.executors.base import Advance, Executor, Job
from tfbuild.formats.base import Part, Source, example_of
from tfbuild.formats.blocks import Block, Read, key_of, moved_by
from tfbuild.formats.context import SourceContext
from tfbuild.fs.dependencies import Listings, is_unchanged
from tfbuild.fs.file_system import FileSystem, is_local
from tfbuild.fs.source_files import SourceFiles
from tfbuild.fs.stamps import STAMP
from tfbuild.hashing import digest, digest_of
from tfbuild.kinds.files import files_of
from tfbuild.listener import Listener
from tfbuild.model.examples import CopiedRecord, Example, Input, Rejected
from tfbuild.model.problems import Problem, Reason
from tfbuild.parsing.runs import runs, text_bytes
from tfbuild.scan.checks import Orphans, adopt, carry_over, lost_a_file
from tfbuild.scan.looking import listed_ahead
from tfbuild.scan.reading import InputRules, storable
from tfbuild.scan.runs import (
    TOPIC,
    Manifest,
    Notes,
    Run,
    ScannedRun,
    Stamper,
    Stamps,
    StoredPart,
    Summary,
    add,
    joined_paths,
    require,
    stamping,
    with_stamps,
)
from tfbuild.store import Store, pack
from tfbuild.text import counted, escaped, shown

_IMAGES_PER_ITEM = 3  # parsing an item of a run takes about as long as checking this many tiny images

_unpack_input = msgpack.Decoder(Input).decode
_Stamped = tuple[bytes, bytes]  # a file's path and its stamp
_Parsed = tuple[list[Any], list[_Stamped]]  # what a parse gave, and the files that it read


class FoundPart(NamedTuple):
    source: Source
    part: Part
    held_out: Path | None = None  # a path of the source that is named like held-out data


def find_parts(dataset: Dataset) -> tuple[dict[str, FoundPart], list[str]]:
    """Returns the parts by name, and the warnings that finding them gave."""
    parts, warnings = {}, []
    for source in dataset.sources:
        context, title = dataset.context(source), source.title
        for part in list(source.parts(context)):
            name = escaped(f"{title}\0{part.name}\0{part.split}")
            if name in parts:
                raise TfbuildError(f'the source "{title}" has "{part.name}" twice. Narrow its path.')
            parts[name] = FoundPart(source, part, context.held_out)
        warnings += context.declared.warnings
    return parts, warnings


def changed(old: Manifest, new: Manifest) -> str:
    """Names what differs between two manifests, or returns nothing."""
    return " and ".join(name for name in new if new[name] != old.get(name))


def read_parts(
    dataset: Dataset, old: Summary, new: Summary, store: Store, executor: Executor, listener: Listener
) -> tuple[list[ScannedRun], list[str]]:
    """Fills in the parts of `new`. Returns their runs, in the sources' order, and the warnings of `find_parts`."""
    system, listings = dataset.file_system, Listings()
    other_settings = changed(old.reading | old.checking, new.reading | new.checking)

    def why_stale(found: FoundPart, stored: StoredPart | None) -> str:
        """This and `_current` are the tests of whether reading a part again would give the same inputs."""
        if stored is None or stored.root != os.fsencode(found.part.root):
            return "it is new"
        if other_settings:
            return f"{other_settings} changed"
        if stored.consulted_index and old.index != new.index:
            return "the index changed"
        for each in stored.dependencies:
            if not is_unchanged(system, each, listings):
                return f"{shown(os.fsdecode(each.path))} changed" if each.path else "it depends on no file"
        return ""

    def runs_of(name: str, reason: str) -> Iterable[ScannedRun]:
        found, stored = parts[name], old.parts.get(name)
        current = [_current(found, run, stamper, store, system) for run in stored.runs] if stored and not reason else []
        if stored and not reason and all(current):
            new.parts[name] = stored
            return filter(None, current)
        listener.explain(f"reading {shown(found.part.root)}, since {reason or 'one of its files is not as it was'}")
        context = dataset.context(found.source)
        context.files.listings = listings
        reader = PartReader(found, context, store, checker)
        if stored and not other_settings and stored.root == os.fsencode(found.part.root):
            reader.start_from(stored, stamper)
        fresh = reader.read(executor)
        new.parts[name] = reader.stored_part()
        if stored and not changed(old.checking, new.checking):
            orphans.update(carry_over(stored.runs, [each.run for each in fresh], store, dataset.layout))
        listings.pop(roots.get(name, b""), None)
        return fresh

    orphans, checker = Orphans(), digest_of(new.checking)
    earlier = [] if other_settings else [(part.root, run) for part in old.parts.values() for run in part.runs]
    with stamping(earlier, store, system, executor) as stamper:
        parts, warnings = find_parts(dataset)
        # All that needs no stamps comes first, since the helpers are busy with those.
        folders = {name: [] if other_settings else _folders_of(old.parts.get(name)) for name in parts}
        names = listed_ahead(folders, listings, system, executor)
        reasons = {name: why_stale(parts[name], old.parts.get(name)) for name in names}
        if any(reasons.values()):
            import numpy  # noqa: F401 - a plan will need it, and it loads while the helpers take stamps
        # A part that gives a label is a class folder, which reading it will list.
        roots = {name: os.fsencode(each.part.root) for name, each in parts.items() if each.part.label and reasons[name]}
        folders = {name: [roots[name]] if name in roots and roots[name] not in listings else [] for name in parts}
        names = listed_ahead(folders, listings, system, executor)
        scanned = with_stamps((run for name in names for run in runs_of(name, reasons[name])), store, system, executor)
    if not changed(old.checking, new.checking):
        for name in old.parts.keys() - parts.keys():
            orphans |= carry_over(old.parts[name].runs, [], store, dataset.layout)
        adopt(orphans, scanned, store, dataset.layout)
    return scanned, warnings


def _folders_of(stored: StoredPart | None) -> list[bytes]:
    return [each.path for each in stored.dependencies if each.aspect == "listing"] if stored else []


def _current(found: FoundPart, run: Run, stamper: Stamper, store: Store, system: FileSystem) -> ScannedRun | None:
    """Returns None if the run's inputs may no longer hold. If they do, some of its files may still be touched."""
    root = os.fsencode(found.part.root)
    stamps, end = stamper.stamps(root, run), run.files * STAMP.size
    if digest(stamps.joined[end:]) != run.annotation_stamps:
        return None
    stamps.joined = stamps.joined[:end]
    if digest(stamps.joined) == run.stamps:
        return ScannedRun(found.source, str(found.part.root), run)
    is_lost = lost_a_file(run, root, stamps, store, system)
    return None if is_lost else ScannedRun(found.source, str(found.part.root), run, stamps)


def read_inputs(source: Source, part: Part, context: SourceContext) -> Iterator[Input]:
    """Reads a whole part, and keeps nothing."""
    with contextlib.closing(Store(None)) as store:
        for each in PartReader(FoundPart(source, part), context, store, "").read():
            yield from require(store, each.run.inputs, list[Input])


class ParseJob(Job[_Parsed | None]):
    """Parses one block on the local disk."""

    parse: Callable[[Any, Any, Read], Iterable[Any]]
    items: list[Any]
    settings: Any

    def run(self, executor: Executor, advance: Advance) -> _Parsed | None:
        """Returns None after an error, which must not overtake those of the inputs before it."""
        files = SourceFiles(Path("/"))
        try:
            parsed = list(self.parse(self.items, self.settings, files.read_bytes))
        except (TfbuildError, OSError, MemoryError):
            return None
        return parsed, [(each.path, each.stamp) for each in files.dependencies]

    def portable_images(self) -> int:
        return len(self.items) * _IMAGES_PER_ITEM


class PartReader:
    """Reads a part into runs. A block that has not changed keeps its run, and is not read."""

    def __init__(self, found: FoundPart, context: SourceContext, store: Store, checker: str) -> None:
        """`checker` is a hash of what will check the files."""
        self._found, self._context, self._store, self._checker = found, context, store, checker
        self._rules = InputRules(found.source, found.part, context, found.held_out)
        self._earlier: dict[str, Run] = {}  # by the keys of their blocks
        self._runs: list[ScannedRun] = []
        self._key_hashes: list[bytes] = []

    def start_from(self, stored: StoredPart, stamper: Stamper) -> None:
        self._earlier, self._stamper = {run.block: run for run in stored.runs}, stamper
        self._context.blocks.earlier_summaries = self._store.load(TOPIC, stored.summaries, dict[str, bytes]) or {}

    def read(self, executor: Executor | None = None) -> list[ScannedRun]:
        source, part, _ = self._found
        try:
            for are_blocks, items in groupby(
                source.read(part, self._context), lambda item: isinstance(item, (Block, list))
            ):
                if are_blocks:
                    for each in cast(Iterable[Block | list[Block]], items):
                        self._add_blocks(each if isinstance(each, list) else [each], executor)
                else:
                    inputs = self._rules.apply(cast(Iterable[Input], items))
                    for run in runs(inputs, lambda each: text_bytes(each.key)):
                        self._add(run, Notes(b""))
            self._rules.finish()
            if not self._context.layout.has_image:
                self._number_equal_rows()
            self._settle_duplicates()
        except MemoryError:
            raise TfbuildError(
                f"{shown(self._context.files.last_read or part.root)} is too large for this machine's memory. "
                "Check that it is the right file, or divide it among several datasets."
            ) from None
        return self._runs

    def stored_part(self) -> StoredPart:
        context = self._context
        return StoredPart(
            root=os.fsencode(self._found.part.root),
            dependencies=context.files.dependencies,
            declared=context.declared,
            runs=[each.run for each in self._runs],
            consulted_index=context.indexed.consulted,
            summaries=add(self._store, pack(context.blocks.summaries))[0] if context.blocks.summaries else "",
        )

    def _add_blocks(self, blocks: list[Block], executor: Executor | None) -> None:
        shared = self._context.blocks.image_folders, bool(self._rules.held_out)
        keys = [key_of(getattr(block.run, "hash", block.run), block.settings, shared) for block in blocks]
        kept = list(map(self._unchanged, keys))
        stale = [block for block, found in zip(blocks, kept, strict=True) if not found]
        with contextlib.closing(self._parse(stale, executor)) as results:
            for block, key, found in zip(blocks, keys, kept, strict=True):
                if found:
                    self._keep(*found, block.line)
                else:
                    self._add_block(block, key, next(results, None))

    def _parse(self, blocks: list[Block], executor: Executor | None) -> Generator[_Parsed | None, None, None]:
        """Yields nothing for a lone block, under Dask, or where files may be in an archive or a bucket."""
        if len(blocks) > 1 and executor and executor.runs_calls and is_local(self._context.files.system):
            yield from executor.map(ParseJob(each.parse, each.run, each.settings, light=True) for each in blocks)

    def _add_block(self, block: Block, key: str, parsed: _Parsed | None) -> None:
        """Without `parsed`, the block is parsed here."""
        classes = self._rules.classes
        classes.start_block()
        with self._context.blocks.recording() as (record, read):
            linked = block.link(parsed[0]) if parsed else block.inputs(self._context.files)
            inputs = list(self._rules.apply(linked))
        names = sorted(classes.met)
        notes = Notes(b"", names, classes.hash_of_outcomes(names), record)
        if not (record.reusable and _can_pack(notes)):
            key, notes = "", Notes(b"")
        run = self._add(inputs, notes, (parsed[1] if parsed else []) + [(each.path, each.stamp) for each in read])
        run.block, run.line = key, block.line

    def _unchanged(self, key: str) -> tuple[ScannedRun, Notes] | None:
        """Returns what a block gave last time, if that still holds."""
        run, context = self._earlier.pop(key, None), self._context
        if not run or not (current := _current(self._found, run, self._stamper, self._store, context.files.system)):
            return None
        notes = require(self._store, run.notes, Notes)
        if not context.blocks.has_same_answers(notes.record):
            return None
        return (current, notes) if self._rules.classes.hash_of_outcomes(notes.classes) == notes.resolved else None

    def _keep(self, scanned: ScannedRun, notes: Notes, line: int) -> None:
        self._context.blocks.replay(notes.record)
        scanned.run.moved = line - scanned.run.line
        self._runs.append(scanned)
        self._key_hashes.append(notes.key_hashes)

    def _add(self, inputs: list[Input], notes: Notes, annotations: Sequence[_Stamped] = ()) -> Run:
        self._runs.append(scanned := self._new_run(inputs, notes, annotations))
        self._key_hashes.append(notes.key_hashes)
        return scanned.run

    def _new_run(self, inputs: list[Input], notes: Notes, annotations: Sequence[_Stamped]) -> ScannedRun:
        """`annotations` are the files that only this run is read from, with their stamps."""
        inputs, packed = storable(inputs)
        root, files = os.fsencode(self._found.part.root), files_of(inputs, self._context.layout).items
        paths = joined_paths(files)
        notes.key_hashes = array("Q", map(xxh3_64_intdigest, [each.key.encode() for each in inputs])).tobytes()
        all_paths = b"\0".join([paths] * bool(files) + [path for path, _ in annotations])
        keys = add(self._store, packed, pack(notes), all_paths)
        contents = [(at, digest(each)) for at, each in enumerate(files) if isinstance(each, bytes)]
        run = Run(
            count=len(inputs),
            files=len(files),
            real_files=len(files) - files.count(""),
            inputs=keys[0],
            notes=keys[1],
            paths=keys[2],
            checks=digest_of(self._checker, root, paths, len(inputs), contents),
            annotation_stamps=digest(b"".join([stamp for _, stamp in annotations])),
        )
        return ScannedRun(self._found.source, str(self._found.part.root), run, Stamps(b"", 0))  # see `with_stamps`

    def _number_equal_rows(self) -> None:
        """Tells apart the inputs that got one key from their content. The numbers do not depend on their order."""
        places = _repeated_keys(self._key_hashes)
        groups: dict[str, list[tuple[str, int, int]]] = defaultdict(list)
        for at, rows in places.items():
            packed = require(self._store, self._runs[at].run.inputs, list[Raw])
            for row in rows:
                if not isinstance(each := _unpack_input(packed[row]), CopiedRecord) and example_of(each).is_keyless:
                    groups[each.key].append((key_of(_apart_from_where(each)[0]), at, row))
        numbers: dict[int, list[tuple[int, int]]] = defaultdict(list)
        for group in groups.values():
            for number, (_, at, row) in enumerate(sorted(group)[1:], start=2):
                numbers[at].append((row, number))
        for at, renamed in numbers.items():
            inputs = self._inputs_of(self._runs[at].run)
            for row, number in renamed:
                example_of(cast(Example | Rejected, inputs[row])).key += f"#{number}"
            self._replace_run(at, inputs)

    def _settle_duplicates(self) -> None:
        positions = list(_repeated_keys(self._key_hashes))
        affected = [self._inputs_of(self._runs[at].run) for at in positions]
        if repeats := _keep_one_of_each(affected, self._found.source):
            self._context.warn(
                f'the source "{self._found.source.title}" lists {counted(repeats, "example")} again, alike; '
                "each is kept once"
            )
        for at, inputs in zip(positions, affected, strict=True):
            self._replace_run(at, inputs)

    def _replace_run(self, at: int, inputs: list[Input]) -> None:
        """A run that shares a key with others depends on them, so it is read every time."""
        before, notes = self._runs[at].run, Notes(b"")
        paths = require(self._store, before.paths, bytes).split(b"\0")[before.files :]
        self._runs[at] = self._new_run(inputs, notes, [(path, b"") for path in paths])
        self._runs[at].run.annotation_stamps, self._key_hashes[at] = before.annotation_stamps, notes.key_hashes

    def _inputs_of(self, run: Run) -> list[Input]:
        inputs = require(self._store, run.inputs, list[Input])
        for each in inputs if run.moved else ():
            if isinstance(example := each.example if isinstance(each, Rejected) else each, Example):
                example.where = moved_by(example.where, run.moved)
        return inputs


def _can_pack(notes: Notes) -> bool:
    try:
        return bool(pack(notes))
    except UnicodeError:
        return False


def _repeated_keys(hashes: list[bytes]) -> dict[int, list[int]]:
    """Takes the hashes of the keys of each run. Returns the places of those that come twice, by run."""
    if len(hashes) < 2 and all(len(set(array("Q", each))) == len(each) // 8 for each in hashes):
        return {}  # most class folders, for which numpy is not worth its import
    import numpy

    every = numpy.sort(numpy.frombuffer(b"".join(hashes), "Q"))
    repeated, places = every[1:][every[1:] == every[:-1]], {}
    for at, each in enumerate(hashes if len(repeated) else ()):
        own = numpy.frombuffer(each, "Q")
        if rows := numpy.flatnonzero(repeated.take(repeated.searchsorted(own), mode="clip") == own).tolist():
            places[at] = rows
    return places


def _keep_one_of_each(runs: list[list[Input]], source: Source) -> int:
    """Leaves each key only in its first place. Returns how many inputs merely repeated an earlier one."""
    kept: dict[str, Input] = {}
    repeats, firsts = 0, []
    for inputs in runs:
        firsts.append(keys := list[str]())
        for each in inputs:
            if each.key not in kept:
                keys.append(each.key)
            elif not source.last_duplicate_wins:
                chosen = _of_duplicates(kept[each.key], each, source)
                repeats += chosen is None
                each = chosen or kept[each.key]
            kept[each.key] = each
    for inputs, keys in zip(runs, firsts, strict=True):
        inputs[:] = map(kept.__getitem__, keys)
    return repeats


def _of_duplicates(first: Input, second: Input, source: Source) -> Input | None:
    """What to keep for a key that came twice, or None if the second merely repeats the first."""
    (one, first_place), (other, second_place) = _apart_from_where(first), _apart_from_where(second)
    if one == other:
        return None
    if isinstance(first, Rejected):
        return first
    setting = 'set on_duplicate = "last"' if "on_duplicate" in source.__struct_fields__ else ""
    problem = Problem("comes twice, with different files or annotations. Remove one", Reason.DUPLICATE_KEY, setting)
    where = f"{first_place} and {os.path.basename(second_place)}" if first_place else ""
    return Rejected(Example(first.key, where=where), problem)


def _apart_from_where(each: Input) -> tuple[object, str]:
    if isinstance(each, Rejected):
        return each.problem, each.example.where
    return (replace(each, where=""), each.where) if isinstance(each, Example) else (each, "")
