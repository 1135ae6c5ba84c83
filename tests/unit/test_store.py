"""The store, and the temporary table of a build's inputs."""

import errno
import os
import random
from contextlib import closing

import pytest

from tfbuild.errors import TfbuildError
from tfbuild.model.index import Member
from tfbuild.model.plan import Found
from tfbuild.scan.found_table import FoundTable, pack_rows
from tfbuild.store import Store


def written(path, **entries):
    with closing(Store(path, writable=True)) as store:
        store.put_all("t", entries.items())
    return path


def test_a_value_in_several_pieces_comes_back_whole(tmp_path, monkeypatch):
    monkeypatch.setattr("tfbuild.store._PIECE", 4)
    path = written(written(tmp_path / "s", a=b"x" * 50), a=b"0123456789", b=b"")
    with closing(Store(path)) as store:
        assert list(store.get_all("t", ["b", "missing", "a"])) == [b"", None, b"0123456789"]


def test_a_store_that_is_only_read_leaves_its_file_alone(tmp_path):
    before = written(tmp_path / "s", a=b"old", b=b"kept").read_bytes()
    with closing(Store(tmp_path / "s")) as store:
        store.put("t", "a", b"new")
        assert list(store.get_all("t", ["a", "b"])) == [b"new", b"kept"]
    assert (tmp_path / "s").read_bytes() == before


def test_values_are_in_the_file_once_they_are_large_or_late(tmp_path, monkeypatch):
    def saved(*keys):
        with closing(Store(tmp_path / "s")) as other:
            return [each is not None for each in other.get_all("t", keys)]

    monkeypatch.setattr("tfbuild.store._SECONDS_BETWEEN_WRITES", 1e6)
    with closing(Store(tmp_path / "s", writable=True)) as store:
        store.put("t", "small", b"x")
        assert (store.get("t", "small"), saved("small")) == (b"x", [False])
        store.put("t", "large", bytes(2 << 20))
        assert saved("small", "large") == [True, True]
        monkeypatch.setattr("tfbuild.store._SECONDS_BETWEEN_WRITES", -1)
        store.put("t", "late", b"x")
        assert saved("late") == [True]


def test_no_flipped_bit_gives_another_value_or_an_error(tmp_path):
    entries = {f"key{number}": random.Random(number).randbytes(number * 40) for number in range(8)}
    whole = written(tmp_path / "s", **entries).read_bytes()
    for at in (at for at, byte in enumerate(whole) if at < 120 or (byte and at % 5 == 0)):
        (tmp_path / "s").write_bytes(whole[:at] + bytes([whole[at] ^ 1 << at % 8]) + whole[at + 1 :])
        with closing(Store(tmp_path / "s", writable=True)) as store:
            assert all(store.get("t", key) in (value, None) for key, value in entries.items()), at
            store.put("t", "new", b"value")
            assert store.get("t", "new") in (b"value", None), at


def found(number, content=b""):
    return Found(Member("a", f"{number}.jpg", number, "0" * 32, ""), None, os.fsdecode(b"/caf\xe9"), content)


def test_rows_come_back_in_any_order_and_leave_no_file(tmp_path):
    table, order = FoundTable(3000, tmp_path), random.Random(0).sample(range(3000), 3000)
    for batch in (range(2000, 3000), range(2000)):
        table.add(pack_rows([(at, found(at)) for at in batch]))
    assert table.found(order) == table.found(table.gather(order)) == list(map(found, order))
    assert table.members(range(1990, 2010)) == [found(at).member for at in range(1990, 2010)]
    assert not os.listdir(tmp_path)


def test_large_contents_are_read_only_when_they_are_asked_for(tmp_path):
    table = FoundTable(1, tmp_path)
    table.add(pack_rows([(0, found(0, b"x" * 100_000))]))
    [row] = table.found(table.gather([0]))
    assert callable(row.content) and row.read_content() == b"x" * 100_000


@pytest.mark.parametrize("is_system_folder", [False, True])
def test_a_full_disk_names_the_folder(tmp_path, monkeypatch, is_system_folder):
    def full(descriptor, pieces):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("tfbuild.fs.disk.write", full)
    with pytest.raises(TfbuildError, match=("TMPDIR" if is_system_folder else tmp_path.name) + ".*No space left"):
        FoundTable(1, None if is_system_folder else tmp_path).add(pack_rows([(0, found(0))]))
