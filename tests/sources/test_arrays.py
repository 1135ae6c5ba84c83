"""Arrays come back bit for bit: as features, as companions of a photo, and as the main image."""

import io
import json

import imagecodecs
import numpy as np
import pytest
import tifffile
from support import FOLDERS, mentions, picture
from support.archives import packed
from support.boxes import source
from support.data import features, items, loaded, npy, plain, tiff, values
from support.masks import png, stripes

import tfbuild
from tfbuild.errors import TfbuildError

ARRAYS = plain("folders", "in", x="array:file")
AS_ARRAYS = '[images]\nformat = "array"\n'
DEPTH = FOLDERS + "[shards]\nrecords = 2\n" + features(depth="array:depth/{stem}.png")


def page_by_page(pages, **options):
    with tifffile.TiffWriter(file := io.BytesIO()) as writer:
        for page in pages:
            writer.write(page, **options)
    return file.getvalue()


def same(found, expected):
    return (found.dtype.name, found.shape) == (expected.dtype.name, expected.shape) and np.array_equal(found, expected)


CASES = {
    "big-endian.npy": (values((3, 4), ">i4"), npy),
    "by-columns.npy": (np.asfortranarray(values((3, 4, 2), "float64")), npy),
    "number.npy": (np.array(1.5, "float16"), npy),
    "empty.npy": (values((0, 3)), npy),
    "bands.tif": (values((6, 8, 13), "int16"), lambda array: tiff(array, planarconfig="contig")),
    "pages.tif": (values((5, 6, 8)), tiff),
    "one-by-one.tif": (values((5, 6, 8)), page_by_page),
    "lzw.tiff": (values((32, 48), "float32"), lambda array: tiff(array, compression="lzw", predictor=True)),
    "grey.png": (values((6, 8)), png),
    "colour.png": (values((6, 8, 3)), imagecodecs.png_encode),
    "alpha.png": (values((6, 8, 4), "uint8"), png),
    "bits.png": (values((6, 8)) > 2000, png),
}


def test_every_file_comes_back_bit_for_bit(repo):
    for name, (array, save) in CASES.items():
        repo.write(f"in/a/{name}", bytes(save(array)))
    repo.configure(ARRAYS)
    repo.build()
    read, records = items(repo), {each["key"][0].decode(): each for each in repo.records()}
    for name, (array, _) in CASES.items():
        record = records[f"a/{name}"]
        raw = np.frombuffer(record["x"][0], record["x/dtype"][0].decode()).reshape(record["x/shape"])
        assert same(read[f"a/{name}"]["x"], array) and same(raw, array), name
    repo.ok("report")
    with pytest.raises(TfbuildError, match="one type"):
        tfbuild.load(repo.dataset)


def test_tensorflow_gets_each_type_with_the_shape_that_all_share(repo):
    types = ("bool", "int8", "uint16", "uint32", "uint64", "float16", "complex64")
    for rows in (2, 3):
        repo.write(f"in/a/{rows}.txt", "")
        for type in types:
            repo.write(f"{type}/a/{rows}.npy", npy(values((rows, 5), type)))
    repo.configure(plain("folders", "in", own="file:file", **{type: f"array:{type}/{{stem}}.npy" for type in types}))
    repo.build()
    assert tfbuild.load(repo.dataset).element_spec["uint32"].shape.as_list() == [None, 5]
    read = loaded(repo)["a/3.txt"]
    assert all(same(read[type], values((3, 5), type)) for type in types) and read["own"] == b""
    repo.ok("verify", "--decode")


