"""The index's files: `index.json`, and under `index/` a JSON Lines list for each shard."""

import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from tfbuild.config.paths import DROP_IN_PREFIX
from tfbuild.errors import TfbuildError
from tfbuild.fs.disk import names_in
from tfbuild.hashing import digest, digest_of
from tfbuild.model.index import FORMAT, Decision, Index, Member, Removed, Skipped, Slot
from tfbuild.model.names import name_problem, split_problem
from tfbuild.text import shown

INDEX = "index.json"
REMOVED = "index/removed.jsonl"
SKIPPED = "index/skipped.jsonl"
DECISIONS = "index/decisions.jsonl"
LIST_NAME = re.compile(r"(.+-\d{5}|removed|skipped|decisions)\.jsonl")

Row = TypeVar("Row", Member, Removed, Skipped, Decision)
CONFLICT = re.compile(rb"^(<{7}|>{7}) ", re.MULTILINE)
# A field that is added later goes after these and stays out of the seal, so that older readers can ignore it.
_SEALED_FIELDS = {
    "Index": 14,
    "RecordSpec": 4,
    "BuildSettings": 9,
    "FeatureSpec": 2,
    "Label": 4,
    "Split": 5,
    "Sizing": 3,
    "Shard": 9,
}
_RESTORE = (
    "The index holds the splits and the label ids, so it is never rebuilt silently. After a merge, rebase or "
    "cherry-pick, run `tfbuild resolve`. Otherwise restore it from git "
    "(git checkout -- {folder}), or start over with `tfbuild build --fresh`."
)


def list_name(slot: Slot) -> str:
    return f"index/{slot.split}-{slot.position:05d}.jsonl"


def list_hashes(index: Index) -> dict[str, str]:
    """The hash of each list that belongs to an index, by its path below the index's folder."""
    hashes = {list_name(slot): shard.members for slot, shard in index.shards()}
    others = {REMOVED: index.removed, SKIPPED: index.skipped, DECISIONS: index.decisions}
    return hashes | {name: hash for name, hash in others.items() if hash}


def encode_list(rows: Sequence[Row], kind: type[Row]) -> bytes:
    encoder = msgspec.json.Encoder()
    return encoder.encode({"columns": kind.__struct_fields__}) + b"\n" + encoder.encode_lines(rows)


def decode_list(data: bytes, kind: type[Row]) -> list[Row]:
    """Raises ValueError."""
    header, _, body = data.partition(b"\n")
    columns = msgspec.json.decode(header, type=_ListHeader).columns
    if (
        columns == kind.__struct_fields__[: len(columns)]
        or columns[: len(kind.__struct_fields__)] == kind.__struct_fields__
    ):
        return msgspec.json.Decoder(kind).decode_lines(body)
    order = [columns.index(name) for name in kind.__struct_fields__]
    rows = msgspec.json.Decoder(list).decode_lines(body)
    return msgspec.convert([[row[at] for at in order if at < len(row)] for row in rows], list[kind])  # type: ignore[valid-type]


class _ListHeader(msgspec.Struct):
    columns: tuple[str, ...]


class _Envelope(msgspec.Struct):
    format: int
    seal: str = ""
    full_seal: str = ""


def encode_index(index: Index) -> bytes:
    """JSON with one line for each shard and each label, so that a diff is as small as the change."""

    def lay_out(value: Any, depth: int, name: str) -> str:
        if not value or not (depth == 0 or name in ("splits", "labels", "box_labels", "shards", "features", "split")):
            return msgspec.json.format(msgspec.json.encode(value), indent=0).decode()
        if isinstance(value, list):
            lines, ends = [lay_out(item, depth + 1, "") for item in value], "[]"
        else:
            inner = {"splits": "split", "features": "feature"}.get(name)
            lines = [f"{lay_out(key, 1, '')}: {lay_out(item, depth + 1, inner or key)}" for key, item in value.items()]
            ends = "{}"
        indent = "  " * depth
        return f"{ends[0]}\n{indent}  " + f",\n{indent}  ".join(lines) + f"\n{indent}{ends[1]}"

    fields = msgspec.to_builtins(index) | {"seal": _seal(index), "full_seal": _full_seal(index)}
    if not index.minor:
        fields = {name: value for name, value in fields.items() if name not in ("minor", "decisions", "full_seal")}
    return (lay_out(fields, 0, "") + "\n").encode()


def _full_seal(index: Index) -> str:
    """Also covers the fields that the first release's seal leaves out."""
    return digest_of(_seal(index), index.minor, index.decisions) if index.minor or index.decisions else ""


def _seal(index: Index) -> str:
    """Catches an edit or a flipped bit that leaves valid JSON."""

    def sealed(value: object) -> object:
        if isinstance(value, msgspec.Struct):
            fields = msgspec.structs.astuple(value)[: _SEALED_FIELDS[type(value).__name__]]
            return [sealed(field) for field in fields]
        if isinstance(value, dict):
            return {key: sealed(item) for key, item in value.items()}
        return [sealed(item) for item in value] if isinstance(value, list) else value

    return digest_of(sealed(index))


