"""`size`, `batch_size` and `collate`. Each test asks both readers, which must agree."""

import io
import json
import wave

import numpy
import pytest
import tifffile
from PIL import Image, ImageOps
from support import FOLDERS, picture, tensorflow
from support.boxes import source
from support.data import plain, samples, sound
from support.pictures import saved, scene
from support.record_files import LAYOUTS, build_layout, framed, numbered

import tfbuild

IN_ORDER = "[shards]\nshuffle = false\n"
FITS = ["stretch", "pad", "crop"]


def assert_alike(ours, theirs):
    assert ours.keys() - {"key"} == theirs.keys() - {"key"}
    for name, value in theirs.items():
        if name in ("key", "text"):  # `open_dataset` gives them as str
            assert numpy.array_equal(numpy.char.encode(ours[name]), value)
            continue
        own = numpy.array(ours[name], object) if isinstance(ours[name], list) else ours[name]
        assert (numpy.shape(own), getattr(own, "dtype", None)) == (numpy.shape(value), getattr(value, "dtype", None))
        if name in ("image", "right"):
            assert numpy.abs(own.astype(float) - value).mean() < 2
        elif numpy.asarray(value).dtype.kind == "f":
            numpy.testing.assert_allclose(own, value, atol=1e-6, err_msg=name)
        else:
            assert numpy.array_equal(own, value), name


def items(repo, **options):
    own = list(tfbuild.open_dataset(repo.dataset, **options))
    for item, element in zip(own, tfbuild.load(repo.dataset, **options).as_numpy_iterator(), strict=True):
        assert_alike(item, element)
    return own


def batch(repo, **options):
    own = tfbuild.collate(tfbuild.open_dataset(repo.dataset, **options)[:])
    (loaded,) = tfbuild.load(repo.dataset, batch_size=100, **options).as_numpy_iterator()
    assert_alike(own, loaded)
    return own


@pytest.mark.parametrize("fit", FITS)
def test_photos_of_any_size_look_as_pillow_resizes_them(repo, fit):
    shapes = [(30, 20), (48, 32), (101, 67), (203, 333), (803, 601), (1, 1), (900, 2)]
    for at, shape in enumerate(shapes):
        repo.write(f"images/cat/{at}.jpg", saved(scene(at, shape), quality=95, subsampling=0))
    repo.write("images/cat/grey.jpg", saved(scene(0).convert("L")))
    repo.write("images/cat/palette.png", saved(scene(0).convert("P"), "PNG"))
    repo.configure(FOLDERS + IN_ORDER)
    repo.build()
    by_pillow = {"stretch": Image.Image.resize, "pad": ImageOps.pad, "crop": ImageOps.fit}[fit]
    for item in items(repo, size=(32, 48), fit=fit):
        assert item["image"].shape == (32, 48, 3)
        assert item["image"].flags.writeable
        if item["key"] != "cat/6.jpg":  # Pillow cannot pad it
            with Image.open(repo.images / item["key"]) as original:
                expected = by_pillow(original.convert("RGB"), (48, 32), Image.Resampling.BILINEAR)
            assert numpy.abs(item["image"] - numpy.array(expected, float)).mean() < 4, item["key"]
    assert tfbuild.load(repo.dataset, size=(32, 48), fit=fit).element_spec["image"].shape == (32, 48, 3)


@pytest.fixture
def objects(repo):
    """Images of 200 x 100 and 60 x 90. The first has white objects at the left, across a crop's edge, and within."""
    boxes = {1: (0, 10, 50, 40), 3: (40, 60, 40, 20), 7: (100, 20, 40, 60)}
    pixels, annotations = numpy.zeros((100, 200), "uint8"), []
    for id, (x, y, width, height) in boxes.items():
        right, bottom = x + width, y + height
        pixels[y:bottom, x:right] = 255
        annotations.append(
            {"id": id, "image_id": 1, "category_id": id, "bbox": [x, y, width, height], "iscrowd": int(id == 7)}
            | {"segmentation": [[x, y, right, y, right, bottom, x, bottom]]}
            | {"keypoints": [x + 4, y + 4, 2, right - 4, bottom - 4, 1, 0, 0, 0]}
        )
    repo.write("images/a.png", saved(Image.fromarray(pixels), "PNG"))
    repo.write("images/b.jpg", picture(1, size=(60, 90)))
    coco = {
        "images": [{"id": 1, "file_name": "a.png"}, {"id": 2, "file_name": "b.jpg"}],
        "categories": [{"id": id, "name": f"class {id}", "keypoints": list("abc")} for id in boxes],
        "annotations": annotations,
    }
    repo.write("coco.json", json.dumps(coco))
    repo.configure(source("coco", "coco.json", 'images = "images"\nmasks = true') + IN_ORDER)
    repo.build()
    return repo


