"""What the index says of the shards, and what a build does with an index that is newer, altered or lost."""

import json

import pytest
from support import payloads, records

from tfbuild.index.files import open_index
from tfbuild.index.format1 import encode_index


def test_the_index_describes_the_shards(built):
    train = built.index()["splits"]["train"]
    assert (train["records"], train["classes"]) == (48, {"cat": 16, "dog": 16, "owl": 16})
    assert [(s["name"], s["records"], s["bytes"]) for s in train["shards"]] == [
        (path.name, len(payloads(path)), path.stat().st_size) for path in built.shards("train")
    ]
    header, *rows = map(json.loads, (built.out / "index/train-00002.jsonl").read_text().splitlines())
    keys = [row[header["columns"].index("key")].encode() for row in rows]
    assert keys == [record["filename"][0] for record in records(built.shards("train")[2])]
    assert sorted(built.out.glob("train*")) == built.shards("train")
    assert not any(str(built.root) in path.read_text() for path in built.out.glob("index*") if path.is_file())


def test_a_newer_format_is_refused_and_unknown_fields_are_not(built):
    index = built.index()
    index["later"] = index["splits"]["test"]["shards"][0]["later"] = {"a": 1}
    built.write("records/index.json", json.dumps(index))
    assert built.status()["up_to_date"]
    built.write("records/index.json", json.dumps({"format": 2}))
    assert "Upgrade tfbuild" in built.fails("build")


@pytest.mark.parametrize("name", ["../../victim", "/tmp/victim", ".tfbuild", "index.json"])
def test_a_name_from_an_index_leads_nowhere(built, name):
    from msgspec.structs import replace

    victim = built.write("../victim", "precious")
    index = open_index(built.out).index
    index.splits["test"].shards[0] = replace(index.splits["test"].shards[0], name=name)
    (built.out / "index.json").write_bytes(encode_index(index))
    for command in ("build", "clean", "reshard"):
        assert "is not a safe name" in built.fails(command)
    assert victim.read_text() == "precious"


def test_fresh_replaces_the_label_files_of_an_index_that_is_lost(built):
    built.fill(["ant"], [0])
    built.build()
    built.ok("clean")
    built.write("records/index.json", "{")
    built.build("--fresh")
    assert built.labels()["ant"] == 0
