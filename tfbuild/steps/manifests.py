"""Decides whether a step is still the one whose results the index has, without importing any of its code.

A step's *manifest* has a hash of each thing that decides its results, by the name that messages give it. Some are known
from the settings. The others, its `needs`, show only as it runs: the modules that it imports from the repo, and how
records hold the fields that it returns. The index keeps the manifest and the results under an id for that version.
"""

import ast
import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from tfbuild.errors import ConfigError, TfbuildError, explained
from tfbuild.fs import disk
from tfbuild.fs.dependencies import settled_stamp
from tfbuild.fs.file_system import LOCAL_DISK
from tfbuild.fs.source_files import FilesWithHidden
from tfbuild.fs.stamps import DISTRUSTED
from tfbuild.hashing import digest, digest_of
from tfbuild.index.files import IndexFiles
from tfbuild.model.index import STEP, Decision
from tfbuild.model.names import LFS_POINTER
from tfbuild.model.settings import StepSettings
from tfbuild.steps import tiles
from tfbuild.steps.fields import Fields
from tfbuild.store import Store, pack
from tfbuild.text import printable, shown

Manifest = dict[str, str]
TILE = "tfbuild.steps:tile"
CODE, FORM = "the module ", "the storage of "  # how the names of `needs` start
_RUN, _RESULT = "its name", "result"
_TOPIC = "steps"
_DOWNLOAD_NOTES = "/.cache/huggingface/download/"  # where its client notes the time at which each file came
# With any of these, a function can be reached without its name in the code.
_LOOK_UPS_BY_TEXT = {"globals", "vars", "locals", "eval", "exec", "__import__", "import_module", "modules"}
_WAYS_TO_THE_MODULE = {"modules", "import_module", "getmodule", "__globals__", "f_globals"}


class Step(Struct):
    settings: StepSettings
    code: bytes  # of its script, if it names one
    manifest: Manifest  # without its needs. A blank hash stands for files that this machine lacks
    id: str
    needs: Manifest
    change: str  # what differs from the index, if that has no results of this version

    @property
    def name(self) -> str:
        return printable(self.settings.run)

    @property
    def returns(self) -> list[str]:
        """The names of the fields that it has returned so far."""
        return [name.removeprefix(FORM) for name in self.needs if name.startswith(FORM)]

    def decisions(self, results: dict[str, str]) -> Iterator[Decision]:
        topic = f"{STEP} {self.id}"
        yield from (Decision("", topic, name, hash) for name, hash in (self.manifest | self.needs).items())
        topic = f"{_RESULT} {self.id}"
        yield from (Decision("", topic, input, result) for input, result in results.items())

    def results_in(self, index: IndexFiles) -> dict[str, str]:
        """Returns the text of each result, by the hash of its input."""
        topic, rows = f"{_RESULT} {self.id}", () if self.change else index.decisions()
        return {row.subject: row.value for row in rows if row.topic == topic}


