"""How files are made durable on macOS. Its `F_FULLFSYNC` is simulated, so these tests run on any system."""

import errno
import fcntl
import os

import pytest

from tfbuild.errors import TfbuildError
from tfbuild.fs import disk

F_FULLFSYNC = 51


def simulate_macos(monkeypatch, error=None):
    """Returns the list of calls that get made."""
    calls = []

    def control(descriptor, command):
        calls.append(command)
        if error:
            raise OSError(error, os.strerror(error))

    monkeypatch.setattr(fcntl, "F_FULLFSYNC", F_FULLFSYNC, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", control)
    monkeypatch.setattr(os, "fsync", lambda descriptor: calls.append("fsync"))
    return calls


def test_files_and_folders_get_a_full_sync(tmp_path, monkeypatch):
    calls = simulate_macos(monkeypatch)
    disk.write_file(tmp_path / "a", b"data")
    disk.sync_folder(tmp_path)
    assert calls == [F_FULLFSYNC, F_FULLFSYNC]


@pytest.mark.parametrize("error", [errno.ENOTSUP, errno.ENOTTY, errno.EINVAL])
def test_a_file_system_without_it_gets_fsync(tmp_path, monkeypatch, error):
    calls = simulate_macos(monkeypatch, error)
    disk.write_file(tmp_path / "a", b"data")
    assert calls == [F_FULLFSYNC, "fsync"]
    assert (tmp_path / "a").read_bytes() == b"data"


def test_a_failed_sync_is_an_error(tmp_path, monkeypatch):
    simulate_macos(monkeypatch, errno.EIO)
    with pytest.raises(TfbuildError, match=os.strerror(errno.EIO)):
        disk.write_file(tmp_path / "a", b"data")
    assert not (tmp_path / "a").exists()