X, Y, SEEN, TEXT, CROWD = (
    f"image/object/{name}" for name in ("keypoint/x", "keypoint/y", "keypoint/visibility", "class/text", "is_crowd")
)


@pytest.mark.parametrize("fit", FITS)
def test_boxes_keypoints_and_masks_follow_their_pixels(objects, fit):
    item, empty = items(objects, size=(80, 80), fit=fit, features=[X, Y, SEEN, TEXT, CROWD])
    labels = [3, 7] if fit == "crop" else [1, 3, 7]
    assert item["box_labels"].tolist() == labels
    assert item[TEXT].tolist() == [b"class %d" % id for id in labels]
    assert item[CROWD].tolist() == [id == 7 for id in labels]
    assert item[SEEN].tolist() == ([0, 1, 0, 2, 1, 0] if fit == "crop" else [2, 1, 0] * 3)
    assert numpy.array_equal(item["masks"].any(axis=0), item["image"][..., 0] > 127)
    points = numpy.stack([item[Y], item[X], item[SEEN]], axis=1).reshape(-1, 3, 3)
    for box, mask, own in zip(item["boxes"], item["masks"], points, strict=True):
        rows, columns = numpy.nonzero(mask)
        assert box * 80 == pytest.approx([rows.min(), columns.min(), rows.max() + 1, columns.max() + 1], abs=0.01)
        assert all(mask[int(y * 80), int(x * 80)] if seen else x == y == 0 for y, x, seen in own)
    assert (empty["boxes"].shape, empty["masks"].shape) == ((0, 4), (0, 80, 80))
    assert numpy.array_equal(tfbuild.open_dataset(objects.dataset, size=(80, 80), fit=fit, features=[X])[0][X], item[X])


def test_lists_are_padded_and_labels_with_minus_one(objects):
    padded = batch(objects, size=(20, 30), features=[TEXT, CROWD, "image/object/class/label"])
    assert padded["box_labels"].tolist() == padded["image/object/class/label"].tolist() == [[1, 3, 7], [-1] * 3]
    assert (padded[TEXT][1], padded[CROWD][1].tolist()) == ([b""] * 3, [0] * 3)
    assert (padded["boxes"].shape, padded["masks"].shape) == ((2, 3, 4), (2, 3, 20, 30))
    assert padded["key"] == ["a.png", "b.jpg"]
    for data in (tfbuild.open_dataset(objects.dataset), tfbuild.load(objects.dataset, batch_size=2)):
        assert (len(data.classes), data.num_classes) == (3, 8)


def test_images_of_different_sizes_ask_for_size(objects):
    with pytest.raises(tfbuild.ConfigError, match=r"\(100, 200, 3\) and \(90, 60, 3\).*size=\(height, width\)"):
        tfbuild.collate(tfbuild.open_dataset(objects.dataset)[:])
    with pytest.raises(tensorflow().errors.InvalidArgumentError, match=r"size=\(height, width\)"):
        list(tfbuild.load(objects.dataset, batch_size=2))


@pytest.mark.parametrize("fit", FITS)
@pytest.mark.parametrize("high", [9, 300])
def test_a_mask_gets_no_new_ids_and_its_padding_is_ignored(repo, fit, high):
    repo.write("images/a.jpg", picture(1, size=(100, 50)))
    ids = numpy.tile(numpy.array([1] * 33 + [high] * 67, "uint16" if high > 255 else "uint8"), (50, 1))
    repo.write("masks/a.png", saved(Image.fromarray(ids), "PNG"))
    repo.configure(source("masks", "images", 'masks = "masks/{stem}.png"'))
    repo.build()
    mask = batch(repo, size=(64, 64), fit=fit)["mask"][0, ..., 0]
    ones = 10 if fit == "crop" else 21
    assert mask[32].tolist() == [1] * ones + [high] * (64 - ones)
    assert (mask == 255).sum() == (32 * 64 if fit == "pad" else 0)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_feature_of_a_layout_makes_a_batch(repo, layout):
    build_layout(repo, layout)
    features = list(repo.index()["features"])
    assert batch(repo, features=features)["image"].shape[1:] == (16, 24, 3)
    assert batch(repo, features=features, size=(9, 9), fit="crop")["image"].shape[1:] == (9, 9, 3)


