"""Every container holds the same examples, and keeps the same promises."""

import json
import multiprocessing
import os
import resource
import shutil
import sys
import tarfile

import pytest
from support import FOLDERS, HANG, Repo, mentions, picture
from support.containers import CASES, COUNT, FORMATS, OTHERS, contents, set_format, write_case

import tfbuild
from tfbuild.containers import CONTAINERS
from tfbuild.containers.base import DamagedRecord
from tfbuild.errors import TfbuildError

each_other = pytest.mark.parametrize("format", OTHERS)


def make(repo, format, shards="records = 4"):
    repo.fill(["cat", "dog"], range(6))
    repo.configure(f'{FOLDERS}[shards]\n{shards}\nformat = "{format}"\n')
    repo.build()


def suffixes(repo):
    names = (name for shard in repo.shards() for name in members_of(shard))
    return {name.partition(".")[2] for name in names}


def members_of(shard):
    with tarfile.open(shard) as tar:
        return tar.getnames()


@pytest.mark.parametrize("case", CASES)
def test_records_pass_through_every_container_unchanged(repo, case):
    """Each conversion has only the shards before it, and gives the bytes of a build from the sources."""
    fresh = {format: Repo(repo.root / format) for format in OTHERS}
    for format, each in {"tfrecord": repo, **fresh}.items():
        write_case(each, case, format)
        each.build()
    first, index, expected = repo.digests(), repo.index(), contents(repo.dataset)
    (repo.dataset / "examples.pickle").unlink()
    for format, each in fresh.items():
        set_format(repo, format)
        repo.ok("reshard")
        assert [*repo.digests()] == [name + OTHERS[format] for name in first]
        assert repo.digests() == each.digests()
        assert repo.index()["fingerprint"] == index["fingerprint"]
        assert contents(repo.dataset) == expected
        repo.ok("verify", "--no-sources")
    set_format(repo, "tfrecord")
    repo.ok("reshard")
    assert (repo.digests(), repo.index()) == (first, index)
    assert not (repo.out / "README.md").exists()


@each_other
def test_only_stale_shards_are_written_and_a_rebuild_gives_the_same_bytes(repo, format):
    make(repo, format)
    repo.write("images/cat/0.jpg", picture("edited", "PNG"))
    assert len(repo.build()) == 1
    repo.write("more/cat/new.jpg", picture("new"))
    repo.reconfigure("[shards]", FOLDERS.replace("images", "more") + "[shards]")
    assert len(repo.build()) == 1
    from_old_shards = repo.digests()
    repo.ok("clean")
    repo.build()
    assert repo.digests() == from_old_shards
    assert repo.build() == []


@pytest.mark.parametrize(("format", "stale"), [("webdataset", 1), ("parquet", 4), ("array_record", 1)])
def test_a_new_class_makes_stale_the_shards_that_list_the_classes(repo, format, stale):
    make(repo, format)
    repo.write("images/owl/0.jpg", picture("owl"))
    assert len(repo.status()["stale_shards"]) == len(repo.build()) == stale


@each_other
@pytest.mark.parametrize("first_pass", [False, True])
def test_a_feature_that_becomes_a_list(repo, format, first_pass, monkeypatch):
    """The pass that writes while it checks planned for single values, and for JPEG."""
    if first_pass:
        monkeypatch.setattr("tfbuild.write.first_pass.LEAST_BYTES", 0)
        monkeypatch.setattr("tfbuild.write.first_pass.LEAST_MEAN_BYTES", 0)
    rows = [{"key": f"{n}", "image": f"{n}.png", "label": "cat", "tags": [7] * (1 + (n == 5))} for n in range(6)]
    for row in rows:
        repo.write(row["image"], picture(row["key"], "PNG"))
    tags = '[features]\ntags = { from = "tags", type = "int64" }\n'
    repo.configure(f'[[source]]\nformat = "python"\npath = "q.py"\n{tags}[shards]\nrecords = 2\nformat = "{format}"\n')
    for count in (6,) if first_pass else (5, 6):
        repo.write("q.py", f"def examples():\n    return {rows[:count]}\n")
        repo.build()
    read = {each["key"]: each["tags"].tolist() for each in tfbuild.open_dataset(repo.dataset, features=["tags"])}
    assert read == {row["key"]: row["tags"] for row in rows}


