"""Reads a pickled dict without the unpickler: nothing is imported, called or even hashed, so nothing can run.

Hashing matters too: a few bytes of pickle can describe a tuple whose hash takes years, or overflows the stack.
"""

import codecs
import io
import pickletools
import re
import struct
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

_OPCODES = {opcode.code.encode("latin-1"): opcode for opcode in pickletools.opcodes}
_LITERAL = re.compile(r"(SHORT_)?(BIN)?(INT[12]?|LONG[14]?|FLOAT|UNICODE8?|BYTES8?|STRING)")
_LITERALS = frozenset(opcode.name for opcode in pickletools.opcodes if _LITERAL.fullmatch(opcode.name))
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_NUMPY_FORMATS = {"i1": "b", "i2": "h", "i4": "i", "i8": "q", "f2": "e", "f4": "f", "f8": "d", "b1": "?"}
_NUMPY_FORMATS |= {"u1": "B", "u2": "H", "u4": "I", "u8": "Q"}
_REMEDY = "Pickle a plain {filename: label} dict"


class PickleError(Exception):
    """A pickle cannot be read. The message continues a sentence that starts with the file's name."""


class _Dict(Struct, eq=False):
    items: list[Any]  # keys and values in turn


class _Name(Struct, eq=False):
    """A class or a function that the pickle refers to."""

    module: str
    name: str


class _Dtype(Struct, eq=False):
    code: str
    order: str = "<"


def read_pairs(data: bytes) -> Iterator[tuple[Any, Any]]:
    """Yields the items of the dict, or of several that were dumped into one file. Raises PickleError."""
    if data.isascii() and data.count(b"\r\n") == data.count(b"\n"):  # protocol 0, written as text on Windows
        data = data.replace(b"\r\n", b"\n")
    stream, end = io.BytesIO(data), len(data.rstrip())
    machine = _Machine(stream, budget=32 * len(data))
    while not stream.tell() or stream.tell() < end:
        try:
            result = machine.run()
        except (ValueError, TypeError, LookupError, AttributeError, OverflowError, struct.error):
            raise PickleError(
                f"is not a pickle, or is cut short or damaged (at byte {stream.tell():,}). "
                "Write it with pickle.dump, uncompressed"
            ) from None
        if not isinstance(result, _Dict):
            raise PickleError(f"holds no dict. {_REMEDY}")
        yield from zip(result.items[::2], result.items[1::2], strict=False)