def test_what_cannot_come_back_whole_is_a_bad_input(repo):
    pages = values((5, 40, 40))
    huge = io.BytesIO()
    tifffile.imwrite(
        huge,
        iter([bytes(imagecodecs.zlib_encode(bytes(2 * 512 * 512)))] * 1600),
        shape=(20480, 20480),
        dtype="uint16",
        tile=(512, 512),
        compression="zlib",
    )
    files = {
        "pickle.npy": (npy(np.array([{}], object)), "unsupported-file"),
        "words.npy": (npy(np.array(["a"])), "unsupported-file"),
        "several.npz": (packed({"a.npy": npy(pages)}, "a.zip"), "unsupported-file"),
        "sizes.tif": (page_by_page([pages[0], pages[1, :9]]), "unsupported-file"),
        "cut.npy": (npy(pages)[:-1], "damaged-file"),
        "two.npy": (npy(pages) * 2, "damaged-file"),
        "cut.tif": (tiff(pages)[:9000], "damaged-file"),
        "cut-pages.tif": (page_by_page(pages, metadata=None)[:-3300], "damaged-file"),
        "cut-tiles.tif": (tiff(pages[0], tile=(16, 16))[:-10], "damaged-file"),
        "cut.png": (png(pages[0])[:-20], "damaged-image"),
        "huge.tif": (huge.getvalue(), "too-large"),
    }
    for name, (data, _) in files.items():
        repo.write(f"in/a/{name}", data)
    repo.configure(ARRAYS)
    assert repo.bad_codes() == {f"a/{name}": code for name, (_, code) in files.items()}


def test_an_example_past_the_limit_is_refused_by_name(repo):
    repo.write("s.py", "import numpy\ndef examples():\n    yield {'key': 'k', 'x': numpy.broadcast_to(0.0, 2**40)}\n")
    repo.configure(plain("python", "s.py", x="array"))
    assert mentions(repo.fails("build"), '"k"', "512 MiB")


def test_a_script_or_a_manifest_gives_arrays_in_place_of_files(repo):
    example = "{'x': numpy.eye(2, dtype='i1'), 'view': numpy.ones((4, 6, 3), 'u1'), 'blob': b''}"
    repo.write("s.py", f"import numpy\ndef examples():\n    yield {example}")
    repo.configure(plain("python", "s.py", x="array", view="image", blob="file"))
    repo.build()
    [read] = items(repo).values()
    assert same(read["x"], np.eye(2, dtype="i1")) and same(read["view"], np.ones((4, 6, 3), "u1")) and not read["blob"]
    repo.write("in/b.npy", npy(np.eye(3)))
    repo.write(
        "in/m.json", json.dumps([{"id": "a", "label": "cat", "x": [[1.5]]}, {"id": "b", "label": "dog", "x": "b.npy"}])
    )
    repo.configure(plain("manifest", "in/m.json", x="array"))
    repo.build()
    assert {key: (each["label"], each["x"].sum()) for key, each in items(repo).items()} == {"a": (0, 1.5), "b": (1, 3)}


# The main image


def test_the_first_remedy_for_a_deep_image_keeps_it(repo):
    repo.write("images/a/0.png", png(values((6, 8))))
    repo.write("images/a/1.tif", tiff(values((6, 8, 7)), planarconfig="contig"))
    repo.configure(FOLDERS)
    said = repo.fails("build")
    assert all(mentions(said, f'{name} ... . Set [images] format = "array"') for name in ("0.png", "1.tif"))
    repo.configure(FOLDERS + AS_ARRAYS)
    repo.build()
    assert same(items(repo)["a/1.tif"]["image"], values((6, 8, 7)))
    record = repo.by_key()["a/1.tif"]
    assert (record["height"], record["width"], record["format"]) == ([6], [8], [b"raw"])


def test_boxes_and_their_masks_lie_on_a_stack_of_pages(repo):
    repo.write("a.tif", tiff(pages := values((5, 20, 40))))
    box = {"id": 1, "image_id": 1, "category_id": 1, "bbox": [10, 5, 10, 10], "segmentation": [[10, 5, 20, 5, 20, 15]]}
    whole = {
        "images": [{"id": 1, "file_name": "a.tif"}],
        "categories": [{"id": 1, "name": "cell"}],
        "annotations": [box],
    }
    repo.write("c.json", json.dumps(whole))
    repo.configure(source("coco", "c.json", "masks = true") + AS_ARRAYS)
    repo.build()
    for read in (items(repo)["a.tif"], loaded(repo)["a.tif"]):
        assert same(read["image"], pages) and read["masks"].shape == (1, 20, 40)
        assert read["boxes"].tolist() == [[0.25, 0.25, 0.75, 0.5]]
    repo.ok("verify", "--decode")