@each_other
def test_a_damaged_shard_is_named_and_built_again(repo, format):
    make(repo, format)
    good, shard = repo.digests(), repo.shards()[0]
    whole = shard.read_bytes()
    at = whole.index(b"\xff\xd8\xff") + 300
    for damaged in (whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :], whole[: at + 50], bytes(len(whole))):
        shard.write_bytes(damaged)
        assert mentions(repo.fails("verify"), shard.name)
        assert mentions(repo.fails("inspect", "datasets/d"), shard.name, "record")
        assert mentions(repo.fails("report"), shard.name)
        with pytest.raises(TfbuildError, match=shard.name):
            contents(repo.dataset)
        repo.build()
        assert repo.digests() == good


@each_other
def test_no_flipped_bit_gives_a_wrong_record(repo, format):
    count = 1001 if format == "parquet" else 2  # for two row groups
    write_case(repo, "text", format, count=count, shards="")
    repo.build()
    [shard] = repo.shards()
    whole, container = shard.read_bytes(), CONTAINERS[format]

    def read():
        return [bytes(payload) for _, payload in container.read_at(str(shard), "none", {0, count - 1})]

    expected, named = read(), 0
    for at in [at for at, byte in enumerate(whole) if byte][::7]:
        shard.write_bytes(whole[:at] + bytes([whole[at] ^ 2]) + whole[at + 1 :])
        try:
            assert read() == expected, at
        except DamagedRecord as error:
            named += shard.name in str(error)
    assert named > 20


@each_other
def test_inspect_report_and_audit(repo, format):
    make(repo, format)
    shutil.copy(repo.images / "cat/0.jpg", repo.images / "dog/copy.jpg")
    repo.build()
    images = sorted(path.read_bytes() for path in repo.images.glob("*/*"))
    shutil.rmtree(repo.images)
    summary = json.loads(repo.ok("inspect", "datasets/d", "--json"))
    assert (summary["records"], summary["features"]["image/class/label"]["types"]) == (13, ["int64"])
    repo.ok("inspect", *repo.shards(), "--extract", "out")
    assert sorted(path.read_bytes() for path in repo.root.glob("out/*/*")) == images
    repo.ok("report")
    [page] = repo.root.rglob("*.html")
    assert page.read_text().count("data:image/") >= 12
    assert "dog/copy.jpg" in repo.tfbuild("audit").text


@each_other
def test_tensorflow_reads_it(repo, format):
    write_case(repo, "instances", format, shards="count = 9")  # some are empty
    repo.build()
    expected = [(each["key"], each["masks"].tolist()) for each in tfbuild.open_dataset(repo.dataset)]
    loaded = tfbuild.load(repo.dataset, features=["key"]).as_numpy_iterator()
    assert sorted((each["key"].decode(), each["masks"].tolist()) for each in loaded) == sorted(expected)
    repo.ok("verify", "--decode")
    assert json.loads(repo.ok("inspect", "datasets/d", "--json"))["records"] == COUNT


@each_other
def test_records_are_read_in_any_order_also_after_a_fork(repo, format):
    write_case(repo, "text", format, count=2500, shards="")
    repo.build()
    examples = tfbuild.open_dataset(repo.dataset)
    positions = [2499, 0, 1000, 999, 1]
    expected = [*map(list(examples).__getitem__, positions)]
    assert all(each["text"].endswith("\n" + each["key"][4:-7]) for each in expected)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: os._exit([examples[at] for at in positions] != expected), daemon=True
    )
    child.start()
    child.join(HANG)
    assert child.exitcode == 0


@each_other
def test_another_dataset_copies_from_it_and_into_it(repo, format):
    write_case(repo, "large PNGs", "tfrecord", count=3)
    upstream, expected = "d", None
    for name, each in (("e", format), ("f", "tfrecord")):
        copy = Repo(repo.root, name)
        copy.configure(f'[[source]]\nformat = "dataset"\npath = "{upstream}"\n[shards]\nformat = "{each}"\n')
        copy.build()
        assert contents(copy.dataset) == (expected := expected or contents(repo.dataset))
        assert each != "webdataset" or suffixes(copy) == {"png", "cls", "json"}
        upstream = name


@each_other
def test_a_clone_verifies_and_pulls(repo, format):
    make(repo, "tfrecord")
    repo.reconfigure("[shards]", '[remote]\nurl = "../../../remote"\n[shards]')
    set_format(repo, format)
    repo.build()
    repo.ok("push")
    repo.ok("verify", "--remote")
    repo.commit()
    repo.git("clone", ".", "../clone")
    clone = Repo(repo.root.parent / "clone")
    clone.ok("verify", "--no-shards")
    clone.ok("pull")
    clone.ok("verify")
    assert contents(clone.dataset) == contents(repo.root.parent / "remote") == contents(repo.dataset)
    assert clone.git("status", "--porcelain") == ""


