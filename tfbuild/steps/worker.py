"""What runs in a step's process. It decodes examples, calls the user's function, and stores what that returns."""

import contextlib
import copy
import importlib
import inspect
import os
import pickle
import random
import signal
import socket
import sys
import threading
import time
import traceback
import types
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

import numpy
from xxhash import xxh3_128_digest

from tfbuild.errors import TfbuildError, explained
from tfbuild.executors import channel
from tfbuild.formats.python.script import OF_THE_SYSTEM
from tfbuild.fs import disk
from tfbuild.fs.file_system import MAX_BYTES, FileSystem, join_path, read_unchanged
from tfbuild.hashing import rank
from tfbuild.kinds.encoder import Attached, unpack_encoded
from tfbuild.model.problems import BadExample
from tfbuild.steps.fields import Field, Fields, Given
from tfbuild.steps.imports import OUR_CODE, ImportWatch
from tfbuild.steps.jobs import Answer, Call, Setup, StepJob
from tfbuild.steps.manifests import CODE, FORM, module_hash
from tfbuild.steps.results import Entry, Result, Value
from tfbuild.steps.returned import as_plain_data
from tfbuild.text import counted, human_size, printable, some, suggestion

_SECONDS_IDLE = 600  # a Dask worker outlives a build that was killed


def serve(descriptor: int) -> None:
    connection, requests, worker = socket.socket(fileno=descriptor), SimpleQueue[bytes](), None
    # No child may keep the socket open, or the build would not notice that this process has died.
    os.set_inheritable(descriptor, False)
    nowhere = os.open(os.devnull, os.O_WRONLY)
    os.register_at_fork(after_in_child=lambda: os.dup2(nowhere, descriptor, inheritable=False))
    threading.Thread(target=_receive, args=(connection, requests), daemon=True).start()
    with contextlib.suppress(Empty, OSError):
        while request := requests.get(timeout=_SECONDS_IDLE):
            job: StepJob = pickle.loads(request)
            worker = worker or _Worker(job.setup)
            channel.send(connection, pickle.dumps(worker.answer(job)))


def _receive(connection: socket.socket, requests: "SimpleQueue[bytes]") -> None:
    """The kernel closes the socket however the build ends. This process then ends too, even in a call."""
    with contextlib.suppress(OSError, EOFError):
        while True:
            requests.put(channel.receive(connection))
    os.killpg(0, signal.SIGKILL)


class _Loaded:
    """The example of a call. `given` stays as it is, whatever the function does to its argument."""

    def __init__(self, call: Call, given: Given, sides: tuple[int, ...]) -> None:
        self.call, self.given, self.sides = call, given, sides
        self.fingerprints = {name: _fingerprint(value) for name, value in given.items()}

    def changed(self, returned: Mapping[str, Any]) -> set[str]:
        known = self.fingerprints
        return {name for name, value in returned.items() if name not in known or known[name] != _fingerprint(value)}


def _fingerprint(value: Any) -> object:
    if isinstance(value, numpy.ndarray) and not value.dtype.hasobject:
        return value.dtype, value.shape, xxh3_128_digest(numpy.ascontiguousarray(value).reshape(-1).view("uint8").data)
    try:
        return as_plain_data(value)
    except BadExample:
        return None


