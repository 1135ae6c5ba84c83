"""Passes the scan's inputs through a dataset's steps. A step runs only for the calls that the index has no result for.

A *part* is an example on its way through the steps: its source's member, and the values that steps have returned. Those
are known by their hashes, so the plan is made without any of their bodies. A body is needed only by a later step that
has to run, or for a record that has to be encoded. It is then taken from a shard, or else its step runs again.
"""

import contextlib
import os
import signal
import sys
import zlib
from array import array
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import chain, groupby, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from tfbuild.containers import container_of
from tfbuild.dataset import Dataset
from tfbuild.errors import ConfigError, TfbuildError, explained
from tfbuild.executors.base import Executor
from tfbuild.hashing import digest, digest_of
from tfbuild.index.files import IndexFiles
from tfbuild.index.parts import decision_for, whole_keys
from tfbuild.kinds.encoder import Ready, pack_content, unpack_encoded
from tfbuild.kinds.files import has_companion_picture
from tfbuild.kinds.members import MAX_BYTES
from tfbuild.listener import Listener
from tfbuild.model.batches import batched, slices
from tfbuild.model.index import FeatureSpec, Member, add_features
from tfbuild.model.plan import Found
from tfbuild.model.problems import BadExample, BadInput, Reason
from tfbuild.scan.found_table import FoundTable, pack_rows
from tfbuild.scan.index_table import id_hash, row_hash
from tfbuild.scan.inputs import Inputs, refuse_repeated_keys
from tfbuild.steps.fields import Fields, Source
from tfbuild.steps.jobs import Answer, Call, Setup, StepJob, close_pool
from tfbuild.steps.manifests import TILE, Step, Steps
from tfbuild.steps.results import Entry, ResultFolder, Value, parse_result
from tfbuild.text import counted, human_size, printable, some, suggestion

_SECONDS_A_JOB = 0.1
_MOST_CALLS_A_JOB = 256
_LEAST_SPARE_BYTES = 4 << 20

Producer = tuple[int, str]  # the position of a step, and the hash of its input


class _Part(Struct, gc=False):
    key: str
    values: dict[str, Value] = {}
    producers: dict[str, Producer] = {}  # of each value


class _Due(NamedTuple):
    """A call that has no result."""

    part: _Part
    input: str
    names: list[str]  # of the fields that it is given


class _Way(Struct, gc=False):
    """How far the results take a source's example."""

    position: int
    found: Found
    source: Source
    parts: list[_Part]
    step: int = 0  # the one that has calls `due`
    due: list[_Due] = []
    problem: str = ""
    calls: list[Producer] = []  # that led here
    returned: list[Value] = []  # by those


class _Wanted(NamedTuple):
    field: str
    producer: Producer