@each_other
def test_a_shard_that_cannot_be_written_is_named(repo, format):
    for number in range(3):
        repo.write(f"images/cat/{number}.png", picture(number, "PNG", (300, 200)))
    repo.configure(f'{FOLDERS}[shards]\nformat = "{format}"\n')
    ran = repo.process("tfbuild", "build", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (400_000,) * 2))
    assert mentions(ran.text, "staging", "File too large")


def test_the_files_of_a_feature_keep_one_extension(repo):
    repo.write("images/cat/a.png", picture("a", "PNG"))
    repo.write("images/cat/b.bmp", picture("b", "BMP"))
    repo.configure(f'{FOLDERS}[shards]\nrecords = 2\nformat = "webdataset"\n')
    repo.build()
    repo.fill(["cat"], range(1))
    assert len(repo.build()) == 1
    assert suffixes(repo) == {"png", "cls", "json"}
    repo.build("--fresh")
    assert suffixes(repo) == {"jpg", "cls", "json"}


def test_examples_that_differ_only_in_their_source_get_different_names(repo):
    for folder in ("images", "more"):
        repo.write(f"{folder}/cat/{'ü.' * 100}jpg"[:150] + ".jpg", picture("same"))
    repo.configure(f'{FOLDERS}{FOLDERS.replace("images", "more")}[shards]\nformat = "webdataset"\n')
    repo.build()
    names = members_of(*repo.shards())
    assert len(set(names)) == 6
    assert all(name.count(".") == 1 for name in names)


def test_another_version_of_pyarrow_makes_nothing_stale(repo, monkeypatch):
    import pyarrow

    with monkeypatch.context() as patch:
        patch.setattr(pyarrow, "__version__", "1.2.3")
        make(repo, "parquet")
    assert repo.index()["codecs"] == {"pyarrow": "1.2.3"}
    assert repo.build() == []
    repo.ok("verify")


@pytest.mark.parametrize(
    ("format", "module", "extra"),
    [("parquet", "pyarrow", "parquet"), ("array_record", "array_record.python", "array-record")],
)
def test_a_missing_extra_gets_its_install_command(repo, monkeypatch, format, module, extra):
    make(repo, format)
    monkeypatch.setitem(sys.modules, module, None)
    repo.ok("verify")
    with pytest.raises(TfbuildError, match="pip install"):
        tfbuild.open_dataset(repo.dataset)
    repo.fill(["cat"], [9])
    for arguments in (["build"], ["build", "--fresh"], ["inspect", "datasets/d"], ["report"]):
        assert mentions(repo.fails(*arguments, status=2), "pip install", f"[{extra}]")


@each_other
def test_what_only_tfrecord_can_do_is_refused_by_name(repo, format):
    for setting in ("offsets = true", 'compression = "gzip"'):
        repo.configure(f'{FOLDERS}[shards]\n{setting}\nformat = "{format}"\n')
        assert mentions(repo.fails("build", status=2), "dataset.toml", setting.split()[0], format)
    make(repo, format)
    merge = "merge", "--path_to_records", repo.out, "--output_file", "merged/all"
    assert mentions(repo.fails(*merge), repo.shards()[0].name, "no TFRecord")
    repo.configure(f'[[source]]\nformat = "records"\npath = "old"\n[shards]\nformat = "{format}"\n')
    assert mentions(repo.fails("build", status=2), "dataset.toml", "records source", format)


@each_other
def test_a_file_that_a_glob_would_take_for_a_shard_stops_the_build(repo, format):
    make(repo, format, f'name = "{{split}}_{{index}}{OTHERS[format]}"')
    assert (repo.out / f"train_0{OTHERS[format]}").exists()
    repo.write(f"records/train-old{OTHERS[format]}", "mine")
    assert mentions(repo.fails("build"), "train-old")


@pytest.mark.parametrize("format", FORMATS)
def test_init_writes_the_format(repo, format):
    data = Repo(repo.root.parent / "data")
    data.fill(["cat", "dog"], range(3))
    repo.ok("init", data.images, "--name", "d", "--container", format)
    repo.build()
    assert [path.name for path in repo.shards()] == [f"train-00000-of-00001{FORMATS[format]}"]