def test_a_mask_must_fit_its_array(repo):
    repo.write("scans/a.npy", npy(values((16, 24, 5))))
    repo.write("masks/a.png", png(stripes(0, 1, 2)))
    repo.configure(source("masks", "scans", 'masks = "masks/{stem}.png"') + AS_ARRAYS)
    repo.build()
    assert items(repo)["a.npy"]["mask"].shape == (16, 24, 1)
    repo.write("scans/a.npy", npy(values((24, 16, 5))))
    assert mentions(repo.fails("build"), "24 x 16", "16 x 24")


# Companion files


@pytest.fixture
def rooms(repo):
    repo.fill(["room"], range(6))
    for number in range(6):
        repo.write(f"depth/room/{number}.png", png(values((4, 6), seed=number)))
    repo.configure(DEPTH)
    return repo


def test_a_companion_is_an_input(rooms):
    rooms.build()
    rooms.write("depth/room/5.png", png(values((4, 6), seed=9)))
    assert len(rooms.build()) == 1
    assert same(items(rooms)["room/5.jpg"]["depth"], values((4, 6), seed=9))
    assert rooms.index()["features"]["depth"]["shape"] == [4, 6]
    rooms.write("depth/room/5.png", png(values((5, 6))))
    rooms.build()
    assert rooms.index()["features"]["depth"]["shape"] == [-1, 6]
    (rooms.dataset / "depth/room/2.png").unlink()
    assert mentions(rooms.fails("build"), "depth/room/2.png is missing")
    rooms.skip_bad_inputs()
    rooms.build()
    assert len(items(rooms)) == 5 and str(rooms.root) not in (rooms.out / "index/skipped.jsonl").read_text()


def test_companions_may_be_in_an_archive_and_have_any_extension(rooms):
    files = {f"room/{number}.npy": npy(values(3, seed=number)) for number in range(5)}
    rooms.write("d.zip", packed(files | {"room/5.tif": tiff(values((2, 2)))}, "d.zip"))
    rooms.reconfigure("depth/{stem}.png", "d.zip/{stem}.*")
    rooms.build()
    assert [items(rooms)[f"room/{number}.jpg"]["depth"].shape for number in (4, 5)] == [(3,), (2, 2)]
    rooms.write("d.zip", packed(files | {"room/5.tif": b"", "room/5.npy": b""}, "d.zip"))
    assert rooms.bad_codes() == {"room/5.jpg": "ambiguous-name"}


def test_a_companion_beside_its_photo_is_no_example(repo, settled):
    repo.fill(["room"], range(2))
    for number in range(2):
        repo.write(f"images/room/{number}_right.png", picture(number, "PNG"))
        repo.write(f"images/room/{number}.txt", f" view {number}\r\n")
    repo.configure(FOLDERS + features(right="image:images/{stem}_right.png", note="text:images/{stem}.txt"))
    repo.build()
    assert {key: each["note"] for key, each in items(repo).items()} == {
        f"room/{n}.jpg": f" view {n}\r\n" for n in (0, 1)
    }
    (repo.images / "room/1.jpg").unlink()
    assert repo.bad_codes() == {"room/1_right.png": "missing-file"}


def test_a_deep_second_view_is_advised_its_own_type(rooms):
    rooms.reconfigure('"array"', '"image"')
    assert mentions(rooms.fails("build"), 'Set type = "array" for "depth"')


@pytest.mark.parametrize(
    ("settings", "fact"),
    [
        (FOLDERS + features(mask="array:m/{stem}.png"), "Rename it"),
        (FOLDERS + '[features]\nx = { path = "x.png", type = "array" }', "{stem}"),
        (FOLDERS + '[features]\nx = { path = "{stem}.png", type = "float" }', '"array"'),
        (FOLDERS + '[features]\nx = { type = "audio" }', 'from = "file"'),
        (FOLDERS + AS_ARRAYS + "max_side = 9", "max_side"),
        ('layout = "imagenet"\n' + FOLDERS + AS_ARRAYS, "imagenet"),
        ('layout = "plain"\n' + FOLDERS, "[features]"),
        (plain("folders", "images", x="text"), 'from = "file"'),
    ],
)
def test_settings_that_cannot_work_are_refused(rooms, settings, fact):
    rooms.configure(settings)
    assert mentions(rooms.fails("build", status=2), "dataset.toml", fact)
