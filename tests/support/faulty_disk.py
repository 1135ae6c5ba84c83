"""Stands in for `tfbuild.fs.disk`, and fails at one chosen step."""

import errno
import os
import re
import threading
from pathlib import Path

from tfbuild.fs import disk

FAULTS = ("no space", "I/O error", "death", "power loses data", "power loses data and names")


class Death(BaseException):
    """The process is gone: none of its handlers reaches the disk again."""


class FaultyDisk:
    """Counts every create, write, sync, rename and removal. With `fault`, step number `at` fails."""

    def __init__(self, monkeypatch, attic, fault=None, at=None):
        self.steps, self.finished_shards = 0, 0
        self._fault, self._at, self._attic = fault, at, attic
        self._dead, self._lock = False, threading.RLock()
        self._unsynced_data = {}  # by inode: a second name for the file
        self._unsynced_names = []  # the folder to sync, and how to undo the change
        self._real = {name: getattr(disk, name) for name in ("create", "write", "sync", "rename", "remove")}
        attic.mkdir(exist_ok=True)
        for name in self._real:
            monkeypatch.setattr(disk, name, self._step(getattr(self, f"_{name}"), name))

    def _step(self, action, name):
        def step(*arguments):
            with self._lock:
                if self._dead:
                    raise Death
                self.steps += 1
                if self.steps != self._at:
                    return action(*arguments)
                if name == "write":
                    data = b"".join(arguments[1])
                    action(arguments[0], [data[: len(data) // 2]])
                if code := {"no space": errno.ENOSPC, "I/O error": errno.EIO}.get(self._fault):
                    raise OSError(code, os.strerror(code))
                self._dead = True
                raise Death

        return step

    def _kept(self, path):
        os.link(path, kept := self._attic / os.urandom(8).hex())
        return kept

    def _create(self, path):
        new = not path.exists()
        descriptor = self._real["create"](path)
        self._unsynced_data[path.stat().st_ino] = self._kept(path)
        if new:
            self._changed(path.parent, lambda: path.unlink(missing_ok=True))
        return descriptor

    def _write(self, descriptor, pieces):
        self._real["write"](descriptor, pieces)

    def _sync(self, descriptor):
        inode = os.fstat(descriptor).st_ino
        self._unsynced_data.pop(inode, None)
        self._unsynced_names = [(folder, undo) for folder, undo in self._unsynced_names if folder != inode]

    def _rename(self, source, target):
        replaced = self._kept(target) if target.is_file() else None
        self._real["rename"](source, target)
        self.finished_shards += bool(re.match("unfinished", source.name))

        def undo():
            _move(target, source)
            if replaced:
                _move(replaced, target)

        self._changed(target.parent, undo)

    def _remove(self, path):
        kept = self._kept(path) if path.is_file() else None
        self._real["remove"](path)
        if kept:
            self._changed(path.parent, lambda: _move(kept, path))

    def _changed(self, folder, undo):
        self._unsynced_names.append((folder.stat().st_ino, undo))

    def aftermath(self):
        """Takes away what a power cut may."""
        if self._fault.startswith("power"):
            for path in self._unsynced_data.values():
                os.truncate(path, path.stat().st_size // 2)
        if self._fault.endswith("names"):
            for _, undo in reversed(self._unsynced_names):
                undo()


def _move(source: Path, target: Path):
    if source.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        source.replace(target)