class _Worker:
    def __init__(self, setup: Setup) -> None:
        self._setup, self._settings, self._fields = setup, setup.settings, Fields(setup.fields)
        self._script = os.path.normpath(os.path.join(setup.folder, setup.settings.module))
        self._needs: dict[str, str] = {}
        self._logged_needs = 0

    def answer(self, job: StepJob) -> Answer:
        answer, size = Answer([]), self._settings.batch or 1
        try:
            with explained(self._setup.results.path):
                function, started = self._function, time.monotonic()
                for calls in (job.calls[at : at + size] for at in range(0, len(job.calls), size)):
                    for call, result in zip(calls, self._results(function, calls, job.system), strict=True):
                        answer.entries.append(self._logged(call, result))
                answer.seconds = time.monotonic() - started
        except TfbuildError as error:
            answer.error = str(error)
        except MemoryError:
            answer.error = f"the step {self._settings.run} ran out of memory. Lower its workers or its batch."
        return answer

    def _logged(self, call: Call, result: Result) -> Entry:
        needs = list(self._needs.items())
        entry, self._logged_needs = Entry(call.input, result.text(), dict(needs[self._logged_needs :])), len(needs)
        disk.write(self._log, [entry.line()])
        return entry

    @cached_property
    def _log(self) -> int:
        return self._setup.results.new_log(self._setup.id)

    # The function

    @cached_property
    def _roots(self) -> list[str]:
        """The folders that a step may import from: its script's, the dataset's and the repo's."""
        folder = Path(self._setup.folder)
        roots = [Path(self._script).parent] if self._settings.is_script else []
        return list(map(str, (*roots, folder, folder.parents[1] if folder.parent.name == "datasets" else folder)))

    @cached_property
    def _watched(self) -> tuple[str, ...]:
        checkouts = (each for each in Path(self._setup.folder).parents if (each / ".git").exists())
        folders = [*self._roots, *map(str, islice(checkouts, 1))]
        return tuple(os.path.join(each, "") for each in (*folders, *map(os.path.realpath, folders)))

    def _note_module(self, path: str) -> None:
        name = os.path.relpath(os.path.realpath(path), os.path.realpath(self._setup.folder))
        self._needs.setdefault(CODE + name, module_hash(Path(path)))

    @cached_property
    def _function(self) -> Callable[..., Any]:
        settings = self._settings
        try:
            module = self._import()
        except (Exception, SystemExit) as error:
            raise self._failure(error, "as it was loaded") from None
        function: Callable[..., Any] = getattr(module, settings.function, None)  # type: ignore[assignment]
        if not callable(function):
            names = [name for name, each in vars(module).items() if callable(each) and name[0] != "_"]
            hint = suggestion(settings.function, names)
            raise TfbuildError(f'{printable(settings.module)} has no function "{settings.function}". {hint}'.rstrip())
        return function

    def _import(self) -> types.ModuleType:
        code = compile(self._setup.code, self._script, "exec")  # the bytes that the build hashed
        sys.path[:0], sys.argv = self._roots, [self._settings.module]
        ImportWatch(self._watched, code, _Worker._import.__code__, self._note_module).start()
        if not self._settings.is_script:
            return importlib.import_module(self._settings.module)
        sys.modules["tfbuild_step"] = module = types.ModuleType("tfbuild_step")
        module.__file__ = self._script
        exec(code, vars(module))
        return module

    @cached_property
    def _takes_seed(self) -> bool:
        with contextlib.suppress(TypeError, ValueError):
            return "seed" in inspect.signature(self._function).parameters and "seed" not in self._settings.params
        return False

    def _failure(self, error: BaseException, occasion: str) -> TfbuildError:
        """Names the last line of the user's code that the error passed."""
        frames = [each for each in traceback.extract_tb(error.__traceback__) if not each.filename.startswith(OUR_CODE)]
        frames = [each for each in frames if not each.filename.startswith("<")]
        own = next((each for each in reversed(frames) if not OF_THE_SYSTEM.search(each.filename)), None)
        places = [f"{each.filename}, line {each.lineno}" for each in (own, *frames[-1:]) if each]
        cause = f"{type(error).__name__}: {error}".rstrip(".: ") + (f" (in {places[1]})" if len({*places}) > 1 else "")
        remedy = "Nothing was published"
        if isinstance(error, MemoryError):
            remedy = "It ran out of memory. Lower the step's workers or its batch"
        elif isinstance(error, KeyError) and self._settings.uses is not None and self._lacks(error, {}):
            remedy = f"The step gets only what its uses names. {remedy}"
        place = f"{places[0]}: " if places else ""
        return TfbuildError(printable(f"{place}the step {self._settings.run} failed {occasion}: {cause}. {remedy}."))

    def _lacks(self, error: KeyError, given: Given) -> bool:
        """Whether the error is about a field that the dataset has."""
        name = error.args[0] if error.args else None
        return isinstance(name, str) and name not in given and (name == "key" or name in self._fields.stored)

    # Calls

    def _results(self, function: Callable[..., Any], calls: list[Call], system: FileSystem) -> list[Result]:
        examples = [self._load(call, system) for call in calls]
        try:
            returned = self._call(function, examples)
            return [self._result(example, each) for example, each in zip(examples, returned, strict=True)]
        except _Raised as raised:
            error = raised.args[0]
        if len(calls) > 1 and not isinstance(error, MemoryError):  # alone, the example that is at fault shows
            results = [self._results(function, [call], system)[0] for call in calls]
            if any(result.problem for result in results):
                return results
        elif problem := self._problem(error, examples[0]):
            return [Result([], problem=problem)]
        raise self._failure(error, f"for {some([call.key for call in calls])}")

    def _problem(self, error: BaseException, example: _Loaded) -> str:
        """Returns why the example is bad, if the error is its fault and not the step's."""
        if isinstance(error, BadExample):
            return printable(str(error)).rstrip(".") or "is bad"
        is_missing = isinstance(error, KeyError) and self._lacks(error, example.given)
        if is_missing and error.args[0] in (self._settings.uses or self._fields.stored):
            return f'has no "{error.args[0]}". Add it'
        return ""

    def _load(self, call: Call, system: FileSystem) -> _Loaded:
        fields, given, uses = self._fields, dict[str, Any](), self._settings.uses
        source = fields.source(call.member, unpack_encoded(call.content))

        def read(file: Attached) -> bytes:
            return file.encoded or read_unchanged(system, join_path(call.root, file.path), file.hash)

        for field in map(fields.get, call.names):
            value = call.values.get(field.name)
            try:
                if field.name == "key":
                    given["key"] = call.key
                elif value:
                    given |= field.decode(self._setup.results.get(value.hash) if value.hash else b"", value)
                else:
                    given |= field.load(source, read)
            except BadExample as error:
                raise TfbuildError(f"{printable(call.key)}: its {field.name} {error}.") from None
            if field.alias and (field.alias in uses if uses is not None else value):
                given.setdefault(field.alias, given[field.name])
        knows_size = any(fields.get(name).lies_on_image for name in call.names)
        return _Loaded(call, given, fields.sides(source, call.values) if knows_size else ())

    def _call(self, function: Callable[..., Any], examples: list[_Loaded]) -> list[Any]:
        settings = self._settings
        seeds = [rank(0, f"{settings.function} {each.call.input}") >> 32 for each in examples]
        random.seed(seeds[0])
        numpy.random.seed(seeds[0])
        if torch := sys.modules.get("torch"):
            torch.manual_seed(seeds[0])
        params = copy.deepcopy(settings.params)
        if self._takes_seed:
            params["seed"] = seeds if settings.batch else seeds[0]
        dicts = [copy.deepcopy(each.given) for each in examples]
        returned = _guarded(partial(function, dicts if settings.batch else dicts[0], **params))
        if not settings.batch:
            return [returned]
        if not isinstance(returned, list | tuple) or len(returned) != len(examples):
            found = counted(len(returned), "result") if isinstance(returned, list | tuple) else _described(returned)
            raise self._unfit(examples[0], f"{found} in a batch of {len(examples)}. Return a list with one for each")
        return list(returned)

    def _result(self, example: _Loaded, returned: Any) -> Result:
        if not isinstance(returned, Iterator):
            return Result([] if returned is None else [self._values(example, returned)])
        parts, end = [], object()
        while (part := _guarded(lambda: next(returned, end))) is not end:
            parts += [] if part is None else [self._values(example, part)]
        return Result(parts, is_yielded=True)

    def _values(self, example: _Loaded, returned: Any) -> dict[str, Value]:
        """Stores the fields that have changed."""
        if not isinstance(returned, Mapping) or not all(isinstance(name, str) for name in returned):
            remedy = "Return a dict of fields by name, or None, or yield a dict for each part"
            raise self._unfit(example, f"{_described(returned)}. {remedy}")
        if "key" in (changed := example.changed(returned)):
            raise self._unfit(example, 'another "key", which a step cannot change. Leave it out')
        by_field: dict[str, Given] = defaultdict(dict)
        for name in sorted(returned, key=changed.__contains__):
            for field, own_name in self._fields.named(name):
                by_field[field.name][own_name] = returned[name]
            if FORM + name not in self._needs:
                self._needs[FORM + name] = self._fields.form_of(name)
        due = {field.name: field for name in changed for field, _ in self._fields.named(name)}
        values, sides, main = {}, example.sides, self._fields.main
        for field in sorted(due.values(), key=lambda field: field is not main):
            values[field.name] = self._stored(example, field, by_field[field.name], sides)
            if field is main and values[field.name].sides != sides:
                sides = values[field.name].sides
                if "boxes" in by_field:  # they may be the same numbers, and still cover other pixels
                    values["boxes"] = self._stored(example, self._fields.get("boxes"), by_field["boxes"], sides)
        return values

    def _stored(self, example: _Loaded, field: Field, returned: Given, sides: tuple[int, ...]) -> Value:
        try:
            body, value = field.encode(returned, example.given, sides)
            if len(body) >= MAX_BYTES:
                raise BadExample(f"takes {human_size(len(body))}, over the limit of 512 MiB. Yield it in parts")
        except BadExample as error:
            what = f'the "{field.name}" that the step {self._settings.run} returned {error}'
            raise TfbuildError(
                printable(f"for {example.call.key}, {what}.".replace("NAME/", f"{field.name}/"))
            ) from None
        if body:
            value.hash, value.size = self._setup.results.put(body), len(body)
        return value

    def _unfit(self, example: _Loaded, what: str) -> TfbuildError:
        return TfbuildError(printable(f"for {example.call.key}, the step {self._settings.run} returned {what}."))


class _Raised(Exception):
    """Carries what the user's code raised, which may be of any class."""


def _guarded(call: Callable[[], Any]) -> Any:
    try:
        return call()
    except BaseException as error:
        raise _Raised(error) from None


def _described(value: Any) -> str:
    return "None" if value is None else f"a value of the type {type(value).__name__}"
