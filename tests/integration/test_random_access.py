"""`tfbuild.open_dataset`, its sampler, and the trainers that read through it."""

import math
import pickle
import struct
import subprocess
import sys
import zlib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise

import numpy
import pytest
from PIL import Image
from support import FOLDERS, HANG, decode, encoded, payloads, picture
from support.record_files import LAYOUTS, build_layout, framed, numbered
from support.release import released

import tfbuild
from tfbuild.readers.sampler import SHARDS_AT_ONCE, Sampler


def run_python(repo, program):
    done = subprocess.run([sys.executable, "-c", program], cwd=repo.root, capture_output=True, text=True, timeout=HANG)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("layout", LAYOUTS[1:])
def test_items_are_the_elements_of_load(repo, layout):
    build_layout(repo, layout)
    features = list(repo.index()["features"])
    items = tfbuild.open_dataset(repo.dataset, features=features)
    elements = list(tfbuild.load(repo.dataset, features=features).as_numpy_iterator())
    assert len(items) == len(elements) > 1
    for position, (item, element) in enumerate(zip(items, elements, strict=True)):
        assert item.pop("key") == items[position]["key"] != ""
        assert item.keys() == element.keys()
        for key, value in element.items():
            assert isinstance(item[key], type(value))
            assert getattr(item[key], "dtype", None) == getattr(value, "dtype", None)
            assert numpy.array_equal(item[key], value), key


def test_every_kind_of_stored_image_has_tensorflows_pixels(repo):
    images = {f"{mode}.png": picture(mode, "PNG", mode=mode) for mode in ("1", "L", "LA", "P", "RGB", "RGBA")}
    images |= {f"{each}.jpg": picture(each, size=(37, 21), subsampling=each) for each in (0, 1, 2)}
    images |= {"grey.jpg": picture(3, mode="L"), "progressive.jpg": picture(4, progressive=True)}
    images["deep.png"] = encoded(Image.fromarray(numpy.arange(0, 60_000, 100, numpy.uint16).reshape(20, 30)), "PNG")
    for name, data in images.items():
        repo.write(f"images/cat/{name}", data)
    repo.configure(FOLDERS + "[images]\nflatten = true\n")
    repo.build()
    stored = {item["key"]: item["image"] for item in tfbuild.open_dataset(repo.dataset, decode=False)}
    assert stored == {f"cat/{name}": data for name, data in images.items()}
    for item in tfbuild.open_dataset(repo.dataset):
        assert numpy.array_equal(item["image"], decode(stored[item["key"]])), item["key"]
        assert item["image"].flags.writeable


@pytest.mark.parametrize("settings", ["records = 2", 'count = 70\ncompression = "gzip"'])
def test_it_is_a_sequence_of_the_splits_in_order(built, settings):
    built.reconfigure("records = 8", settings)
    built.build()
    data = tfbuild.open_dataset(built.out, ["test", "train"])
    keys = [*built.by_key("test"), *built.by_key("train")]
    assert (data.classes, data.fingerprint) == ({0: "cat", 1: "dog", 2: "owl"}, built.index()["fingerprint"])
    assert [item["key"] for item in data] == keys
    with ThreadPoolExecutor(4) as pool:
        assert [item["key"] for item in pool.map(data.__getitem__, numpy.arange(-60, 60))] == keys * 2
    assert [item["key"] for item in data[50:3:-7]] == keys[50:3:-7]
    assert all(data.classes[item["label"]] == item["key"][:3] for item in data)
    for position in (60, -61):
        with pytest.raises(IndexError):
            data[position]


def deep_png(colour_type, channels, extra=b""):
    """Pillow writes 16 bits only for grey."""

    def chunk(data):
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    pixels = numpy.random.default_rng(0).integers(0, 2**16, (20, 30 * channels)).astype(">u2")
    header = b"IHDR" + struct.pack(">IIBBBBB", 30, 20, 16, colour_type, 0, 0, 0)
    rows = b"IDAT" + zlib.compress(b"".join(b"\0" + row.tobytes() for row in pixels))
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, filter(None, (header, extra, rows, b"IEND"))))


@pytest.mark.parametrize("by_the_release", [True, False])
def test_both_readers_narrow_a_deep_image_alike(repo, by_the_release):
    kinds = [(0, 1), (2, 3), (4, 2), (6, 4), (0, 1, b"tRNS\1\2"), (2, 3, b"tRNS" + bytes(6)), (0, 1, b"sBIT\x0c")]
    for at, kind in enumerate(kinds):
        repo.write(f"images/cat/{at}.png", deep_png(*kind))
    scan = numpy.random.default_rng(0).integers(0, 4096, (20, 30))
    for pixels in (scan.astype("uint16"), scan.astype("int32"), scan.astype("float32") / 4096):
        repo.write(f"images/cat/{pixels.dtype}.tif", encoded(Image.fromarray(pixels), "TIFF"))
    repo.write("images/cat/bands.tif", picture(1, "TIFF", mode="RGBA"))
    repo.configure(FOLDERS + ("" if by_the_release else "[images]\nflatten = true\n"))
    released(repo, "build") if by_the_release else repo.build()
    items, elements = tfbuild.open_dataset(repo.dataset), tfbuild.load(repo.dataset).as_numpy_iterator()
    assert len(items) == 11
    for item, element in zip(items, elements, strict=True):
        assert numpy.array_equal(item["image"], element["image"]), item["key"]


