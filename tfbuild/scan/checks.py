"""Keeps the checks of a run's files up to date. A file is read again only if its stamp has changed.

A check belongs to a file's bytes and to the checker, which the key of the checks covers. So a file that was touched,
renamed or moved is hashed again, and is not decoded.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby

from msgspec import Raw, Struct, msgpack

from tfbuild.executors.base import batches
from tfbuild.fs.file_system import FileSystem
from tfbuild.fs.stamps import DISTRUSTED, MISSING, STAMP, if_settled
from tfbuild.hashing import digest
from tfbuild.kinds.base import Checked
from tfbuild.kinds.files import files_of
from tfbuild.kinds.layouts import Layout
from tfbuild.model.examples import Input
from tfbuild.model.settings import ImageSettings
from tfbuild.scan.check import CheckJob, Extras
from tfbuild.scan.runs import TOPIC, Run, ScannedRun, Stamps, require
from tfbuild.store import Damaged, Store, pack

# Gives the start of the hash that the index lists for each of these keys of a source, or a blank.
KnownGood = Callable[[str, list[str]], list[str]]
# The checks of files that are no longer where they were: by kind, by size, and by mtime or None.
Orphans = dict[tuple[str, int, int | None], bytes]
_unpack_known = msgpack.Decoder(tuple[bytes, Checked]).decode


class Checks(Struct, array_like=True):
    """For each of a run's files: what checking it found, and the stamp that it had."""

    stamps: list[bytes]
    results: list[Checked | None]

    def holding(self, stamps: Stamps) -> list[bool]:
        """Whether each file has a check that is still true."""
        if not any(self.results):
            return [False] * len(self.results)
        now = _split(stamps.joined)
        return [
            each is not None and was == stamp for each, was, stamp in zip(self.results, self.stamps, now, strict=True)
        ]

    def enter(self, stamps: Stamps, results: Iterable[tuple[int, Checked]]) -> None:
        settled = _split(if_settled(stamps.joined, stamps.taken_ns))
        for at, checked in results:
            if not ((last := self.results[at]) and last.facts and last.hash == checked.hash):
                self.results[at] = checked
            # A file that could not be read may be readable next time, without any change to it.
            self.stamps[at] = settled[at] if checked.hash or settled[at] == MISSING else DISTRUSTED


def _split(stamps: bytes) -> list[bytes]:
    return [stamps[start : start + STAMP.size] for start in range(0, len(stamps), STAMP.size)]


def load_checks(run: Run, store: Store) -> Checks:
    return store.load(TOPIC, run.checks, Checks) or Checks([MISSING] * run.files, [None] * run.files)


def save_checks(run: Run, checks: Checks, store: Store) -> None:
    store.put(TOPIC, run.checks, pack(checks))


def results_of(run: Run, store: Store) -> list[Checked | None]:
    """Returns the checks of a run whose files have all been checked."""
    return msgpack.decode(packed_results_of(run, store), type=list[Checked | None])


def packed_results_of(run: Run, store: Store) -> bytes:
    stored = store.load(TOPIC, run.checks, tuple[Raw, Raw])
    if digest(packed := bytes(stored[1]) if stored else pack([None] * run.files)) != run.results:
        raise Damaged
    return packed


def lost_a_file(run: Run, root: bytes, stamps: Stamps, store: Store, system: FileSystem) -> bool:
    """Whether one of the run's files is gone, or is now a folder. The source may then name other files."""
    before = load_checks(run, store).stamps
    if digest(b"".join(before)) != run.stamps:
        return True
    files = zip(require(store, run.paths, bytes).split(b"\0"), before, _split(stamps.joined), strict=False)
    return any(now == MISSING or system.is_folder(os.path.join(root, path)) for path, was, now in files if now != was)