def decode_index(data: bytes, path: Path) -> Index:
    """`path` is for messages."""
    data = data.removeprefix(b"\xef\xbb\xbf")
    try:
        envelope = msgspec.json.decode(data, type=_Envelope)
        if envelope.format > FORMAT:
            raise TfbuildError(
                f"{shown(path)} has format {envelope.format}, from a newer tfbuild; this one reads format {FORMAT}. "
                "Upgrade tfbuild."
            )
        index = msgspec.json.decode(data, type=Index)
        _check_names(index)
        if envelope.format != FORMAT or (envelope.seal, envelope.full_seal) != (_seal(index), _full_seal(index)):
            raise ValueError("it was changed after tfbuild wrote it")
    except (ValueError, OverflowError, RecursionError) as error:
        raise _damaged(path, path.parent, data, str(error)) from None
    return index


def _check_names(index: Index) -> None:
    """An index comes from other people, and its names become paths."""
    problems = [(name, split_problem(name)) for name in index.splits]
    problems += [(shard.name, name_problem(shard.name)) for _, shard in index.shards()]
    for name, problem in problems:
        if problem:
            raise ValueError(f"{name!r:.80} is not a safe name")


def _damaged(path: Path, folder: Path, data: bytes, cause: str) -> TfbuildError:
    if CONFLICT.search(data):
        return TfbuildError(f"{shown(path)} has a merge conflict. Run `tfbuild resolve`, which joins the two sides.")
    if data.startswith(b"version https://git-lfs"):
        return TfbuildError(f"{shown(path)} is a Git LFS pointer, not the file itself. Run `git lfs pull`.")
    return TfbuildError(f"{shown(path)} is damaged: {cause}. {_RESTORE.format(folder=shown(folder))}")


class IndexFiles:
    """An index and its lists. Without an `index.json`, `index` is None and there are no lists."""

    def __init__(self, folder: Path, overlay: Path | None = None) -> None:
        """Files under `overlay`, an unfinished publication, stand in for those under `folder`."""
        self.folder, self._overlay = folder, overlay
        self._parsed: dict[str, list[Any]] = {}
        self.data = self.read(INDEX)
        self.index = None if self.data is None else decode_index(self.data, folder / INDEX)
        self._hashes = list_hashes(self.index) if self.index else {}

    @classmethod
    def required(cls, folder: Path) -> "IndexFiles":
        files = cls(folder)
        files.require()
        return files

    @property
    def is_pending(self) -> bool:
        return self.path(INDEX) != self.folder / INDEX

    def require(self) -> Index:
        if self.index is None:
            raise TfbuildError(f"{shown(self.folder / INDEX)} is missing. Run `doit` to build the dataset first.")
        return self.index

    def refuse_if_lost(self) -> None:
        if self.index is None and any(map(LIST_NAME.fullmatch, names_in(self.folder / "index"))):
            raise _damaged(self.folder / INDEX, self.folder, b"", "it is missing, though its lists are there")

    def path(self, name: str) -> Path:
        return self._overlay / name if self._overlay and (self._overlay / name).exists() else self.folder / name

    def read(self, name: str) -> bytes | None:
        try:
            return self.path(name).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def raw_list(self, name: str) -> bytes:
        """A list's bytes, checked against `index.json`."""
        data = self.read(name)
        if data is not None and digest(data) != self._hashes[name]:
            data = data.replace(b"\r\n", b"\n")  # a copy that went through Windows
            if digest(data) != self._hashes[name]:
                raise _damaged(self.folder / name, self.folder, data, f"it does not match {INDEX}")
        if data is None:
            raise _damaged(self.folder / name, self.folder, b"", "it is missing")
        return data

    def _rows(self, name: str, kind: type[Row]) -> list[Row]:
        if name not in self._hashes:
            return []
        try:
            return decode_list(self.raw_list(name), kind)
        except (ValueError, RecursionError) as error:
            raise _damaged(self.folder / name, self.folder, b"", str(error)) from None

    def _remembered(self, name: str, kind: type[Row]) -> list[Row]:
        if name not in self._parsed:
            self._parsed[name] = self._rows(name, kind)
        return self._parsed[name]

    def members(self, slot: Slot) -> list[Member]:
        name = list_name(slot)
        if name not in self._parsed:
            for member in self._remembered(name, Member):  # these repeat, and a million copies add up
                member.source, member.annotation = sys.intern(member.source), sys.intern(member.annotation)
                member.label = member.label and sys.intern(member.label)
        return self._parsed[name]

    def all_members(self) -> Iterator[tuple[Slot, Member]]:
        """One list at a time, keeping none."""
        for slot, _ in self.index.shards() if self.index else ():
            for member in self._rows(list_name(slot), Member):
                yield slot, member

    def mentioning(self, words: Iterable[str]) -> list[Slot]:
        needles = [msgspec.json.encode(word)[1:-1] for word in words]
        if not needles or self.index is None:
            return []
        slots = (slot for slot, _ in self.index.shards())
        return [slot for slot in slots if any(map(self.raw_list(list_name(slot)).__contains__, needles))]

    def removed(self) -> list[Removed]:
        return self._remembered(REMOVED, Removed)

    def skipped(self) -> list[Skipped]:
        return self._remembered(SKIPPED, Skipped)

    def decisions(self) -> list[Decision]:
        return self._remembered(DECISIONS, Decision)


class NoIndex(IndexFiles):
    """What `--fresh` plans against."""

    def read(self, name: str) -> bytes | None:
        return None


def index_folders(folder: Path) -> list[Path]:
    """The folders that hold an index for the shards in this one: itself, or those of drop-in commands."""
    if (folder / INDEX).is_file():
        return [folder]
    hidden = (folder / name for name in names_in(folder) if name.startswith(DROP_IN_PREFIX))
    return [each for each in hidden if (each / INDEX).is_file()]
