"""The program that runs a user's script: `python runner.py SCRIPT DESCRIPTOR`. It imports nothing of tfbuild's.

It writes marshalled messages to the descriptor: ("example", a dict) for each example, and last either ("done", the
files of the imported modules) or ("error", (a line of the script, the cause)).
"""

import decimal
import marshal
import os
import sys
import traceback
import types
from collections.abc import Iterator, Mapping
from typing import Any


class _Refused(Exception):
    pass


def _plain(value: Any) -> Any:
    """Returns the value in Python's own basic types, such as a database's or numpy's values are not."""
    if value is None or type(value) in (str, bytes, int, float, bool):
        return value
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if isinstance(value, Mapping) or (hasattr(value, "keys") and hasattr(value, "__getitem__")):
        return {str(key): _plain(value[key]) for key in value.keys()}  # noqa: SIM118
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, set | frozenset):
        return sorted(map(_plain, value), key=repr)
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, decimal.Decimal | float):
        return float(value)
    if isinstance(value, int):
        return int(value)
    if isinstance(value, str):
        return str.__str__(value)
    for method in ("tolist", "isoformat"):
        if hasattr(value, method):
            return _plain(getattr(value, method)())
    raise _Refused(f"it yields a {type(value).__name__}. Turn that into text, bytes, a number, a list or a dict")


def _messages(script: str) -> Iterator[tuple[str, Any]]:
    sys.argv = [script]
    sys.path.insert(0, os.path.dirname(script))
    sys.modules["tfbuild_source"] = module = types.ModuleType("tfbuild_source")
    module.__file__, examples = script, None
    try:
        with open(script, "rb") as file:
            exec(compile(file.read(), script, "exec"), vars(module))
        if not callable(getattr(module, "examples", None)):
            raise _Refused("it has no function examples(). Add one that yields a dict for each image")
        if (examples := module.examples()) is None:
            raise _Refused("examples() returned nothing. Have it yield a dict for each image")
        for example in examples:
            yield "example", _plain(example)
    except _Refused as error:
        frame = getattr(examples, "gi_frame", None)
        yield "error", (frame.f_lineno if frame else 0, str(error))
    except (Exception, SystemExit) as error:
        yield "error", _described(error, script)
    else:
        yield (
            "done",
            [str(vars(each).get("__file__")) for each in [*sys.modules.values()] if type(each) is types.ModuleType],
        )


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


if __name__ == "__main__":
    try:
        with open(int(sys.argv[2]), "wb") as channel:
            os.set_inheritable(channel.fileno(), False)
            for message in _messages(sys.argv[1]):
                data = marshal.dumps(message, 2)  # later versions write equal values in different ways
                channel.write(len(data).to_bytes(8) + data)
    except (KeyboardInterrupt, BrokenPipeError):
        os._exit(1)
