"""The program that runs a user's script. It imports nothing of tfbuild's.

It is called as `python runner.py SCRIPT CHANNEL LOG FIELD...`. To the descriptor CHANNEL it writes marshalled messages:
("example", a dict) for each example, and last either ("done", None) or ("error", (a line of the script, the cause)).
To the descriptor LOG, unless that is -1, it writes the paths that the script uses.
A FIELD is bytes:NAME if its value is stored as bytes, or file:NAME if it is a file, which an array may stand for.
"""

import contextlib
import decimal
import importlib.util
import io
import marshal
import os
import sys
import traceback
import types
from collections.abc import Callable, Collection, Iterator, Mapping
from stat import S_ISDIR
from typing import Any

_stat = os.stat
_MAX_BYTES = 512 * 2**20  # of the arrays and files in one example


class _Refused(Exception):
    pass


def _plain(value: Any, bytes_fields: Collection[str], field: str = "") -> Any:
    """Returns the value in Python's own basic types, such as a database's or numpy's values are not.

    `field` is the one of `bytes_fields` that the value is in, if any.
    """
    if value is None or type(value) in (str, bytes, int, float, bool):
        return value
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if isinstance(value, Mapping) or (hasattr(value, "keys") and hasattr(value, "__getitem__")):
        items = ((str(key), value[key]) for key in value.keys())  # noqa: SIM118
        return {key: _plain(each, bytes_fields, key if key in bytes_fields else field) for key, each in items}
    if isinstance(value, list | tuple):
        return [_plain(each, bytes_fields, field) for each in value]
    if isinstance(value, set | frozenset):
        return sorted(_plain(list(value), bytes_fields, field), key=repr)
    if isinstance(value, os.PathLike):
        if field:
            raise _Refused(f'it yields a path as "{field}". Yield path.read_bytes(), or str(path) to store the name')
        return os.fsdecode(value)
    if isinstance(value, decimal.Decimal | float):
        return float(value)
    if isinstance(value, int):
        return int(value)
    if isinstance(value, str):
        return str.__str__(value)
    if hasattr(value, "isoformat"):
        return value.isoformat()
    if hasattr(value, "tolist"):
        listed = _plain(value.tolist(), bytes_fields, field)
        if field and isinstance(listed, list) and not all(isinstance(each, str | bytes) for each in listed):
            raise _Refused(
                f'it yields an array as "{field}", which would be stored as text. '
                "Yield array.tobytes(), or give the feature a type of number"
            )
        return listed
    raise _Refused(f"it yields a {type(value).__name__}. Turn that into text, bytes, a number, a list or a dict")


def _with_arrays_saved(example: Any, file_fields: Collection[str]) -> Any:
    """Returns the example with the bytes of a `.npy` file in place of each array that stands for a file."""
    if not isinstance(example, Mapping):
        return example
    files = {name: example[name] for name in file_fields if name in example}
    arrays = [name for name, value in files.items() if not isinstance(value, str | bytes) and _is_array(value)]
    size = sum(len(value) if isinstance(value, bytes) else getattr(value, "nbytes", 0) for value in files.values())
    if size >= _MAX_BYTES:
        name = f'the example "{example["key"]}"' if "key" in example else "an example"
        raise _Refused(f"{name} has {size:,} bytes of files and arrays, over the limit of 512 MiB. Divide it")
    for name in arrays:
        import numpy

        if (array := numpy.asarray(files[name])).dtype.hasobject:
            raise _Refused(f'it yields an array of Python objects as "{name}". Yield an array of numbers')
        numpy.save(file := io.BytesIO(), array, allow_pickle=False)
        example = {**example, name: file.getvalue()}
    return example


def _is_array(value: Any) -> bool:
    return hasattr(value, "__array__") or hasattr(value, "__array_interface__")