class Chain:
    """The steps of a dataset with their results. Only a build runs them."""

    def __init__(
        self, dataset: Dataset, steps: Steps, index: IndexFiles, sources: Inputs, executor: Executor, listener: Listener
    ) -> None:
        self._dataset, self._steps, self._index, self._sources = dataset, steps, index, sources
        self._executor, self._listener, self._folder = executor, listener, ResultFolder(str(dataset.paths.results))
        self._at_hand: set[Producer] = set()  # the results whose bodies this build has made or checked
        self._lost: dict[Producer, str] = {}
        self._origins = array("q")  # for each of the last `inputs`: the position of its source's example
        self.spare: set[str] = set()  # the bodies that no record holds, and that are worth keeping

    @cached_property
    def _results(self) -> list[dict[str, str]]:
        by_id = {step.id: step.results_in(self._index) for step in self._steps.all}
        return [by_id[step.id] for step in self._steps.all]

    @cached_property
    def _fields(self) -> Fields:
        declared = self._sources.declared
        return self._steps.fields.for_sources(declared.features, dict.fromkeys(declared.seen) | declared.classes)

    # Following an example through the results

    @cached_property
    def _uses(self) -> list[list[str] | None]:
        """For each step: the fields that it names."""
        fields, uses = self._fields, [step.settings.uses for step in self._steps.all]
        self._check_uses(0)
        return [None if each is None else sorted({fields.named(name)[0][0].name for name in each}) for each in uses]

    def _check_uses(self, number: int) -> None:
        """The earlier steps must have run, since only that shows which fields they add."""
        fields, step = self._fields, self._steps.all[number]
        known = ["key", *fields.stored, *(name for each in self._steps.all[:number] for name in each.returns)]
        for name in (name for name in step.settings.uses or () if fields.named(name)[0][0].name not in known):
            cause = "is no field, and which no earlier step has returned" if number else "is no field"
            raise ConfigError(f'the step {step.name} uses "{name}", which {cause}. {suggestion(name, known)}')

    def _ways(self, positions: Sequence[int]) -> Iterator[_Way]:
        for batch in slices(positions):
            yield from map(self._way, batch, self._sources.found(batch))

    def _way(self, position: int, found: Found) -> _Way:
        source = self._fields.source(found.member, unpack_encoded(found.read_content()))
        way = _Way(position, found, source, [_Part(found.member.key)])
        for way.step, results in enumerate(self._results):
            calls = [self._call(way.step, source, part) for part in way.parts]
            way.due, way.parts = [call for call in calls if call.input not in results], []
            for part, input, _ in () if way.due else calls:
                result, producer = parse_result(results[input]), (way.step, input)
                way.calls.append(producer)
                way.problem = way.problem or result.problem
                for number, values in enumerate(result.parts):
                    key = f"{part.key}#{number}" if result.is_yielded else part.key
                    way.parts.append(_Part(key, part.values | values, part.producers | dict.fromkeys(values, producer)))
                    way.returned += values.values()
            if way.due or way.problem:
                break
        return way

    def _call(self, step: int, source: Source, part: _Part) -> _Due:
        fields, names = self._fields, self._uses[step]
        if names is None:
            names = list(dict.fromkeys(["key", *fields.stored, *part.values]))
            if self._steps.all[step].settings.run == TILE:
                names = [name for name in names if name != "key" and fields.get(name).may_be_picture]
        known = {name: fields.get(name).identity(source, part.values.get(name)) for name in names}
        known = {name: each for name, each in known.items() if each} | ({"key": part.key} if "key" in names else {})
        if "boxes" in known or "mask" in known:
            return _Due(part, digest_of(known, fields.sides(source, part.values)), list(known))
        return _Due(part, digest_of(known), list(known))

    # Running

    def complete(self) -> None:
        """Runs each step for the calls that have no result."""
        positions = self._sources.good()
        while True:
            waiting, inputs = array("q"), defaultdict[int, set[str]](set)
            wanted = defaultdict[int, dict[str, _Wanted]](dict)
            for way in (way for way in self._ways(positions) if way.due):
                waiting.append(way.position)
                for part, input, names in way.due:
                    inputs[way.step].add(input)
                    wanted[way.step] |= self._bodies(part, names)
            if not waiting:
                return
            step, positions = min(inputs), waiting
            if self._recall(step, inputs[step]):
                continue
            if self._fetch(wanted[step], waiting):
                self._run(step, inputs[step], waiting)
                if step == len(self._results) - 1:
                    return
            else:
                positions = self._sources.good()  # copies of these examples have lost their results too

    def _recall(self, number: int, inputs: set[str]) -> bool:
        """Takes what an interrupted build has logged. Returns whether there was any."""
        count = len(self._at_hand)
        with explained(self._folder.path):
            for log in self._folder.logs(self._steps.all[number].id):
                needs = {name: hash for entry in log for name, hash in entry.needs.items()}
                for entry in log if self._steps.hold(needs) else ():
                    values = (value for part in parse_result(entry.result).parts for value in part.values())
                    if entry.input in inputs and all(self._folder.has(value.hash) for value in values):
                        self._enter(number, replace(entry, needs=needs))
        return len(self._at_hand) > count

    def _enter(self, number: int, entry: Entry) -> None:
        step = self._steps.all[number]
        if not self._steps.hold(entry.needs):
            raise TfbuildError(f"a module that the step {step.name} imports changed during the build. Run it again.")
        for each in (each for each in self._steps.all if each.id == step.id):
            each.needs |= entry.needs
        self._results[number][entry.input] = entry.result
        self._at_hand.add((number, entry.input))

    def _run(self, number: int, inputs: set[str], positions: Sequence[int]) -> None:
        step, executor = self._steps.all[number], self._executor
        self._check_uses(number)
        if absent := [each for each in step.settings.patterns if each in self._steps.absent]:
            raise ConfigError(f"the step {step.name} has to run, but its depends match no file: {some(absent)}.")
        self._listener.explain(self._describe(number, len(inputs)))
        setup, calls, sent = self._setup(step), self._calls(number, inputs, positions), deque[list[Call]]()
        batch, batches = step.settings.batch or 1, 1

        def jobs() -> Iterator[StepJob]:
            # The last jobs are short, so that the workers end together.
            while some_calls := list(islice(calls, batch * max(1, min(batches, len(inputs) // batch // 8)))):
                sent.append(some_calls)
                yield StepJob(setup=setup, system=self._dataset.file_system, calls=some_calls)

        with contextlib.ExitStack() as cleanup:
            cleanup.callback(executor.on_each_machine, partial(close_pool, setup))
            progress = self._listener.progress(f"{self._dataset.name}: {step.name}", len(inputs), "examples")
            cleanup.callback(progress.close)
            for answer in cleanup.enter_context(contextlib.closing(executor.map_on(step.settings.workers, jobs()))):
                self._check(step, answer, done := sent.popleft())
                for entry in answer.entries:
                    self._enter(number, entry)
                progress.advance(len(done))
                fitting = _SECONDS_A_JOB * len(done) / max(answer.seconds, 1e-6)
                batches = int(min(fitting, _MOST_CALLS_A_JOB, 4 * len(done)) / batch)

    def _setup(self, step: Step) -> Setup:
        threads, workers = self._executor.threads, step.settings.workers
        return Setup(
            token=os.urandom(8).hex(),
            id=step.id,
            settings=step.settings,
            code=step.code,
            folder=str(self._dataset.folder),
            results=self._folder,
            fields=self._fields.settings,
            processes=(workers if self._executor.runs_calls else 1) if workers else sys.maxsize,
            threads=max(1, threads // (workers or threads)),
        )

    def _calls(self, number: int, inputs: set[str], positions: Sequence[int]) -> Iterator[Call]:
        """Takes each call's input out of `inputs`, so that copies of an example share one."""
        for way in (way for way in self._ways(positions) if way.step == number):
            for part, input, names in way.due:
                if input in inputs:
                    inputs.remove(input)
                    found = way.found
                    yield Call(input, part.key, names, found.member, found.root, found.read_content(), part.values)

    def _check(self, step: Step, answer: Answer, calls: list[Call]) -> None:
        if answer.error:
            raise TfbuildError(answer.error.replace(os.path.join(os.getcwd(), ""), ""))
        if (status := answer.status) is None:
            return
        done = {entry.input for log in self._folder.logs(step.id) for entry in log}
        keys = [call.key for call in calls if call.input not in done][: step.settings.batch or 1]
        how = f"was ended by signal {-status} ({signal.strsignal(-status)})" if status < 0 else f"exited with {status}"
        remedy = "Run the function by itself to see why"
        if status == -signal.SIGKILL:
            remedy = "It may have run out of memory: lower the step's workers or its batch"
        raise TfbuildError(
            f"a worker of the step {step.name} died at {some(keys or [calls[-1].key])}: it {how}. {remedy}. "
            "The results so far are kept."
        )

    def _describe(self, number: int, count: int) -> str:
        step = self._steps.all[number]
        cause = step.change or ("their results are in no shard here" if self._lost else "they are new or have changed")
        return f"the step {step.name} has to run for {counted(count, 'example')}, since {cause}"

    # Bodies

    def _bodies(self, part: _Part, names: Iterable[str]) -> dict[str, _Wanted]:
        """Returns those of these fields that may not be at hand, by their hashes."""
        made = ((name, part.values[name].hash, part.producers[name]) for name in names if name in part.values)
        return {hash: _Wanted(name, by) for name, hash, by in made if hash and by not in self._at_hand}

    def provide(self, members: Iterable[Member], inputs: Inputs) -> bool:
        """Gets the bodies that the records of these members need. Returns False if the plan has to be made anew."""
        if len(self._at_hand) == sum(map(len, self._results)):
            return True
        ids = {member.id for member in members}
        positions = sorted({self._origins[at] for at in inputs.positions(list(ids)) if at >= 0})
        wanted: dict[str, _Wanted] = {}
        for way in self._ways(positions):
            for part in (part for part in way.parts if (way.found.member.source, part.key) in ids):
                wanted |= self._bodies(part, self._fields.stored)
        # The plan could not search for the near-duplicates of a picture whose bodies were only in the shards.
        was_blind = has_companion_picture(self._dataset.layout) and not all(map(self._folder.has, wanted))
        return self._fetch(wanted, positions) and not was_blind

    def _fetch(self, wanted: dict[str, _Wanted], positions: Sequence[int]) -> bool:
        """Takes bodies from the shards. If some are in none, it forgets their results, and returns False."""
        with explained(self._folder.path):
            missing = {hash: each for hash, each in wanted.items() if not self._folder.has(hash)}
            for body in self._bodies_in_shards({each.field for each in missing.values()}, positions):
                if missing.pop(digest(body), None):
                    self._folder.put(body)
                    if not missing:
                        break
        for _, (number, input) in missing.values():
            if result := self._results[number].pop(input, ""):
                self._lost[number, input] = result
        return not missing

    def _bodies_in_shards(self, names: set[str], positions: Sequence[int]) -> Iterator[bytes]:
        """Yields these fields of the records that the examples had, and then of the shards of any other index."""
        fields = [self._fields.stored[name] for name in names if name in self._fields.stored]
        if not fields or not (index := self._index.index):
            return
        (output := self._dataset.output()).open()
        files, container = output.inventory().by_hash(), container_of(index)
        counts = [shard.records for _, shard in index.shards()]
        members = [member for batch in slices(positions) for member in self._sources.members(batch)]
        hashes, ids, whole = {each.hash for each in members}, {each.id for each in members}, whole_keys(self._index)
        places, everything = defaultdict[str, set[int]](set), set(range(2 * max(counts, default=0) + 1024))
        for each in self._index.indexed():
            if each.member.hash in hashes or (each.member.source, whole(each.member)) in ids:
                places[index.shard(each.slot).xxh3].add(each.position)
        for hash in files.keys() - {shard.xxh3 for _, shard in index.shards()}:  # as a merge or a checkout leaves them
            places[hash] = everything
        class_ids = {label.name: label.id for label in index.labels}
        for hash in filter(files.__contains__, places):
            path = str(files[hash].path)
            with contextlib.suppress(TfbuildError, zlib.error):  # it is damaged, or has no more records
                for _, payload in container.read_at(path, container.compression_of(path), places[hash]):
                    record = container.decode(payload) or {}
                    yield from (field.body_in(record, class_ids) for field in fields)

    # The inputs of the plan

    def inputs(self, folder: Path | None) -> Inputs:
        """Returns the parts in place of the sources' examples. One that waits for a step is as the index has it.

        `folder` is for their table.
        """
        was, fields, steps = self._sources, self._fields, self._steps.all
        parts = _Parts(self._dataset, fields, was, self._folder, FoundTable(0, folder))
        used, waiting = [dict[str, str]() for _ in steps], [list[str]() for _ in steps]
        spare: dict[str, int] = {}
        for way in self._ways(was.good()):
            for number, input in way.calls:
                used[number][input] = self._results[number][input]
            if way.due:
                waiting[way.step].append(way.found.member.key)
                parts.add_as_they_are(way, self._as_indexed(way))
                continue
            parts.add(way, steps[way.step])
            stored = {value.hash for part in way.parts for name, value in part.values.items() if name in fields.stored}
            spare |= {value.hash: value.size for value in way.returned if value.hash and value.hash not in stored}
        inputs, self._origins = parts.finish(), parts.origins
        self.spare = _within(max(_LEAST_SPARE_BYTES, parts.size // 4), spare)
        inputs.declared.decisions += chain.from_iterable(map(Step.decisions, steps, used))
        inputs.pending = [f"{self._describe(at, len(keys))}: {some(keys)}" for at, keys in enumerate(waiting) if keys]
        later = (step for step, keys in zip(steps, waiting, strict=True) if inputs.pending and step.change and not keys)
        inputs.pending += [f"the step {step.name} has to run too, since {step.change}" for step in later]
        inputs.warnings += self._warnings()
        return inputs

    def _warnings(self) -> Iterator[str]:
        for number, step in enumerate(self._steps.all):
            lost = ((input, result) for (at, input), result in self._lost.items() if at == number)
            if count := sum(self._results[number].get(input, result) != result for input, result in lost):
                yield (
                    f"the step {step.name} ran again for results that no shard here has, and {count:,} came out "
                    "differently. The index now has the new ones; `doit pull` is the way to get the same shards"
                )
        if absent := self._steps.absent:
            yield f"no file matches a step's depends, so a change would not be noticed: {some(absent)}"

    @cached_property
    def _indexed_parts(self) -> dict[tuple[str, str], list[Member]]:
        found, whole = defaultdict(list), whole_keys(self._index)
        for _, member in self._index.all_members():
            found[member.source, whole(member)].append(member)
        return found

    def _as_indexed(self, way: _Way) -> list[Member]:
        member, index = way.found.member, self._index.index
        if parts := self._indexed_parts.get(member.id):
            return [replace(each, hash=member.hash, split_given=member.split_given) for each in parts]
        may_be_left_out = self._steps.all[way.step].change and index and member.source in index.sources
        return [] if may_be_left_out else [member]


def _within(room: int, sizes: dict[str, int]) -> set[str]:
    """Returns the smallest bodies that fit. Each takes at least a block of the disk."""
    kept = set()
    for hash in sorted(sizes, key=sizes.__getitem__):
        if (room := room - max(sizes[hash], 4096)) < 0:
            break
        kept.add(hash)
    return kept


class _Parts:
    """Turns finished parts into members, and gathers them as the planner's inputs."""

    def __init__(self, dataset: Dataset, fields: Fields, was: Inputs, folder: ResultFolder, table: FoundTable) -> None:
        self._dataset, self._fields, self._was, self._folder, self._table = dataset, fields, was, folder, table
        declared = was.declared
        lists = {key: FeatureSpec(spec.type, spec.many) for key, spec in declared.features.items()}
        self._declared = replace(declared, seen={*declared.seen}, features=lists, decisions=[*declared.decisions])
        self._bad, self._batch, self._ids, self._rows = [*was.bad], list[Found](), array("Q"), array("Q")
        self._specs, self._target_counts = set[tuple[str, FeatureSpec]](), dict[int, str]()
        self.origins, self.size = array("q"), 0
        self._has_parts = dict[str, bool]()  # by source

    def add(self, way: _Way, last_step: Step) -> None:
        member = way.found.member
        try:
            if way.problem:
                raise BadExample(f"{way.problem} (says the step {last_step.name})", Reason.REFUSED_BY_STEP)
            parts = [self._found(way, part) for part in way.parts]
        except BadExample as error:
            location = printable(":".join(member.id) if len(self._was.sources) > 1 else member.key)
            self._bad.append(BadInput(member.source, member.key, location, str(error), error.problem.reason))
            return
        for part in way.parts:
            self._specs.update(self._fields.specs(way.source, part.values))
        self._append(way, parts)

    def add_as_they_are(self, way: _Way, members: list[Member]) -> None:
        self._append(way, [replace(way.found, member=member) for member in members])

    def _append(self, way: _Way, parts: list[Found]) -> None:
        self._declared.decisions += decision_for(way.found.member)
        self._check_group(way.found.member.key, parts)
        source = way.found.member.source
        self._has_parts[source] = bool(parts or way.due or self._has_parts.get(source))
        for found in parts:
            self._ids.append(id_hash(*found.member.id))
            self._rows.append(row_hash(found.member, found.split))
            self.origins.append(way.position)
            self.size += found.member.size
        self._batch += parts
        if len(self._batch) >= 1024:
            self._flush()

    def _flush(self) -> None:
        for _, group in groupby(self._batch, lambda found: found.root):
            for batch in batched(group):
                self._table.add(pack_rows(list(enumerate(batch))), self._table.grow(len(batch)))
        self._batch = []

    def finish(self) -> Inputs:
        self._flush()
        for key, spec in self._specs:
            add_features(self._declared.features, {key: spec})
        if len(counts := self._target_counts) > 1:
            cases = ", and ".join(f"{printable(counts[n])} has {counted(n, 'target')}" for n in sorted(counts)[:2])
            raise TfbuildError(f"after the steps, {cases}. Return as many numbers for each example.")
        emptied = (printable(source) for source, has_parts in self._has_parts.items() if not has_parts)
        hints = (f'The steps left out every example of "{source}"' for source in emptied)
        self._declared.warnings = [*self._declared.warnings, *hints]
        ids, rows = (np.frombuffer(each, np.uint64) for each in (self._ids, self._rows))
        inputs = Inputs(sources=self._was.sources, declared=self._declared, ids=ids, rows=rows, table=self._table)
        inputs.bad, inputs.warnings, inputs.converts = self._bad, [*self._was.warnings], self._was.converts
        refuse_repeated_keys(inputs)
        return inputs

    def _found(self, way: _Way, part: _Part) -> Found:
        """A part keeps its source's hash, and so its split. Raises BadExample."""
        fields, source, target = self._fields, way.source, way.found.target
        for field in fields.required:
            if field.name not in part.values and not field.identity(source, None):
                raise BadExample(f'has no "{field.alias or field.name}". Add it, or have a step return it')
        member, content = replace(source.member, key=part.key), replace(source.content)
        member.source_id = member.source_id if part.key == source.member.key else None
        values = {name: part.values[name] for name in fields.stored if name in part.values}
        for name, value in values.items():
            fields.stored[name].apply(value, member, content)
        hashes = filter(None, (value.hash for value in values.values()))
        content.ready = [Ready(os.fsencode(self._folder.path_of(hash)), hash) for hash in hashes]
        if self._dataset.layout.has_target:
            stored = (source.content.values or {}).get("image/target", ())
            made = values.get("target")
            count, target = (made.shape[0], made.numbers[0]) if made and made.shape else (len(stored), target)
            self._target_counts |= {count: part.key} if count else {}
        if values:
            self._check_sides(source, part)
            self._declare_classes(member)
            texts = [(name, self._declared.texts.get(name)) for name in member.classes]
            mask = fields.get("mask").identity(source, values["mask"]) if "mask" in values else None
            member.annotation = digest_of(member.annotation, values, texts, mask)
            member.size += sum(value.size for value in values.values())
        if member.size > MAX_BYTES:
            text = f"would take {human_size(member.size)}, over the limit of 1 GiB for one example. Divide it"
            raise BadExample(text, Reason.TOO_LARGE)
        return Found(member, way.found.split, way.found.root, pack_content(content), target)

    def _declare_classes(self, member: Member) -> None:
        vocabulary = self._dataset.vocabulary
        for name in (name for name in member.classes if name not in self._declared.seen):
            if (new := vocabulary.resolve(name, None)) != name:
                advice = f'Return "{new}"' if new else "Leave the example out"
                raise TfbuildError(
                    printable(
                        f'for {member.key}, a step returned the class "{name}", which [labels] changes. {advice}.'
                    )
                )
            self._declared.seen.add(name)

    def _check_sides(self, source: Source, part: _Part) -> None:
        layout = self._dataset.layout
        name = "mask" if layout.has_mask else "boxes" if layout.has_box_masks else ""
        if not (name and source.frame):
            return
        value, image = part.values.get(name), self._fields.sides(source, part.values)
        has_masks = (layout.has_mask or value.classes) if value else source.member.boxes or layout.has_mask
        if has_masks and (mask := value.sides if value else source.frame.size) != image:
            raise TfbuildError(
                f"after the steps, the image of {printable(part.key)} is {image[0]} x {image[1]}, but its mask is "
                f'{mask[0]} x {mask[1]}. Have the step return "{"mask" if layout.has_mask else "masks"}" in that size.'
            )

    def _check_group(self, key: str, parts: list[Found]) -> None:
        splits = self._dataset.config.splits
        if "#" in key and parts and (of_part := splits.group_finder()):
            of_key = replace(splits, has_parts=False).group_finder()
            if of_key and of_key(key) != of_part(parts[0].member.key):
                raise ConfigError(
                    f"[splits] group reads the end of {printable(key)}, which is like the number of a step's part. "
                    "Give such keys another ending."
                )