@pytest.mark.parametrize(
    ("layout", "rows", "name", "expected"),
    [
        (
            "caption",
            "caption\na.jpg,One.\na.jpg,Two.\nb.jpg,Three.",
            "captions",
            [[b"One.", b"Two."], [b"Three.", b""]],
        ),
        ("regression", "target\na.jpg,1.5\nb.jpg,2", "target", [[1.5], [2]]),
        ("multilabel", "label\na.jpg,cat\na.jpg,dog\nb.jpg,dog", "label", [[1, 1], [0, 1]]),
    ],
)
def test_the_answers_of_tables_make_a_batch(repo, layout, rows, name, expected):
    for file in ("a.jpg", "b.jpg"):
        repo.write(f"images/{file}", picture(file))
    repo.write("rows.csv", f"filename,{rows}\n")
    repo.configure(f'layout = "{layout}"\n' + source("table", "rows.csv", 'images = "images"') + IN_ORDER)
    repo.build()
    assert numpy.array(batch(repo, size=(8, 8))[name]).tolist() == expected


def written(save, array, **options):
    save(file := io.BytesIO(), array, **options)
    return file.getvalue()


@pytest.mark.parametrize("fit", FITS)
def test_maps_and_other_views_follow_the_photo_and_other_arrays_stay(repo, fit):
    for name, (height, width) in {"a": (48, 64), "b": (96, 128)}.items():
        white = numpy.zeros((height, width), "uint8")
        white[height // 4 : height // 2, width // 4 : width // 2] = 255
        for folder in ("images", "right"):
            repo.write(f"{folder}/room/{name}.png", saved(Image.fromarray(white), "PNG"))
        repo.write(f"depth/room/{name}.png", saved(Image.fromarray(white.astype("uint16") * 200), "PNG"))
        repo.write(f"flow/room/{name}.npy", written(numpy.save, numpy.dstack([white[::2, ::2] > 0] * 2)))
        repo.write(f"camera/room/{name}.npy", written(numpy.save, numpy.eye(3, 4)))
        repo.write(f"points/room/{name}.npy", written(numpy.save, numpy.ones((height // 48, 3), "int32")))
    files = {"right": "png", "depth": "png", "flow": "npy", "camera": "npy", "points": "npy"}
    lines = (
        f'{name} = {{ path = "{name}/{{stem}}.{ending}", type = "{"image" if name == "right" else "array"}" }}\n'
        for name, ending in files.items()
    )
    repo.configure(FOLDERS + IN_ORDER + "[features]\n" + "".join(lines))
    repo.build()
    both = batch(repo, size=(48, 48) if fit == "crop" else (32, 32), fit=fit)
    is_white = both["image"][..., 0] > 127
    assert is_white.any()
    assert numpy.array_equal(both["right"], both["image"])
    assert numpy.array_equal(both["depth"], is_white * 51_000)
    assert numpy.array_equal(both["flow"][..., 1], is_white)
    assert numpy.array_equal(both["camera"], [numpy.eye(3, 4)] * 2)
    assert both["points"].tolist() == [[[1] * 3, [0] * 3], [[1] * 3] * 2]


@pytest.mark.parametrize(
    ("dtype", "before", "after"),
    [("uint16", (), ()), ("float32", (), (5,)), ("int16", (40,), ()), ("uint32", (2,), ())],
)
def test_a_deep_image_keeps_its_type_and_its_bands_or_pages(repo, dtype, before, after):
    for name, side in (("a", 40), ("b", 80)):
        ids = numpy.ones((side // 2, side), "uint8")
        ids[:, side // 2 :] = 2
        values = numpy.broadcast_to(ids.reshape(ids.shape + (1,) * len(after)), (*before, *ids.shape, *after))
        options = {"photometric": "minisblack", "planarconfig": "contig" if after else None}
        repo.write(f"images/{name}.tif", written(tifffile.imwrite, values.astype(dtype) * 1000, **options))
        repo.write(f"masks/{name}.png", saved(Image.fromarray(ids), "PNG"))
    repo.configure(source("masks", "images", 'masks = "masks/{stem}.png"') + IN_ORDER + '[images]\nformat = "array"\n')
    repo.build()
    both = batch(repo, size=(8, 8), fit="pad")
    assert (both["image"].shape, both["image"].dtype) == ((2, *before, 8, 8, *after), dtype)
    loaded = tfbuild.load(repo.dataset, size=(8, 8), fit="pad")
    assert loaded.element_spec["image"].shape == (*before, 8, 8, *after)
    plane = both["image"][(1, *[-1] * len(before), ..., *[-1] * len(after))]
    assert plane[:, 0].tolist() == pytest.approx([0, 0, *[1000] * 4, 0, 0])
    assert plane[:, 7].tolist() == pytest.approx([0, 0, *[2000] * 4, 0, 0])
    assert both["mask"][1, :, 7, 0].tolist() == [255, 255, 2, 2, 2, 2, 255, 255]
    with pytest.raises(tfbuild.ConfigError, match="size="):
        tfbuild.collate(tfbuild.open_dataset(repo.dataset)[:])


def test_sound_comes_with_its_lengths_and_text_as_it_is(repo):
    for name, length in (("a", 3), ("b", 5)):
        with wave.open(file := io.BytesIO(), "wb") as sound:
            sound.setparams((1, 2, 8000, length, "NONE", ""))
            sound.writeframes(b"\0\x40" * length)
        repo.write(f"clips/yes/{name}.wav", file.getvalue())
        repo.write(f"words/yes/{name}.txt", name * length)
    features = 'audio = { from = "file", type = "audio" }\ntext = { path = "words/{stem}.txt", type = "text" }\n'
    repo.configure('layout = "plain"\n' + source("folders", "clips") + IN_ORDER + "[features]\n" + features)
    repo.build()
    both = batch(repo, features=["key"])
    assert both["audio"][..., 0].tolist() == [[0.5, 0.5, 0.5, 0, 0], [0.5] * 5]
    assert (both["audio/length"].tolist(), both["audio/rate"].tolist()) == ([3, 5], [8000] * 2)
    assert both["text"] == ["aaa", "bbbbb"]
    (repo.dataset / "clips/yes/a.wav").unlink()
    repo.build()
    assert batch(repo)["audio/length"].tolist() == [5]
    with pytest.raises(tfbuild.ConfigError, match="size is for images"):
        tfbuild.load(repo.dataset, size=(8, 8))


def test_mono_is_in_every_channel_of_its_batch(repo):
    repo.write("clips/yes/a.wav", sound(0, count=3))
    repo.write("clips/yes/b.wav", sound(1, count=5, channels=2))
    repo.configure(plain("folders", "clips", audio="audio:file") + IN_ORDER)
    repo.build()
    mono, stereo = batch(repo, features=["key"])["audio"] * 2**15
    assert mono.tolist() == [[each, each] for each in samples(0, 3)[:, 0]] + [[0, 0]] * 2
    assert stereo.tolist() == samples(1, 5, 2).tolist()


def test_lists_of_texts_are_padded_with_empty_ones():
    assert tfbuild.collate([{"tags": []}, {"tags": ["a\0", "b"]}]) == {"tags": [["", ""], ["a\0", "b"]]}


def test_records_of_no_known_layout_make_batches_but_have_no_size(repo):
    path = repo.write("input", framed(numbered("a", 3)))
    repo.ok("merge", "--path_to_records", path, "--output_file", repo.out / "all", "--noshuffle")
    assert next(tfbuild.load(repo.out, "all", batch_size=3).as_numpy_iterator()).tolist() == numbered("a", 3)
    assert tfbuild.collate(tfbuild.open_dataset(repo.out, "all")[:])["record"] == numbered("a", 3)
    with pytest.raises(tfbuild.ConfigError, match="size is for images"):
        tfbuild.open_dataset(repo.out, "all", size=(8, 8))


def test_shuffled_batches_have_other_members_in_each_epoch(built):
    built.reconfigure("records = 8", "count = 1")
    built.build()
    data = tfbuild.load(built.dataset, features=["image/filename"], batch_size=10, shuffle_files=True)
    first, second = ([set(each["image/filename"]) for each in data.as_numpy_iterator()] for _ in range(2))
    assert len(data) == len(first) == 5
    assert first[0] not in second
    assert len(set().union(*first)) == len(set().union(*second)) == 48


def test_wrong_arguments_are_explained(built):
    for reader, options, words in (
        *((tfbuild.load, {"size": size}, "size is") for size in (224, (0, 5), (2.5, 3), (1, 2, 3), (10**6, 10**6))),
        (tfbuild.load, {"size": (8, 8), "fit": "letterbox"}, '"pad"'),
        (tfbuild.load, {"batch_size": 0}, "batch_size is 0"),
        (tfbuild.open_dataset, {"fit": "pad"}, "no size"),
        (tfbuild.open_dataset, {"size": (8, 8), "decode": False}, "decoded"),
    ):
        with pytest.raises(tfbuild.ConfigError, match=words):
            reader(built.dataset, **options)
    with pytest.raises(tfbuild.ConfigError, match="list of dicts"):
        tfbuild.collate([(1, 2)])
