"""Format 1 of the index: what is stored, and what the seals cover."""

import json

import pytest
from support import PROJECT

from tfbuild.index.format1 import decode_index, decode_list, encode_index, encode_list
from tfbuild.model.index import BuildSettings, FeatureSpec, Index, Label, RecordSpec, Removed, Shard, Sizing, Split

# No field has its default, so one that the conversion loses would show.
INDEX = Index(
    format=1,
    name="d",
    fingerprint="f",
    spec=RecordSpec("detection", 2, {"orient": True}, {"k": {"type": "float"}}),
    spec_hash="h",
    settings=BuildSettings(7, True, {"train": 1.0}, "g", "gzip", "header", 1, True, True),
    codecs={"zlib": "1"},
    sources={"s": 3},
    features={"k": FeatureSpec("float", many=True)},
    labels=[Label(1, "cat", 2, "Cat")],
    box_labels=[Label(3, "ear", 4, "Ear")],
    removed="r",
    skipped="s",
    splits={"train": Split(3, Sizing(1, 2, 3), {"cat": 3}, [Shard("t", 3, 9, *"xmrc", 8, ("cat", 3))], {"cat": 1})},
    minor=1,
    decisions="d",
)


def test_every_field_is_stored():
    assert decode_index(encode_index(INDEX)) == INDEX


@pytest.mark.parametrize("name", ["folders", "boxes"])
def test_a_released_index_is_encoded_again_byte_for_byte(name):
    data = (PROJECT / f"tests/fixtures/format1/datasets/{name}/records/index.json").read_bytes()
    assert encode_index(decode_index(data)) == data


def edits(value):
    """Yields a copy of a JSON value for each number, text or flag in it, with that one changed."""
    if isinstance(value, dict):
        yield from (value | {key: edit} for key, item in value.items() for edit in edits(item))
    elif isinstance(value, list):
        yield from ([*value[:at], edit, *value[at + 1 :]] for at, item in enumerate(value) for edit in edits(item))
    else:
        yield not value if isinstance(value, bool) else "int64" if isinstance(value, str) else value + 1


def test_the_seals_reveal_an_edit_to_any_value():
    edited = list(edits(json.loads(encode_index(INDEX))))
    assert len(edited) > 45
    for fields in edited:
        with pytest.raises(ValueError):
            decode_index(json.dumps(fields).encode())


def test_a_list_is_read_by_its_header():
    rows = [Removed("s", "k", "h", "test")]
    assert encode_list(rows, Removed) == (
        b'{"columns":["source","key","hash","split","signature"]}\n["s","k","h","test",""]\n'
    )
    assert decode_list(b'{"columns":["source","key","hash","split"]}\n["s","k","h","test"]\n', Removed) == rows
    assert decode_list(b'{"columns":["source","key","hash","split","new"]}\n["s","k","h","test",1]\n', Removed) == rows
    assert decode_list(b'{"columns":["split","new","source","key","hash"]}\n["test",1,"s","k","h"]\n', Removed) == rows