class _PathLog:
    """Notes how each path is used, and when it had last changed. Forked processes write to the same descriptor."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._seen = descriptor, set[tuple[str, str]]()

    def install(self) -> None:
        sys.addaudithook(self._audit)
        for name in ("stat", "lstat", "access"):  # tests of a path raise no audit event
            setattr(os, name, self._noting(getattr(os, name)))

    def _noting(self, test: Callable[..., Any]) -> Callable[..., Any]:
        def noting(path: Any, *arguments: Any, **options: Any) -> Any:
            self._note("test", path)
            return test(path, *arguments, **options)

        for supported in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks, os.supports_effective_ids):
            if test in supported:
                supported.add(noting)
        return noting

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        match event, arguments:
            case "open", (path, _, flags):
                if flags & (os.O_TRUNC | os.O_EXCL):
                    self._note("make", path)
                elif flags & os.O_ACCMODE != os.O_WRONLY:
                    self._note("read", path)
            case "os.mkdir", (path, *_):
                self._note("make", path)
            case "import", (_, path, *_) if path:  # a compiled extension
                self._note("read", path)
            case "os.listdir" | "os.scandir", (path,):
                if "importlib" not in sys._getframe(1).f_code.co_filename:  # which lists every folder in sys.path
                    self._note("list", "." if path is None else path)
            case "sqlite3.connect", (database,):  # it opens its files from C
                from urllib.parse import unquote, urlsplit

                name = os.fsdecode(database)
                for ending in ("", "-wal"):
                    self._note("read", (unquote(urlsplit(name).path) if name.startswith("file:") else name) + ending)

    def _note(self, use: str, given: Any) -> None:
        try:
            path = os.path.join(os.getcwd(), os.fsdecode(given))
        except (TypeError, OSError):  # a descriptor, or a working folder that is gone
            return
        with contextlib.suppress(ValueError):  # Python reads a module's compiled copy in place of the module
            path = importlib.util.source_from_cache(path) if path.endswith(".pyc") else path
        if (use, path) in self._seen or "\0" in path:
            return
        self._seen.add((use, path))
        ctime_ns = None
        with contextlib.suppress(OSError):
            status = _stat(path)
            if S_ISDIR(status.st_mode) and use in ("read", "make"):  # tempfile opens its folder, for example
                return
            ctime_ns = status.st_ctime_ns
        os.write(self._descriptor, marshal.dumps((use, path, ctime_ns)))


def _messages(script: str, fields: Collection[str]) -> Iterator[tuple[str, Any]]:
    bytes_fields = {each.removeprefix("bytes:") for each in fields if each.startswith("bytes:")}
    file_fields = {each.removeprefix("file:") for each in fields if each.startswith("file:")} - bytes_fields
    sys.argv = [script]
    sys.path.insert(0, os.path.dirname(script))
    sys.modules["tfbuild_source"] = module = types.ModuleType("tfbuild_source")
    module.__file__, examples = script, None
    try:
        with open(script, "rb") as file:
            exec(compile(file.read(), script, "exec"), vars(module))
        if not callable(getattr(module, "examples", None)):
            raise _Refused("it has no function examples(). Add one that yields a dict for each example")
        if (examples := module.examples()) is None:
            raise _Refused("examples() returned nothing. Have it yield a dict for each example")
        for example in examples:
            yield "example", _plain(_with_arrays_saved(example, file_fields), bytes_fields)
    except _Refused as error:
        frame = getattr(examples, "gi_frame", None)
        yield "error", (frame.f_lineno if frame else 0, str(error))
    except (Exception, SystemExit) as error:
        yield "error", _described(error, script)
    else:
        yield "done", None


def _described(error: BaseException, script: str) -> tuple[int, str]:
    """Returns the last line of the script that the error passed, and what it says."""
    frames = traceback.extract_tb(error.__traceback__)
    line = next((frame.lineno or 0 for frame in reversed(frames) if frame.filename == script), 0)
    if isinstance(error, SyntaxError) and error.filename == script:
        return error.lineno or 0, f"SyntaxError: {error.msg}"
    inner = (
        f" (in {frames[-1].filename}, line {frames[-1].lineno})"
        if frames[-1].filename not in (script, __file__)
        else ""
    )
    return line, f"{type(error).__name__}: {error}{inner}"


def _main(script: str, descriptor: int, log: int, fields: Collection[str]) -> None:
    # No child may keep the channel open, or the build would not notice that this process has died.
    os.set_inheritable(descriptor, False)
    nowhere = os.open(os.devnull, os.O_WRONLY)
    os.register_at_fork(after_in_child=lambda: os.dup2(nowhere, descriptor, inheritable=False))
    if log >= 0:
        _PathLog(log).install()
    with open(descriptor, "wb", closefd=False) as channel:
        for message in _messages(script, fields):
            data = marshal.dumps(message, 2)  # later versions write equal values in different ways
            channel.write(len(data).to_bytes(8) + data)


if __name__ == "__main__":
    try:
        _main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), frozenset(sys.argv[4:]))
    except (KeyboardInterrupt, BrokenPipeError):
        os._exit(1)
