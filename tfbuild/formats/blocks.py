"""The seam between a format and the scan: a format splits its source into blocks, and only changed ones are parsed."""

import contextlib
import os
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec import Struct

from tfbuild.fs.dependencies import Dependency
from tfbuild.fs.source_files import SourceFiles
from tfbuild.hashing import digest
from tfbuild.model.examples import Input
from tfbuild.text import printable, some

T = TypeVar("T")
Read = Callable[[str], bytes]  # takes an absolute path. The block then depends on that file

_MOST_NAMED = 3
_pack = msgspec.msgpack.Encoder(enc_hook=os.fsencode).encode


def _as_it_is(run: Any, *_: object) -> Any:
    return run


class Block(Struct):
    """A run of a source, and the two steps that turn it into inputs. Either step may be left out.

    `parse(run, settings, read)` is a pure function at the top of a module, so another process may call it. `link`
    takes its result and does what needs the index or the image folders, as `NamedImages.link` does. The settings hold
    no set, since its order, and so their hash, differs from one process to the next.

    The scan skips both while the run, the settings, `dataset.toml`, the files that were read and the answers to
    `BlockLog.question` stay the same. So `link` must leave nothing behind but its remarks: no warning, class or
    decision. If it has to do more, or to look at more, it calls `BlockLog.read_every_time`.
    """

    run: Any  # plain data, or something with a length and a `hash` of its content, such as a `JsonRun`
    settings: Any = None  # plain data
    parse: Callable[[Any, Any, Read], Iterable[Any]] = _as_it_is
    link: Callable[[Any], Iterable[Input]] = _as_it_is
    line: int = 0  # where it starts in its file. Then each `where` ends in a line's number, which moves with the block

    def inputs(self, files: SourceFiles) -> Iterable[Input]:
        return self.link(self.parse(self.run, self.settings, files.read_bytes))


# What `Source.read` yields. The blocks of a list are parsed on all cores, and linked in their order.
Reading = Iterator[Input | Block | list[Block]]


class HashedRun(Struct):
    """A run whose items are not plain data, or hold line numbers that may move."""

    hash: str
    items: list[Any]

    def __len__(self) -> int:
        return len(self.items)


class Remark(NamedTuple):
    """What a parse yields in place of calling `BlockLog.remark`."""

    topic: str
    subject: str = ""


def key_of(*values: object) -> str:
    """Returns a hash of plain data and paths. Unlike `digest_of`, it takes any file name and any number."""
    try:
        return digest(_pack(values))
    except (UnicodeError, OverflowError):
        import pickle

        return digest(pickle.dumps(values))


def moved_by(where: str, lines: int) -> str:
    """Returns the `where` of an input whose block has moved."""
    return re.sub(r"[0-9]+$", lambda number: str(int(number[0]) + lines), where) if lines else where


def inputs_of(reading: Reading, files: SourceFiles) -> Iterator[Input]:
    """Reads every block."""
    for item in reading:
        for each in item if isinstance(item, list) else [item]:
            yield from each.inputs(files) if isinstance(each, Block) else [each]


class Cases(Struct, array_like=True):
    """How often a remark was made, and the first few subjects."""

    count: int = 0
    first: list[str] = []

    def some(self) -> str:
        return some(self.first, total=self.count)


class BlockRecord(Struct):
    """What reading one block did, besides giving its inputs."""

    remarks: dict[str, Cases] = {}
    answers: dict[str, bool] = {}
    reusable: bool = True


class BlockLog:
    """Carries what a block's reading says or asks over to the readings that skip that block."""

    def __init__(self, files: SourceFiles) -> None:
        self._files = files
        self._remarks: dict[str, Cases] = {}
        self._questions: dict[str, Callable[[], bool]] = {}
        self._record = BlockRecord()
        self._part_dependencies = files.dependencies
        self.image_folders = ""  # a hash of where `NamedImages` now looks, which is part of each key
        self.earlier_summaries: dict[str, bytes] = {}
        self.summaries: dict[str, bytes] = {}

    # For formats

    def remark(self, topic: str, subject: str = "") -> None:
        """Counts one case, for a warning that the format gives after its last block."""
        for remarks in (self._remarks, self._record.remarks):
            _add(remarks, topic, 1, [printable(subject)])

    def link(self, parsed: Iterable[T | Remark]) -> Iterator[T]:
        """Counts the remarks among the results of a parse, and yields the others."""
        for each in parsed:
            if isinstance(each, Remark):
                self.remark(*each)
            else:
                yield each

    def take_remarks(self, topic: str) -> Cases | None:
        """Returns the cases so far, also those of blocks that were skipped, and starts counting again."""
        return self._remarks.pop(topic, None)

    def take_topics(self, start: str) -> list[str]:
        """Like `take_remarks` for all the topics that start alike. Returns the rest of their names."""
        topics = sorted(topic for topic in self._remarks if topic.startswith(start))
        return [topic.removeprefix(start) for topic in topics if self._remarks.pop(topic)]

    def question(self, name: str, work_out: Callable[[], bool]) -> Callable[[], bool]:
        """Returns a function through which blocks ask about the whole source. Another answer has them read again."""

        @cache
        def answer() -> bool:
            of_block, self._files.dependencies = self._files.dependencies, self._part_dependencies
            try:
                return work_out()
            finally:
                self._files.dependencies = of_block

        def ask() -> bool:
            self._record.answers[name] = answer()
            return self._record.answers[name]

        self._questions[name] = answer
        return ask

    def summary(self, key: str, work_out: Callable[[], T], kind: type[T]) -> T:
        """Returns a small fact about a block, such as the classes in it, which is worked out once for each key."""
        if packed := self.summaries.get(key) or self.earlier_summaries.get(key):
            self.summaries[key] = packed
            return msgspec.msgpack.decode(packed, type=kind)
        value = work_out()
        with contextlib.suppress(UnicodeError):
            self.summaries[key] = msgspec.msgpack.encode(value)
        return value

    def read_every_time(self) -> None:
        """Says that the block at hand depends on more than its run and settings, or has other effects."""
        self._record.reusable = False

    # For the scan

    @contextlib.contextmanager
    def recording(self) -> Iterator[tuple[BlockRecord, list[Dependency]]]:
        """Surrounds the reading of a block. Afterwards the list has the files that it read."""
        record, read = BlockRecord(), list[Dependency]()
        self._record, self._files.dependencies = record, read
        try:
            yield record, read
        finally:
            self._record, self._files.dependencies = BlockRecord(), self._part_dependencies
        others = [each for each in read if each.aspect != "content"]
        if others or self._files.checks_spelling:
            record.reusable = False
            self._part_dependencies += others
            read[:] = (each for each in read if each.aspect == "content")

    def has_same_answers(self, record: BlockRecord) -> bool:
        questions = self._questions
        return all(name in questions and questions[name]() == answer for name, answer in record.answers.items())

    def replay(self, record: BlockRecord) -> None:
        for topic, cases in record.remarks.items():
            _add(self._remarks, topic, cases.count, cases.first)


def _add(remarks: dict[str, Cases], topic: str, count: int, subjects: list[str]) -> None:
    cases = remarks.get(topic) or remarks.setdefault(topic, Cases())
    cases.count += count
    cases.first += subjects[: _MOST_NAMED - len(cases.first)]
