"""What a step is given and may return, in each layout, and the step that cuts tiles."""

import json
import shutil

import numpy as np
import pytest
from support import FOLDERS, mentions, picture
from support.boxes import source
from support.data import features, items, npy, plain, table, tiff, values
from support.images import exif
from support.masks import png, stripes
from support.steps import calls, step, write_steps

KEYPOINTS = [f"image/object/keypoint/{name}" for name in ("x", "y", "visibility")]


def tiles(params):
    return step("tfbuild.steps:tile", f"params = {{ {params} }}")


def rebuilt_from_the_shards(repo):
    """Another feature makes every record stale, and no step may run for that."""
    before = items(repo)
    shutil.rmtree(repo.out / ".tfbuild")
    text, line = (repo.dataset / "dataset.toml").read_text(), 'n = { from = "n", type = "int64", default = 1 }\n'
    repo.configure(
        text.replace("[features]\n", f"[features]\n{line}") if "[features]" in text else f"{text}[features]\n{line}"
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sys.executable", "/nowhere")
        assert repo.build()
    np.testing.assert_equal(
        {key: {name: each[name] for name in before[key]} for key, each in items(repo).items()}, before
    )


def test_a_step_sees_what_a_reader_does_and_what_it_leaves_alone_keeps_its_bytes(repo):
    repo.write("images/cat/a.jpg", picture("a", exif=exif(6)))
    repo.write("images/cat/b.jpg", picture("b", size=(12, 8)))
    write_steps(repo, "def f(example):\n    example['seen'] = example['image']\n    return example\n")
    repo.configure(FOLDERS + "[images]\nmax_side = 12\n" + step("f") + features(seen="array"))
    repo.build()
    assert all(np.array_equal(each["seen"], each["image"]) for each in items(repo).values())
    assert items(repo)["cat/a.jpg"]["seen"].shape == (12, 8, 3)
    assert repo.by_key()["cat/b.jpg"]["encoded"] == [picture("b", size=(12, 8))]


@pytest.mark.parametrize("format", ["keep", "jpeg"])
def test_an_image_that_is_changed_in_place_is_stored_as_the_settings_say(repo, format):
    repo.fill(["cat"], [0])
    write_steps(repo, "def f(example):\n    example['image'][:] = 200\n    return example\n")
    repo.configure(FOLDERS + f'[images]\nformat = "{format}"\n' + step("f", 'uses = ["image"]'))
    repo.build()
    assert repo.records()[0]["format"] == [b"png" if format == "keep" else b"jpeg"]
    assert (items(repo)["cat/0.jpg"]["image"] == 200).all()
    rebuilt_from_the_shards(repo)


def test_each_type_of_feature(repo):
    repo.write("t.csv", table(["text", "label"], ["one", "a"], ["two", "b"], ["two", "b"]))
    code = """
    def f(example):
        note()
        sound = {"sound": np.ones((9, 2), "float32") / 4, "sound/rate": 8000}
        files = {"photo": np.zeros((2, 3), "uint8"), "blob": b"\\0", "grid": np.float16(2), **sound}
        return {"ids": [len(example["text"])], "score": np.float64(0.1), "loud": example["text"].upper(), **files}
    """
    write_steps(repo, code)
    types = {"ids": "int64", "score": "float", "upper": "text:loud", "sound": "audio", "photo": "image", "blob": "file"}
    repo.configure(plain("table", "t.csv", text="text"))
    repo.build()
    keys = items(repo).keys()
    repo.configure(plain("table", "t.csv", step("f", 'uses = ["text"]'), text="text", grid="array", **types))
    assert calls(repo) == 2 and items(repo).keys() == keys
    for each in items(repo).values():
        assert (each["ids"].tolist(), each["score"], each["upper"]) == ([3], np.float32(0.1), each["text"].upper())
        assert (each["sound"].shape, each["sound/rate"], each["photo"].shape) == ((9, 2), 8000, (2, 3, 3))
        assert (each["blob"], each["grid"].dtype, each["grid"].shape) == (b"\0", "float16", ())
    rebuilt_from_the_shards(repo)


def test_an_example_that_lacks_a_used_field_is_bad(repo):
    repo.write("t.csv", table(["key", "n"], ["a", "1"], ["b", ""]))
    write_steps(repo, "def f(example):\n    return {'twice': 2 * example['n']}\n")
    repo.configure(plain("table", "t.csv", "labelled = false\n" + step("f"), n="int64", twice="int64"))
    repo.skip_bad_inputs()
    repo.build()
    assert mentions(repo.said, 'b: has no "n"') and items(repo)["a"]["twice"] == 2


@pytest.mark.parametrize(
    ("layout", "column", "cell", "change", "name", "expected"),
    [
        ("multilabel", "label", "cat", "[*example['label'], 'ant']", "label", [1, 1]),
        ("regression", "target", "2", "example['target'] / 4", "target", [0.5]),
        ("caption", "caption", "a cat", "[each.upper() for each in example['captions']]", "captions", [b"A CAT"]),
    ],
)
def test_a_step_changes_the_answers(repo, layout, column, cell, change, name, expected):
    repo.write("t/a.jpg", picture("a"))
    repo.write("t/t.csv", table(["file", column], ["a.jpg", cell]))
    write_steps(repo, f"def f(example):\n    return {{'{name}': {change}}}\n")
    repo.configure(f'layout = "{layout}"\n' + source("table", "t/t.csv") + step("f", f'uses = ["{name}"]'))
    repo.build()
    assert items(repo)["a.jpg"][name].tolist() == expected
    rebuilt_from_the_shards(repo)


def test_tiles_go_row_by_row_and_all_have_the_full_size(repo):
    plane = values((10, 20, 3), "uint8")
    repo.write("images/cat/a.png", png(plane))
    repo.write("images/cat/small.png", png(plane[:4, :5]))
    repo.configure(FOLDERS + tiles("size = 8, overlap = 1"))
    repo.build()
    found = items(repo)
    corners = [(top, left) for top in (0, 2) for left in (0, 7, 12)]
    assert len(found) == 7
    for number, (top, left) in enumerate(corners):
        assert np.array_equal(found[f"cat/a.png#{number}"]["image"], plane[top : top + 8, left : left + 8])
    assert np.array_equal(found["cat/small.png#0"]["image"], np.pad(plane[:4, :5], [(0, 4), (0, 3), (0, 0)]))
    (repo.images / "cat").rename(repo.images / "dog")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sys.executable", "/nowhere")
        repo.build()
    assert np.array_equal(items(repo)["dog/a.png#5"]["image"], plane[2:, 12:])


@pytest.mark.parametrize("shape", [(32, 64), (32, 64, 5), (4, 32, 64)])
def test_deep_images_and_their_maps_are_tiled(repo, shape):
    deep, depth, axis = values(shape), values((16, 32), "float32"), int(shape[0] == 4)
    repo.write("images/cat/a.tif", tiff(deep, **({"planarconfig": "contig"} if shape[-1] == 5 else {})))
    repo.write("depth/cat/a.npy", npy(depth))
    repo.configure(
        FOLDERS + '[images]\nformat = "array"\n' + tiles("size = 32") + features(depth="array:depth/{stem}.npy")
    )
    repo.build()
    second = items(repo, features=["image/height", "image/width"])["cat/a.tif#1"]
    assert np.array_equal(second["image"], deep.take(range(32, 64), axis + 1)) and second["image"].dtype == "uint16"
    assert np.array_equal(second["depth"], depth[:, 16:]) and second["image/height"] == second["image/width"] == 32
    assert repo.index()["features"]["image/encoded"]["shape"] == list(second["image"].shape)
    assert items(repo, size=(8, 8))["cat/a.tif#0"]["depth"].shape == (8, 8)
    rebuilt_from_the_shards(repo)


@pytest.fixture
def segmented(repo):
    repo.write("images/a.png", picture("a", "PNG"))
    repo.write("masks/a.png", png(stripes(0, 2, 1, 255)))
    return source("masks", "images", 'masks = "masks/{stem}.png"\nclasses = { sea = 0, land = 1, ice = 2 }')


@pytest.mark.parametrize("labels", ["", '[labels]\nfile = "classes.txt"\n'])
def test_masks_are_tiled(repo, segmented, labels):
    repo.write("classes.txt", "ice\nsea\nland\n")
    repo.configure(segmented + labels)
    repo.build()
    whole = items(repo)["a.png"]["mask"]
    repo.configure(segmented + labels + tiles("size = [20, 12]"))
    repo.build()
    for number in range(2):
        mask = items(repo)[f"a.png#{number}"]["mask"]
        assert np.array_equal(mask[:16], whole[:, 12 * number : 12 * number + 12]) and (mask[16:] == 255).all()
    rebuilt_from_the_shards(repo)


def test_a_mask_must_fit_its_image_and_may_get_new_classes(repo, segmented):
    write_steps(repo, "def f(example):\n    return {'image': example['image'][:8]}\n")
    repo.configure(segmented + step("f"))
    assert mentions(repo.fails("build"), "a.png is 24 x 8", "24 x 16")
    code = "    assert example['mask_classes'] == {0: 'sea', 1: 'land', 2: 'ice'}\n"
    write_steps(repo, f"def f(example):\n{code}    return {{'mask': example['mask'] % 3 + 7}}\n")
    assert mentions(repo.fails("build"), "a.png", "value 7", "mask_classes")
    write_steps(repo, "def f(example):\n    return {'mask': example['mask'] > 0, 'mask_classes': {1: 'solid'}}\n")
    repo.build()
    assert np.array_equal(items(repo)["a.png"]["mask"][..., 0], stripes(0, *[repo.labels()["solid"]] * 3))


@pytest.fixture
def objects(repo):
    """A triangle across both halves of an image of 40 x 20, and a crowd in the left one."""
    repo.write("c/a.png", picture("a", "PNG", size=(40, 20)))
    triangle = {"bbox": [10, 0, 20, 20], "segmentation": [[10, 0, 30, 0, 10, 20]], "keypoints": [12, 2, 2, 25, 2, 1]}
    crowd = {"bbox": [0, 0, 4, 4], "segmentation": [[0, 0, 4, 0, 4, 4, 0, 4]], "iscrowd": 1}
    file = {
        "images": [{"id": 5, "file_name": "a.png", "width": 40, "height": 20}],
        "categories": [{"id": 1, "name": "sail", "keypoints": ["p", "q"]}],
        "annotations": [{"id": at, "image_id": 5, "category_id": 1, **e} for at, e in enumerate((triangle, crowd))],
    }
    repo.write("c/c.json", json.dumps(file))
    return source("coco", "c/c.json", "masks = true")


def test_boxes_masks_and_keypoints_are_tiled(repo, objects):
    repo.configure(objects)
    repo.build()
    (whole,) = items(repo).values()
    repo.configure(objects + tiles("size = 20"))
    repo.build()
    found = items(repo, features=[*KEYPOINTS, "image/object/is_crowd", "image/object/area", "image/source_id"])
    left, right = (found[f"{whole['key']}#{number}"] for number in range(2))
    np.testing.assert_allclose(left["boxes"], [[0, 0.5, 1, 1], [0, 0, 0.2, 0.2]], atol=1e-6)
    np.testing.assert_allclose(right["boxes"], [[0, 0, 1, 0.5]], atol=1e-6)
    assert np.array_equal(left["masks"], whole["masks"][..., :20])
    assert np.array_equal(right["masks"], whole["masks"][:1, :, 20:])
    assert (left["image/object/is_crowd"].tolist(), right["image/object/area"]) == ([0, 1], right["masks"].sum())
    np.testing.assert_allclose([left[key][:2] for key in KEYPOINTS], [[0.6, 0], [0.1, 0], [2, 0]], atol=1e-6)
    np.testing.assert_allclose([right[key] for key in KEYPOINTS], [[0, 0.25], [0, 0.1], [0, 1]], atol=1e-6)
    assert left["image/source_id"] != right["image/source_id"]
    rebuilt_from_the_shards(repo)


@pytest.mark.parametrize(
    ("returned", "facts"),
    [
        ("'boxes': example['boxes'] * 20", "in 0..1"),
        ("'boxes': example['boxes'][:1]", "box_labels"),
        ("'boxes': example['boxes'][:1], 'box_labels': ['sail']", "masks"),
        ("'boxes': example['boxes'][:1], 'box_labels': ['sail'], 'masks': example['masks'][:1]", "is_crowd"),
        ("'image': example['image'][:8]", "masks"),
    ],
)
def test_what_belongs_to_boxes_must_fit_them(repo, objects, returned, facts):
    write_steps(repo, f"def f(example):\n    return {{{returned}}}\n")
    repo.configure(objects + step("f"))
    assert mentions(repo.fails("build"), facts)


def test_boxes_and_their_masks_outlast_a_new_image_and_take_new_classes(repo, objects):
    repo.configure(objects)
    repo.build()
    (before,) = items(repo).values()
    code = "def dim(example):\n    return {'image': example['image'] // 2}\n"
    write_steps(repo, code + "def name(example):\n    return {'box_labels': ['sail', 'flag']}\n")
    for steps in (step("dim", 'uses = ["image"]'), step("dim") + step("name", 'uses = ["box_labels"]')):
        repo.configure(objects + steps)
        repo.build()
        (after,) = items(repo).values()
        np.testing.assert_equal(after | {"box_labels": 0}, before | {"image": before["image"] // 2, "box_labels": 0})
    assert repo.records()[0]["object/class/text"] == [b"sail", b"flag"]


def test_a_change_in_place_counts_only_if_it_is_returned(repo, objects):
    write_steps(repo, "def f(example):\n    example['boxes'] /= 2\n    return {'box_labels': ['sail', 'flag']}\n")
    repo.configure(objects + step("f"))
    repo.build()
    (each,) = items(repo).values()
    np.testing.assert_allclose(each["boxes"], [[0, 0.25, 1, 0.75], [0, 0, 0.2, 0.1]])


def test_the_classes_of_a_mask_can_be_changed_in_place(repo, segmented):
    write_steps(repo, "def f(example):\n    example['mask_classes'][1] = 'rock'\n    return example\n")
    repo.configure(segmented + step("f"))
    repo.build()
    assert np.array_equal(items(repo)["a.png"]["mask"][..., 0], stripes(0, 2, repo.labels()["rock"], 255))


@pytest.mark.parametrize("value", [1, 7])
def test_a_later_step_keeps_the_names_that_an_earlier_one_gave_a_mask(repo, segmented, value):
    result = f"{{'mask': (example['mask'] > 0) * {value}, 'mask_classes': {{{value}: 'solid'}}}}"
    write_steps(repo, f"def f(example):\n    return {result}\n")
    repo.configure(segmented + step("f") + tiles("size = [16, 12]"))
    repo.build()
    assert (items(repo)["a.png#1"]["mask"] == repo.labels()["solid"]).all()


def test_the_classes_of_a_mask_must_be_a_dict(repo, segmented):
    write_steps(repo, "def f(example):\n    return {'mask_classes': ['sea', 'rock', 'ice']}\n")
    repo.configure(segmented + step("f"))
    assert mentions(repo.fails("build"), "a.png", "mask_classes", "dict")