def test_the_repr_changes_whenever_a_position_means_another_example(built):
    def described():
        splits = (["train", "test"], ["test", "train"])
        return [(repr(data), [item["key"] for item in data]) for data in map(partial(open_bytes, built.out), splits)]

    open_bytes = partial(tfbuild.open_dataset, decode=False)
    seen = described()
    built.ok("clean")
    built.build()
    assert described() == seen
    for old, new in (("records = 8", "records = 5"), ("[shards]", "[shards]\nshuffle = false")):
        built.reconfigure(old, new)
        built.build()
        seen += described()
    assert len(dict(seen)) == len(seen)


def test_a_cache_keeps_unpacked_shards(built, tmp_path):
    built.reconfigure("[shards]", '[shards]\ncompression = "gzip"')
    built.build()
    assert len(list(tfbuild.open_dataset(built.dataset, "test", cache=tmp_path / "cache"))) == 12
    hashes = [shard["xxh3"] for shard in built.index()["splits"]["test"]["shards"]]
    assert [len(payloads(tmp_path / "cache" / hash)) for hash in hashes] == [8, 4]


def test_records_of_no_known_layout_come_as_they_are(repo):
    path = repo.write("input", framed(numbered("a", 3)))
    repo.ok("merge", "--path_to_records", path, "--output_file", repo.out / "all", "--noshuffle")
    assert [item["record"] for item in tfbuild.open_dataset(repo.out, "all")] == numbered("a", 3)
    with pytest.raises(tfbuild.ConfigError, match="no known layout"):
        tfbuild.open_dataset(repo.out, "all", features=["a"])


def test_a_damaged_record_is_an_error_and_its_neighbours_are_not(built):
    data, shard = tfbuild.open_dataset(built.dataset, decode=False), built.shards("train")[0]
    with open(shard, "r+b") as file:
        file.seek(100)
        file.write(b"rot")
    with pytest.raises(tfbuild.TfbuildError, match=rf"{shard.name} is damaged: record 0"):
        data[0]
    assert data[1]["image"] == (built.images / data[1]["key"]).read_bytes()


@pytest.mark.parametrize("reader", [tfbuild.open_dataset, tfbuild.load])
def test_a_wrong_call_is_explained(built, reader):
    for options, words in (
        ({"split": ["train", "tset"]}, r'"tset".*"test"\?'),
        ({"split": []}, "name of a split"),
        ({"features": ["image/filname"]}, 'mean "image/filename"'),
        ({"at": "v1"}, "names no remote"),
    ):
        with pytest.raises(tfbuild.ConfigError, match=words):
            reader(built.dataset, **options)
    with pytest.raises(tfbuild.ConfigError, match="credentials") as raised:
        reader("s3://key:hunter2@bucket/d")
    assert "hunter2" not in str(raised.value)


def test_it_pickles_small_and_works_after_fork_and_spawn_without_tensorflow(built):
    assert len(pickle.dumps(tfbuild.open_dataset(built.dataset))) < 1000
    program = """
import multiprocessing, operator, sys, tfbuild
data = tfbuild.open_dataset("datasets/d")
keys = [item["key"] for item in data]
for method in ("fork", "spawn"):
    with multiprocessing.get_context(method).Pool(2) as pool:
        assert [item["key"] for item in pool.starmap(operator.getitem, [(data, at) for at in range(48)])] == keys
print(len(set(keys)), "tensorflow" in sys.modules)
"""
    assert run_python(built, program) == "48 False\n"


def test_without_tensorflow_the_two_functions_that_need_it_say_so(built, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    with pytest.raises(tfbuild.ConfigError, match=r"tfbuild\.load needs TensorFlow.*pip install tensorflow"):
        tfbuild.load(built.dataset)
    assert "pip install tensorflow" in built.fails("verify", "--decode", status=2)


SIZES = [50, 7, 1, 33] * 20


def epoch(number=0, **options):
    sampler = Sampler(SIZES, **{"shuffle": True, "seed": 0, "rank": 0, "world_size": 1, "drop_last": False} | options)
    sampler.set_epoch(number)
    order = list(sampler)
    assert len(order) == len(sampler)
    return order


@pytest.mark.parametrize("world_size", [1, 3, 200, 2000])
def test_shuffled_ranks_take_equally_many_steps_and_the_others_read_each_example_once(world_size):
    shares = [epoch(rank=rank, world_size=world_size) for rank in range(world_size)]
    assert {position for share in shares for position in share} == set(range(sum(SIZES)))
    assert {len(share) for share in shares} == {math.ceil(sum(SIZES) / world_size)}
    shares = [epoch(rank=rank, world_size=world_size, shuffle=False) for rank in range(world_size)]
    assert [position for share in shares for position in share] == list(range(sum(SIZES)))
    assert max(map(len, shares)) - min(map(len, shares)) <= 1
    equal = [epoch(rank=rank, world_size=world_size, drop_last=True) for rank in range(world_size)]
    assert {len(share) for share in equal} == {sum(SIZES) // world_size}


def test_the_order_is_mixed_and_repeatable_and_stays_in_few_shards():
    assert epoch(shuffle=False) == list(range(sum(SIZES)))
    assert epoch() == epoch() not in (epoch(1), epoch(seed=1), epoch(seed=2**32))
    shards = numpy.repeat(range(len(SIZES)), SIZES)[epoch()].tolist()
    left, begun, most_open = Counter(shards), set(), 0
    for shard in shards:
        begun.add(shard)
        left[shard] -= 1
        most_open = max(most_open, sum(left[each] > 0 for each in begun))
    assert SHARDS_AT_ONCE / 2 < most_open <= SHARDS_AT_ONCE
    assert sum(one == other for one, other in pairwise(shards)) < len(shards) / 4