class Steps:
    """The steps of a dataset, as its files are today."""

    def __init__(self, folder: Path, fields: Fields, store: Store) -> None:
        self._folder, self.fields, self._store = folder, fields, store
        self._needs: Manifest = {}
        self.all: list[Step] = []
        self.absent: list[str] = []  # the `depends` that match no file here

    def load(self, settings: tuple[StepSettings, ...], index: IndexFiles) -> None:
        indexed = self._manifests_in(index)
        self.all = [self._step(each, indexed) for each in settings]

    def state(self) -> list[object]:
        return [(step.id, step.manifest, step.needs) for step in self.all]

    def hold(self, needs: Manifest) -> bool:
        return all(self._need(name) == hash for name, hash in needs.items())

    def _need(self, name: str) -> str:
        if name not in self._needs:
            if name.startswith(FORM):
                self._needs[name] = self.fields.form_of(name.removeprefix(FORM))
            else:
                with explained(path := self._folder / name.removeprefix(CODE)):
                    self._needs[name] = module_hash(path)
        return self._needs[name]

    def _manifests_in(self, index: IndexFiles) -> dict[str, Manifest]:
        """The store has them too, since a build with no work should not read a row for each example."""
        key = index.index.decisions if index.index else ""
        stored = self._store.load(_TOPIC, "manifests", tuple[str, dict[str, Manifest]])
        if stored and stored[0] == key:
            return stored[1]
        manifests: dict[str, Manifest] = defaultdict(dict)
        for row in index.decisions():
            if row.topic.startswith(f"{STEP} "):
                manifests[row.topic.partition(" ")[2]][row.subject] = row.value
        self._store.put(_TOPIC, "manifests", pack((key, manifests)))
        return manifests

    def _step(self, settings: StepSettings, indexed: dict[str, Manifest]) -> Step:
        code, manifest = self._read(settings)
        versions = []
        for id, then in indexed.items():
            if then.get(_RUN) == settings.run:
                needs = {name: self._need(name) for name in then if name.startswith((CODE, FORM))}
                now = {name: hash or then.get(name, "") for name, hash in manifest.items()}
                changed = [name for name in sorted({*now, *then}) if (now | needs).get(name) != then.get(name)]
                if not changed:
                    return Step(settings, code, now, id, needs, "")
                versions.append((len(changed), changed, digest_of(needs)))
        _, changed, needs_hash = min(versions, default=(0, [], ""))
        change = f"{printable(' and '.join(changed))} changed" if changed else "it has not run yet"
        return Step(settings, code, manifest, digest_of(manifest, needs_hash)[:12], {}, change)

    def _read(self, settings: StepSettings) -> tuple[bytes, Manifest]:
        manifest = {
            _RUN: settings.run,
            # As text, since the function also sees the order of a table, and whether a date is in quotes.
            "its params": digest_of({name: ascii(value) for name, value in settings.params.items()}),
            "its uses": digest_of(None if settings.uses is None else sorted(set(settings.uses))),
            "its version": digest_of(settings.version, tiles.REVISION if settings.run == TILE else 0),
        }
        manifest |= {f"its dependency {pattern}": self._dependency(pattern) for pattern in settings.patterns}
        if not settings.is_script:
            return b"", manifest
        with explained(path := self._folder / settings.module):
            if not path.is_file():
                raise ConfigError(f"[[step]] run names {shown(path)}, which is not a file. Correct the path.")
            code = path.read_bytes()
        return code, manifest | {f"its code in {settings.module}": _code_hash(code, settings.function, path)}

    def _dependency(self, pattern: str) -> str:
        files = FilesWithHidden(self._folder, outputs=((self._folder / "records").resolve(),))
        try:
            matches = files.find(pattern)
        except TfbuildError:
            self.absent.append(pattern)
            return ""
        paths = [match for match in matches if not match.is_dir()]
        for folder in (match for match in matches if match.is_dir()):
            paths += [folder / prefix / name for prefix, names in files.walk(folder) for name in names]
        base = files.glob_base(pattern)
        named = {os.fsencode(os.path.relpath(path, base)): path for path in paths if _DOWNLOAD_NOTES not in str(path)}
        known = self._store.load(_TOPIC, key := digest_of(pattern), dict[bytes, tuple[bytes, str]]) or {}
        hashes = {name: _stamp_and_hash(path, known.get(name)) for name, path in sorted(named.items())}
        if hashes != known:
            self._store.put(_TOPIC, key, pack(hashes))
        if not hashes:
            self.absent.append(pattern)
        return digest_of([(name, hash) for name, (_, hash) in hashes.items()]) if hashes else ""


def _stamp_and_hash(path: Path, known: tuple[bytes, str] | None) -> tuple[bytes, str]:
    """The hash is SHA-256, by which a Git LFS pointer stands for its file."""
    stamp = settled_stamp(LOCAL_DISK, bytes(path))
    if known and known[0] == stamp != DISTRUSTED:
        return known
    with explained(path), open(path, "rb") as file:
        head = file.read(1024)
        if head.startswith(LFS_POINTER) and (pointer := re.search(rb"\noid sha256:([0-9a-f]{64})", head)):
            return stamp, pointer[1].decode()
        file.seek(0)
        return stamp, hashlib.file_digest(file, "sha256").hexdigest()


def module_hash(path: Path) -> str:
    """Git may check a file out with either kind of line ending."""
    code = disk.read_if_there(path)
    return "missing" if code is None else digest(code.replace(b"\r\n", b"\n"))


def _code_hash(code: bytes, function: str, path: Path) -> str:
    """Leaves out the script's plain functions that this one cannot reach, so that one file can hold several steps."""
    try:
        statements, lines = ast.parse(code).body, code.splitlines()
    except (SyntaxError, ValueError) as error:
        place = f"{shown(path)}, line {error.lineno}" if isinstance(error, SyntaxError) else shown(path)
        raise TfbuildError(f"{place}: SyntaxError: {printable(str(error.args[0]))}. Correct it.") from None
    names, reached = {function}, dict[int, ast.stmt]()

    def is_reached(each: ast.stmt) -> bool:
        is_plain = isinstance(each, ast.FunctionDef) and not each.decorator_list and each.name not in names
        return not is_plain or bool(names & _LOOK_UPS_BY_TEXT)

    while more := {at: each for at, each in enumerate(statements) if at not in reached and is_reached(each)}:
        reached |= more
        for node in (node for each in more.values() for node in ast.walk(each)):
            if isinstance(node, ast.Name):
                names.add(node.id)
            elif isinstance(node, ast.Attribute) and node.attr in _WAYS_TO_THE_MODULE:
                names.add("globals")
    # The text is hashed and not the tree, which differs between versions of Python.
    spans = ((min(e.lineno for e in (s, *getattr(s, "decorator_list", ()))), s.end_lineno) for s in reached.values())
    return digest_of([lines[first - 1 : last] for first, last in sorted(spans)])
