"""Reading a text piece by piece gives what reading it whole does."""

import json
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tfbuild.errors import TfbuildError
from tfbuild.formats.finder import stem_of, stems_of
from tfbuild.parsing.json_files import json_file
from tfbuild.parsing.runs import runs, runs_within, text_bytes
from tfbuild.parsing.tables import TableError, parse_table

REPEATABLY = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))


@pytest.fixture
def tiny_runs(monkeypatch):
    monkeypatch.setattr("tfbuild.parsing.runs.ITEMS_PER_RUN", 2)


def test_an_insertion_changes_one_run():
    names = [f"{number}.jpg" for number in range(50_000)]
    before, after = (list(runs(each, text_bytes)) for each in (names, [*names[:20_000], "new", *names[20_000:]]))
    assert len(before) > 15
    assert [name for run in before for name in run] == names
    assert len([run for run in after if run not in before]) == 1


def test_large_items_make_short_runs_of_which_an_insertion_changes_one():
    names = [f"{number}.jpg" for number in range(5000)]
    before, after = (
        list(runs_within(10_000, each, text_bytes, lambda name: 1000))
        for each in (names, [*names[:2000], "new", *names[2000:]])
    )
    assert max(map(len, before)) < 100
    assert [name for run in before for name in run] == names
    assert len([run for run in after if run not in before]) == 1


@pytest.mark.parametrize("step", range(1, 6))
def test_the_depth_of_json_is_the_same_in_steps(monkeypatch, step):
    monkeypatch.setattr("tfbuild.parsing.json_files._STEP", step)
    texts = ['\\"' + "[" * 70, "\\\\", '"[']
    assert json_file(Path("f"), json.dumps(texts).encode()).decode(list[str]) == texts
    with pytest.raises(TfbuildError, match="nested"):
        json_file(Path("f"), json.dumps(texts).encode()[:-1] + b"," + b"[" * 70 + b"]" * 71)


def rows_or_error(rows):
    try:
        return list(rows())
    except TableError as error:
        return str(error)


@settings(REPEATABLY, max_examples=1500)
@given(st.sampled_from(",;\t "), st.lists(st.sampled_from(['"', '"', "\n", "\r\n", "\r", " ", "D", "D", "a.jpg", "#"])))
def test_a_table_is_cut_only_between_rows(tiny_runs, delimiter, marks):
    table = parse_table("".join(["fileDlabel\n0.jpgDcat\n", *marks]).replace("D", delimiter), {"file", "label"})
    in_pieces = rows_or_error(lambda: (row for piece in table.pieces() for row in piece.rows()))
    assert in_pieces == rows_or_error(table.rows)


@REPEATABLY
@given(st.lists(st.tuples(st.sampled_from(["\n", "\n\n\n", "\r\n", " \n  "]), st.sampled_from([None, 1])), min_size=1))
def test_each_value_of_json_lines_has_the_line_that_it_ends_in(tiny_runs, layout):
    text, places = "", []
    for number, (gap, indent) in enumerate(layout):
        text += gap + json.dumps({"id": number}, indent=indent)
        places.append(f"line {len(text.splitlines())}")
    assert [place for run in json_file(Path("f"), text.encode()).runs() for place, _ in run.with_places()] == places


@REPEATABLY
@given(st.lists(st.from_regex(r"[aÉßİ]e?\u0301?(\.(jpg|JPEG|png|txt|jp|ppm|tiﬀ|j2\u212a)?){0,2}", fullmatch=True)))
def test_stems_are_the_same_one_by_one(names):
    assert stems_of(names) == list(map(stem_of, names))
