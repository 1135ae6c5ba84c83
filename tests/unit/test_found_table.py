"""The scan's table of inputs, in memory and in its temporary file."""

import errno
import os
import random

import pytest

from tfbuild.errors import TfbuildError
from tfbuild.model.index import Member
from tfbuild.model.plan import Found
from tfbuild.scan.found_table import FoundTable

FEW, MANY = 30, 5000  # the rows of MANY take over 2 MiB


def inputs(count, source="a"):
    root = os.fsdecode(b"/not-utf-8-\xff")
    return [
        Found(
            Member(source, f"é{at}.jpg", at, "h", "a", boxes=("cat",) * (at % 3)),
            split="test" if at % 2 else None,
            root=f"{root}/{at % 7}",
            content=bytes(400 + at % 300),
        )
        for at in range(count)
    ]


def filled(rows, folder):
    table = FoundTable(["a", "b"], folder)
    for start in range(0, len(rows), 700):
        table.extend(rows[start : start + 700])
    table.finish()
    return table


@pytest.mark.parametrize("count", [0, FEW, MANY])
def test_rows_come_back_in_any_order_and_leave_no_file(tmp_path, count):
    rows = inputs(count) + inputs(count // 10, "b")
    table = filled(rows, tmp_path / "new")
    order = random.Random(0).sample(range(len(rows)), len(rows))
    copies = table.gather(order)

    assert table.inputs(order) == table.inputs(copies) == [rows[at] for at in order]
    assert table.members(copies[3:9]) == [rows[at].member for at in order[3:9]]
    assert (len(table), list(table)) == (len(rows), rows)
    assert [table.position(found.member.id) for found in rows] == list(range(len(rows)))
    assert table.get(("b", f"é{count - 1}.jpg")) is None
    assert [path.name for path in tmp_path.rglob("*")] == (["new"] if count == MANY else [])


@pytest.mark.parametrize("count", [FEW, MANY])
def test_a_key_that_a_source_has_twice_is_refused(tmp_path, count):
    with pytest.raises(TfbuildError, match=r'"b".*é2\.jpg.*two places'):
        filled(inputs(count) + inputs(5, "b") + inputs(4, "b")[2:], tmp_path)


@pytest.mark.parametrize("is_system_folder", [False, True])
def test_a_full_disk_names_the_folder(tmp_path, monkeypatch, is_system_folder):
    def full(descriptor, pieces):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr("tfbuild.fs.disk.write", full)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with pytest.raises(TfbuildError, match=f"temporary file.*{tmp_path.name}.*Free some space") as raised:
        filled(inputs(MANY), None if is_system_folder else tmp_path)
    assert ("TMPDIR" in str(raised.value)) == is_system_folder


def test_large_contents_are_read_only_when_they_are_asked_for(tmp_path):
    rows = [Found(each.member, None, "", bytes([at]) * 1000 * at) for at, each in enumerate(inputs(100))]
    found = filled(rows, tmp_path).inputs(range(100))
    assert [each.read_content() for each in found] == [each.content for each in rows]
    assert sum(len(each.content) for each in found if isinstance(each.content, bytes)) < 10_000