def carry_over(old: list[Run], new: list[Run], store: Store, layout: Layout) -> Orphans:
    """Gives the new runs of a part the checks that their files had in the runs that they replace. Returns the rest."""

    def names(run: Run) -> Iterator[tuple[str, str | int]]:
        """One file may be of two kinds, which are checked differently."""
        files = files_of(store.load(TOPIC, run.inputs, list[Input]) or [], layout)
        named = [file if isinstance(file, str) else int(digest(file), 16) for file in files.items]
        return zip((role.kind for role in files.roles), named, strict=True)

    old_keys, new_keys = ({run.checks for run in runs} for runs in (old, new))
    known, taken = dict[tuple[str, str | int], bytes](), set[tuple[str, str | int]]()
    for run in (run for run in old if run.checks not in new_keys):
        checks = load_checks(run, store)
        entries = zip(names(run), checks.stamps, checks.results, strict=False)
        known |= {name: pack((stamp, checked)) for name, stamp, checked in entries if checked}
    for run in (run for run in new if known and run.checks not in old_keys):
        checks = load_checks(run, store)
        for at, name in enumerate(names(run)):
            if checks.results[at] is None and name in known:
                checks.stamps[at], checks.results[at] = _unpack_known(known[name])
                taken.add(name)
        save_checks(run, checks, store)
    orphans: Orphans = {}
    for name in known.keys() - taken:
        stamp, checked = _unpack_known(known[name])
        if checked.facts:
            orphans |= dict.fromkeys([(name[0], checked.size, None), (name[0], *_size_and_time(stamp))], known[name])
    return orphans


def adopt(orphans: Orphans, runs: list[ScannedRun], store: Store, layout: Layout) -> None:
    """Lends each file that has no check that of a vanished one which looks the same. Its hash will tell if it is."""
    for scanned in (each for each in runs if orphans and each.touched):
        assert scanned.touched
        checks = load_checks(scanned.run, store)
        if None not in checks.results:
            continue
        roles = files_of(require(store, scanned.run.inputs, list[Input]), layout).roles
        for at, (role, stamp) in enumerate(zip(roles, _split(scanned.touched.joined), strict=True)):
            size, time = _size_and_time(stamp)
            known = orphans.get((role.kind, size, time)) or orphans.get((role.kind, size, None))
            if known and checks.results[at] is None:
                checks.stamps[at], checks.results[at] = DISTRUSTED, _unpack_known(known)[1]
        save_checks(scanned.run, checks, store)


def _size_and_time(stamp: bytes) -> tuple[int, int]:
    """What a file keeps when it is renamed or moved."""
    size, mtime, *_ = STAMP.unpack(stamp)
    return size, mtime


class PendingRun:
    """A run whose touched files are being checked."""

    def __init__(self, scanned: ScannedRun, inputs: list[Input], checks: Checks, layout: Layout) -> None:
        assert scanned.touched
        self.scanned, self.inputs, self.checks, self._stamps = scanned, inputs, checks, scanned.touched
        self._files, self._roles, _ = files_of(inputs, layout)
        holding = checks.holding(self._stamps)
        self.due = [at for at, file in enumerate(self._files) if file != "" and not holding[at]]
        self.results: list[Checked] = []  # of its jobs so far

    def jobs(
        self, system: FileSystem, images: ImageSettings, extras: Extras, known: KnownGood | None
    ) -> Iterator[CheckJob]:
        all_sizes = self._stamps.sizes()
        for role, group in groupby(self.due, self._roles.__getitem__):
            due = list(group)
            files = [self._files[at] for at in due]
            sizes = [
                len(file) if isinstance(file, bytes) else all_sizes[at] for at, file in zip(due, files, strict=True)
            ]
            passed = self._passed(due, known if role.is_main else None)
            for batch, light in batches(sizes):
                yield CheckJob(
                    system=system,
                    root=self.scanned.root,
                    files=files[batch],
                    sizes=sizes[batch],
                    passed=passed[batch],
                    settings=images,
                    kind=role.kind,
                    extras=extras,  # for every role, since a file keeps its check when it gets another
                    light=light,
                )

    def _passed(self, due: list[int], known: KnownGood | None) -> list[str]:
        """Returns the hashes under which these files need not be decoded again."""
        passed = {at: last.hash for at in due if (last := self.checks.results[at]) and last.facts}
        if known and (others := [at for at in due if at not in passed]):
            passed |= zip(others, known(self.scanned.source.title, [self.inputs[at].key for at in others]), strict=True)
        return [passed.get(at, "") for at in due]

    def finish(self, store: Store) -> None:
        run, checks = self.scanned.run, self.checks
        if self.due:
            checks.enter(self._stamps, zip(self.due, self.results, strict=True))
            save_checks(run, checks, store)
        run.stamps, run.results = digest(b"".join(checks.stamps)), digest(pack(checks.results))
        run.has_problems = any(each.problem for each in checks.results if each)
        self.scanned.touched = None