class _Machine:
    """The pickle machine, for plain data. The few constructors that it knows are imitated."""

    def __init__(self, stream: io.BytesIO, budget: int) -> None:
        self._stream, self._budget = stream, budget

    def run(self) -> Any:
        stack: list[Any] = []
        below_marks: list[list[Any]] = []
        memo: dict[int, Any] = {}
        while True:
            name, argument = self._instruction()
            if name in _LITERALS or name in _CONSTANTS:
                stack.append(_CONSTANTS.get(name, argument))
            elif name in ("MEMOIZE", "BINPUT", "LONG_BINPUT", "PUT"):
                memo[len(memo) if argument is None else argument] = stack[-1]
            elif name in ("BINGET", "LONG_BINGET", "GET"):
                stack.append(memo[argument])
            elif name == "MARK":
                below_marks.append(stack)
                stack = []
            elif name in ("TUPLE", "LIST", "DICT", "SETITEMS", "APPENDS"):
                marked, stack = stack, below_marks.pop()
                _collect(name, marked, stack)
            elif name == "STOP":
                return stack.pop()
            else:
                self._step(name, argument, stack)

    def _instruction(self) -> tuple[str, Any]:
        opcode = _OPCODES[self._stream.read(1)]
        if opcode.name == "STRING":  # Python 2's str is bytes, which pickletools would take for ASCII
            return opcode.name, codecs.escape_decode(self._stream.readline()[1:-2], "strict")[0]
        argument: Any = opcode.arg.reader(self._stream) if opcode.arg else None
        return opcode.name, argument.encode("latin-1") if opcode.name.endswith("STRING") else argument

    def _step(self, name: str, argument: Any, stack: list[Any]) -> None:
        match name:
            case "PROTO" | "FRAME":
                pass
            case "EMPTY_DICT" | "EMPTY_LIST":
                _collect(name.removeprefix("EMPTY_"), [], stack)
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                _collect("TUPLE", _take(stack, int(name[-1])), stack)
            case "SETITEM" | "APPEND":
                _collect(f"{name}S", _take(stack, 2 if name == "SETITEM" else 1), stack)
            case "GLOBAL" | "STACK_GLOBAL":
                module, member = argument.split(" ") if name == "GLOBAL" else _take(stack, 2)
                stack.append(_Name(_text(module[:200]), _text(member[:200])))
            case "REDUCE" | "NEWOBJ":
                stack.append(self._imitate(*_take(stack, 2)))
            case "BUILD":
                state = stack.pop()
                if isinstance(stack[-1], _Dtype):
                    stack[-1].order = ">" if state[1] in (">", b">") else "<"
            case _:
                if self._stream.tell() < 8:
                    raise ValueError  # many files start with a byte that happens to be an instruction
                raise PickleError(f"holds more than plain data (the instruction {name}), and is not loaded. {_REMEDY}")

    def _imitate(self, function: _Name, arguments: tuple[Any, ...]) -> Any:
        # The pickle can name one large argument over and over.
        self._budget -= sum(1 + len(each) if isinstance(each, str | bytes | list) else 1 for each in arguments)
        if self._budget < 0:
            raise PickleError(f"would unfold to far more than its own size, and is not loaded. {_REMEDY}")
        match function.module.partition(".")[0], function.name, arguments:
            case "numpy", "scalar", (_Dtype() as dtype, bytes(data)):
                return _numpy_scalar(dtype, data)
            case "numpy", "dtype", (str() | bytes() as code, *_):
                return _Dtype(_text(code))
            case "_codecs", "encode", (str(text), "latin1"):  # Python 3's bytes, in the protocols of Python 2
                return text.encode("latin-1")
            case "builtins" | "__builtin__", "bytes", ():
                return b""
            case "collections", "OrderedDict" | "defaultdict", () | (_Name() | None,):
                return _Dict([])
            case "collections", "OrderedDict", (list(pairs),):
                return _Dict([each for key, value in pairs for each in (key, value)])
            case "collections", "Counter", (_Dict() as counts,):
                return counts
            case "pathlib", "PosixPath" | "WindowsPath" | "PurePosixPath" | "PureWindowsPath", _:
                return "/".join(arguments).replace("//", "/")
            case "numpy", "_reconstruct" | "_frombuffer", _:
                raise PickleError(f"holds a numpy array. {_REMEDY}, with int(label) for each label")
        raise PickleError(f"asks to run {function.module}.{function.name}, and nothing in a pickle is run. {_REMEDY}")


def _take(stack: list[Any], count: int) -> list[Any]:
    return [stack.pop() for _ in range(count)][::-1]


def _collect(name: str, items: list[Any], stack: list[Any]) -> None:
    if name in ("DICT", "SETITEMS") and len(items) % 2:
        raise ValueError
    if name == "SETITEMS":
        stack[-1].items.extend(items)
    elif name == "APPENDS":
        stack[-1].extend(items)
    else:
        stack.append(_Dict(items) if name == "DICT" else tuple(items) if name == "TUPLE" else items)


def _text(value: str | bytes) -> str:
    return value if isinstance(value, str) else value.decode("latin-1")


def _numpy_scalar(dtype: _Dtype, data: bytes) -> Any:
    if dtype.code[0] == "S":
        return data.rstrip(b"\0")
    if dtype.code[0] == "U":
        return data.decode("utf-32-be" if dtype.order == ">" else "utf-32-le").rstrip("\0")
    if dtype.code not in _NUMPY_FORMATS:
        raise PickleError(f"holds a numpy value of the type {dtype.code:.20}. {_REMEDY}")
    return struct.unpack(dtype.order + _NUMPY_FORMATS[dtype.code], data)[0]
