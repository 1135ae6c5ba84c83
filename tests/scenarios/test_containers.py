"""A container that shares no code with TFRecord, JSON Lines, works through the same commands and readers."""

import gzip
import json
import shutil
from array import array

import pytest
from support import FOLDERS, mentions, picture

import tfbuild
from tfbuild import containers
from tfbuild.containers.base import Container, Reader
from tfbuild.errors import TfbuildError


class JsonLines(Container):
    """A heading with the schema, and then one line for each record. Its marks are line numbers, and it cannot copy."""

    name = "jsonl"

    def feature(self, key, kind, values):
        return json.dumps([key, kind, [each.hex() if kind == "bytes" else each for each in values]]).encode()

    def record(self, member, features):
        return [b"[", b",".join(filter(None, features)), b"]\n"]

    def file(self, batches, schema):
        names = {each.name: each.kind or each.type for each in schema.columns.values()}
        yield [json.dumps([names, [label.name for label in schema.labels]]).encode() + b"\n"]
        yield from batches

    def open(self, file):
        return Lines(file)

    def decode(self, payload):
        features = json.loads(bytes(payload))
        return {key: (kind, [*map(bytes.fromhex, v)] if kind == "bytes" else v) for key, kind, v in features}


class Lines(Reader):
    def lines(self):
        return self.file.read(0, self.file.size).splitlines()[1:]

    def marks(self):
        return array("q", range(len(self.lines()) + 1))

    def read(self, start, end):
        lines = self.lines()[start:end]
        return [*map(memoryview, lines)] if all(line.endswith(b"]") for line in lines) else None


@pytest.fixture(autouse=True)
def json_lines(monkeypatch):
    monkeypatch.setitem(containers.CONTAINERS, "jsonl", JsonLines())
    monkeypatch.setattr(containers, "DEFAULT", "jsonl")


def make(repo, compression="none"):
    repo.fill(["cat", "dog"], range(6))
    repo.configure(f'{FOLDERS}[shards]\nrecords = 4\ncompression = "{compression}"\n')
    repo.build()


def in_sources(repo):
    folder = repo.dataset / "images"
    return {str(path.relative_to(folder)): (path.parent.name, path.read_bytes()) for path in folder.glob("*/*")}


def in_shards(repo):
    examples = tfbuild.open_dataset(repo.dataset, decode=False)
    assert [each["key"] for each in examples] == [examples[at]["key"] for at in range(len(examples))]
    return {each["key"]: (examples.classes[each["label"]], each["image"]) for each in examples}


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_build_rebuild_and_read(repo, compression):
    make(repo, compression)
    texts = [
        path.read_bytes() if compression == "none" else gzip.decompress(path.read_bytes()) for path in repo.shards()
    ]
    [heading] = {text.splitlines()[0] for text in texts}
    columns, classes = json.loads(heading)
    assert columns.items() >= {"image": "image", "label": "int64", "image/filename": "bytes"}.items()
    assert classes == ["cat", "dog"]
    assert sum(len([*map(json.loads, text.splitlines()[1:])]) for text in texts) == 12
    assert in_shards(repo) == in_sources(repo)
    assert not (repo.out / "dataset_info.json").exists()

    before = set(repo.digests().values())
    repo.write(f"images/{min(in_sources(repo))}", picture("edited"))
    repo.build()
    assert len(set(repo.digests().values()) - before) == 1
    assert in_shards(repo) == in_sources(repo)
    repo.ok("verify")

    from_old_shards = repo.digests()
    repo.ok("clean")
    repo.build()
    assert repo.digests() == from_old_shards


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_reshard_and_report_need_no_sources(repo, compression):
    make(repo, compression)
    expected = in_sources(repo)
    shutil.rmtree(repo.dataset / "images")
    repo.reconfigure("records = 4", "records = 6")
    repo.ok("reshard")
    assert len(repo.shards()) == 2
    assert in_shards(repo) == expected
    repo.ok("verify", "--no-sources")
    repo.ok("report")
    [page] = repo.root.rglob("*.html")
    assert page.read_text().count("data:image/") >= 12


def test_a_damaged_shard_is_named_and_built_again(repo):
    make(repo)
    good, shard = repo.digests(), repo.shards()[0]
    shard.write_bytes(shard.read_bytes()[:-2] + b"?\n")
    mentions(repo.fails("verify"), shard.name)
    with pytest.raises(TfbuildError, match=shard.name):
        in_shards(repo)
    repo.build()
    assert repo.digests() == good


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_tensorflow_reads_it(repo, compression):
    make(repo, compression)
    expected = {each["key"]: (each["label"], each["image"].shape) for each in tfbuild.open_dataset(repo.dataset)}
    loaded = tfbuild.load(repo.dataset, features=["image/filename"]).as_numpy_iterator()
    assert {each["image/filename"].decode(): (each["label"], each["image"].shape) for each in loaded} == expected
    repo.ok("verify", "--decode")


def test_verify_names_the_record_that_tensorflow_cannot_decode(repo):
    make(repo)
    whole = picture("damaged", "PNG")
    repo.write("images/cat/damaged.png", whole[:-40] + bytes(20) + whole[-20:])
    repo.reconfigure("[shards]", '[images]\ncheck = "header"\n[shards]')
    repo.build()
    message = repo.fails("verify", "--decode")
    assert message.count("cannot decode") == 1
    mentions(message, "cat/damaged.png")
