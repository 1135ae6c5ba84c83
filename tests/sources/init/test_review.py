"""`init` refuses a result that no user can have meant, and takes the ordinary data that resembles one."""

import json

import pytest
from PIL import Image, ImageDraw, ImageFilter, ImageOps
from support import encoded, mentions, picture
from support.archives import packed
from support.downloads import coco_json, roboflow_yolo, rows, split_folders

SIZE = (64, 48)


def photo(n, seed):
    return picture((n, seed), size=SIZE)


def mask(n, value=255, mode="L"):
    image = Image.new(mode, SIZE)
    ImageDraw.Draw(image).ellipse((5 + n, 8, 40 + n, 38), value)
    return image


def strokes(n, ink, paper, size=SIZE):
    image = Image.new("L", size, paper)
    ImageDraw.Draw(image).line([(4 + n, 4), (20, 24), (9, 22 - n), (25, 6)], ink, 2)
    return image


DRAWINGS = {
    "binary": lambda n: encoded(mask(n), "PNG"),
    "ids in red": lambda n: encoded(mask(n, (7, 0, 0), "RGB"), "PNG"),
    "16 bits": lambda n: encoded(mask(n, 300, "I").convert("I;16"), "PNG"),
    "JPEG": lambda n: encoded(mask(n)),
    "feathered": lambda n: encoded(mask(n).filter(ImageFilter.GaussianBlur(2)), "PNG"),
    "half the size": lambda n: encoded(mask(n).resize((32, 24), Image.Resampling.NEAREST), "PNG"),
    "two thirds of the size": lambda n: encoded(mask(n).resize((43, 32), Image.Resampling.NEAREST), "PNG"),
    "cracks": lambda n: encoded(strokes(n, 255, 0), "PNG"),
    "mostly empty": lambda n: encoded(mask(n, 255 * (n < 2)), "PNG"),
}


def lay(new, files, count=6):
    """Writes each file for every number. Content is a function of that, a text, or None for a photo."""
    for name, content in files.items():
        for n in range(count):
            path = name.format(n=n, pet=("cat", "dog")[n % 2], word="abcdef"[n % 6] * 5)
            new.put(path, content(n) if callable(content) else content or photo(n, name))


def refusal(new):
    before, ran = new.files(), new.tfbuild("init", "zoo")
    assert ran.status and new.files() == before, ran.text
    return ran.text


@pytest.mark.parametrize(
    ("photos", "masks", "kind"),
    [
        *(("camera/{n}.jpg", "drawn/{n}.png", kind) for kind in DRAWINGS),
        ("{pet}/{word}.jpg", "{pet}/{word}_outline.png", "binary"),
        ("scans/2{n}_left.jpg", "expert/2{n}_first.png", "cracks"),
        ("{word}/scan.jpg", "{word}/tumour.png", "binary"),
        ("{word}/in/{word}.jpg", "{word}/cells/x.png", "binary"),
        ("camera/{word}.jpg", "drawn/x{word}.png", "binary"),
        ("flat/{n}.jpg", "flat/{n}_drawn.png", "binary"),
    ],
)
def test_masks_are_not_taken_for_photos(new, photos, masks, kind):
    lay(new, {photos: None, masks: DRAWINGS[kind]})
    assert mentions(refusal(new), ".png looks like a mask of ... .jpg")


def test_a_few_masks_among_the_photos_of_a_class(new):
    lay(new, {"{pet}/{n}.jpg": None}, 120)
    lay(new, {"{pet}/{n}.png": DRAWINGS["binary"]}, 4)
    assert mentions(refusal(new), ".png looks like a mask of ... .jpg")


def test_panoptic_segments_that_are_listed_far_from_their_masks(new):
    segments = [{"file_name": f"{n}.png", "segments_info": [{"id": n + 7, "category_id": 1}]} for n in range(6)]
    lay(new, {"images/{n}.jpg": None, "labels/{n}.png": lambda n: encoded(mask(n, (n + 7, 0, 0), "RGB"), "PNG")})
    new.put("meta/all.json", json.dumps({"annotations": segments}))
    assert mentions(refusal(new), "panoptic", "meta/all.json")


@pytest.mark.parametrize(("heading", "numbers"), [("sample", "053164"), ("frame", "012012")])
def test_row_numbers_that_do_not_count_up_are_no_classes(new, heading, numbers):
    table = f"{heading},image\n" + "".join(f"{number},{n}.jpg\n" for n, number in enumerate(numbers))
    lay(new, {"{n}.jpg": None, "a.csv": table})
    assert mentions(refusal(new), f'"{heading}"', "not classes")


def test_a_list_of_scenes_does_not_name_the_values_of_masks(new):
    masks = {"masks/{n}.png": lambda n: encoded(mask(n, 1 + n % 2), "PNG")}
    lay(new, {"images/{n}.jpg": None, **masks, "scene_categories.txt": "kitchen\nstreet\nbeach\n"})
    new.init()
    new.build()
    assert new.labels().keys() == {"0", "1", "2"}


def test_many_regularisation_images_do_not_hide_captions(new):
    lay(new, {"img/10_dog/{n}.jpg": None, "img/10_dog/{n}.caption": "a dog on a lawn"})
    lay(new, {"reg/1_dog/r{n}.jpg": None}, 20)
    assert "--format captions" in refusal(new)
    new.init("--format", "captions")
    new.build()
    assert new.counts() == {"train": 6}


def test_a_column_of_splits_beside_masks(new):
    table = "id,split\n" + "".join(f"{n},{('train', 'test')[n % 2]}\n" for n in range(6))
    lay(new, {"images/{n}.jpg": None, "masks/{n}.png": DRAWINGS["binary"], "metadata.csv": table})
    assert mentions(refusal(new), '"split"', "metadata.csv", "train")


@pytest.mark.parametrize(
    "files",
    [
        {"Images/n02085620-{pet}/a{n}.jpg": None, "Annotation/n02085620-{pet}/a{n}": "<object><bndbox></bndbox>"},
        {"Categories/{pet}/image_{n}.jpg": None, "Annotations/{pet}/annotation_{n}.mat": b"MATLAB\0\0\0\0"},
    ],
    ids=["Stanford Dogs", "Caltech-101"],
)
def test_annotations_that_are_filed_by_class_leave_the_classes_right(new, files):
    lay(new, files)
    said = new.init()
    assert "6 images in 2 classes" in said and mentions(said, "warning", "Annotation", "will not hold")


def test_a_list_of_images_that_have_no_boxes(new):
    """Oxford's pets have boxes only for trainval."""
    size, box = "<width>64</width><height>48</height>", "<xmin>2</xmin><ymin>2</ymin><xmax>9</xmax><ymax>9</ymax>"
    xml = f"<annotation><size>{size}</size><object><name>cat</name><bndbox>{box}</bndbox></object></annotation>"
    lay(new, {"images/a_{n}.jpg": None, "images/b_{n}.jpg": None, "annotations/xmls/a_{n}.xml": xml})
    new.put("annotations/test.txt", rows("", "b_{n} 1 1 1", range(6)))
    assert mentions(new.init(), "6 images", "b_0.jpg")


def test_a_small_class_of_masks(new):
    lay(new, {"camera/{n}.jpg": None}, 100)
    lay(new, {"drawn/{n}.png": DRAWINGS["binary"]}, 4)
    assert "looks like a mask" in refusal(new)
    assert mentions(new.init("--format", "folders"), "warning", "looks like a mask")


@pytest.mark.parametrize(
    "files",
    [
        {"a/{n}.png": DRAWINGS["cracks"], "b/{n}.png": DRAWINGS["feathered"]},
        {"a/{n}.jpg": None, "b/{n}.png": lambda n: encoded(strokes(n, 0, 255), "PNG")},
        {"a/{n}.jpg": None, "b/{n}.png": lambda n: encoded(strokes(n, 255, 0, (28, 28)), "PNG")},
        {
            "a/{n}.png": lambda n: encoded(strokes(n, 255, 0, (28, 28)), "PNG"),
            "b/{n}.png": lambda n: encoded(strokes(n, 255, 0, (28, 28)).filter(ImageFilter.BoxBlur(1)), "PNG"),
        },
        {"a/img_{n}.jpg": None, "b/chart_{n}.png": lambda n: encoded(ImageOps.invert(mask(n, "red", "RGB")), "PNG")},
    ],
    ids=["all flat", "line art", "digits", "thin and bold digits", "charts"],
)
def test_flat_pictures_may_be_a_class(new, files):
    lay(new, files)
    assert "12 images in 2 classes" in new.init()


@pytest.mark.parametrize(
    ("name", "text", "look"),
    [
        ("{pet}/{n}.pts", "version: 1\nn_points: 4\n{\n1 2\n3 4\n5 6\n7 8\n}\n", "boxes or points"),
        ("{pet}/{n}.jpg.cat", "9 175 160 239 162 199 199", "boxes or points"),
        ("ann/{n}.jpg.json", '{"objects": [{"points": {"exterior": [[1, 2]]}}]}', "boxes or points"),
        ("ann/gt_{n}.mat", b"MATLAB\0\0\0\0", "binary"),
        ("{pet}/{n}.cls", "3", "labels or captions"),
        ("gt.txt", "cat/0.jpg\n1\n2 2 8 8 0 0\ndog/1.jpg\n1\n2 2 8 8 0 0\n", "boxes or points"),
        ("bounding_boxes.txt", rows("", "{n} 6.0 2.0 30.0 30.0", range(6)), "boxes or points"),
        ("labels.json", '{"0.jpg": "old", "1.jpg": "young"}', "labels or captions"),
        ("labels.xlsx", b"PK\0\0\0\0", "binary"),
        ("a.jsonl", rows("", '{{"source": "cat/0.jpg", "target": "dog/1.jpg", "prompt": "{n}"}}', range(3)), "pairs"),
        ("train_test_split.txt", "1 0\n2 1\n", "split list"),
    ],
)
def test_annotations_that_class_folders_would_pass_over(new, name, text, look):
    lay(new, {"{pet}/{n}.jpg": None, name: text})
    assert mentions(refusal(new), name.format(n=0, pet="cat"), look)
    assert look in new.init("--format", "folders")


def test_files_that_are_no_annotations(new):
    lay(
        new,
        {
            "{pet}/{n}.jpg": None,
            "{pet}/{n}.xmp": "<x:xmpmeta><points>1</points></x:xmpmeta>",
            "{pet}/{n}.jgw": "0.5\n0\n0\n-0.5\n100\n200\n",
            "{pet}/{n}.jpg.json": '{"title": "0.jpg", "photoTakenTime": {"timestamp": "1"}}',
            "{pet}/{n}.mov": b"\0\0\0\x14ftypqt  \0\0\0\0",
            "README.md": "See cat/0.jpg and dog/1.jpg: 1 2 3 4",
            "LICENSE.txt": rows("", "{pet}/{n}.jpg CC-BY by Ann - see her site", range(6)),
            "files.txt": rows("", "{pet}/{n}.jpg", range(6)),
            "index.json": json.dumps([{"file": "cat/0.jpg", "label": "cat"}, {"file": "dog/1.jpg", "label": "dog"}]),
            "classes.txt": "cat\ndog\n",
            "train.py": "print(1, 2, 3, 4)",
        },
    )
    assert "warning" not in new.init()


@pytest.mark.parametrize("more", [{}, {"data.yaml": "train: train/images\nnames: [ship]\n"}])
def test_dota_is_not_taken_for_yolo(new, more):
    lay(new, {"train/images/{n}.jpg": None, "train/labelTxt/{n}.txt": "2 2 9 2 9 8 2 8 ship 0\n", **more})
    assert mentions(refusal(new), "labelTxt/0.txt", "DOTA")


def test_img2dataset_s_shards_are_no_classes(new):
    lay(new, {"0000{n}/0000{n}0001.jpg": None, "0000{n}/0000{n}0001.json": "{}"})
    assert mentions(refusal(new), "000000001.json", "img2dataset")


@pytest.mark.parametrize(("folder", "count", "look"), [("p{n}", 20, "ids"), ("2024-05-0{n}", 3, "dates")])
def test_folders_that_are_no_classes(new, folder, count, look):
    lay(new, {folder + "/a.jpg": None}, count)
    assert mentions(refusal(new), folder.format(n=0), look)


def test_a_class_for_each_row(new):
    new.photos("{n}.jpg", range(20))
    entries = [{"filename": f"{n}.jpg", "id": n, "class": {"label": n, "text": f"x{n}"}} for n in range(20)]
    new.put("a.json", json.dumps(entries))
    assert mentions(refusal(new), "a.json", "20 classes")


def test_listed_classes_need_not_repeat(new):
    new.photos("{n}.jpg", range(20))
    boxes = [{"id": n, "image_id": n, "category_id": n + 1, "bbox": [2, 2, 10, 6]} for n in range(20)]
    categories = [{"id": n + 1, "name": f"kind {n}"} for n in range(20)]
    new.put("a.json", coco_json(range(20), annotations=boxes, categories=categories))
    assert "20 classes" in new.init()


@pytest.mark.parametrize(
    ("names", "splits"),
    [
        (("train/{pet}", "dev/{pet}", "Eval/{pet}"), {"train", "dev", "eval"}),
        (("training_set/{pet}", "dev_set/{pet}", "test-dev"), {"train", "dev", "test"}),
        (("train/{pet}", "test/{pet}", "holdout"), {"train", "test", "holdout"}),
        (("{pet}/Training", "{pet}/dev"), {"train", "dev"}),
        (("pets-dev/train/{pet}", "pets-dev/test/{pet}"), {"train", "test"}),
        (("valid", "invalid"), {"train"}),
        (("train", "test tube", "car"), {"train"}),
    ],
)
def test_names_of_splits(new, names, splits):
    lay(new, {name + "/{n}.jpg": None for name in names}, 2)
    new.init()
    new.build()
    assert new.counts().keys() == splits and len(new.records()) == 2 * len(names)


@pytest.mark.parametrize(
    ("names", "held_out"),
    [
        (("{pet}", "test"), "test"),
        (("{pet}", "eval_set"), "eval_set"),
        (("{pet}", "dev/{pet}"), "dev"),
        (("{pet}/all", "{pet}/dev"), "dev"),
        (("{pet}/pets_train", "{pet}/pets_test"), "pets_test"),
    ],
)
def test_held_out_folders_do_not_become_classes_or_training_data(new, names, held_out):
    lay(new, {name + "/{n}.jpg": None for name in names}, 2)
    assert held_out in refusal(new)


def test_a_labelled_split_does_not_vanish(new):
    roboflow_yolo(new)
    new.put("data.yaml", "train: ../train/images\ntest: ../test/images\nnames: [cat, dog]\n")
    assert mentions(refusal(new), "zoo/valid/images", "left out")


def test_a_list_that_takes_images_out_of_a_train_folder(new):
    split_folders(new)
    new.put("holdout.txt", "train/cat/0.jpg\n")
    assert "zoo/holdout.txt" in refusal(new)


@pytest.mark.parametrize(
    "files",
    [
        {"{n}.jpg": None, "a.csv": rows("file,label", "{n}.jpg,кошка", range(6))},
        {"{n}.jpg": None, "{n}.txt": "кошка на ковре"},
        {"{n}.jpg": None, "a.json": coco_json(range(6)).replace('"cat"', '"кошка"')},
        {
            "{pet}/{n}.jpg": None,
            "кошка/a.jpg": None,
            "classes.txt": "кошка\ncat\ndog\n",
            "test.txt": "кошка/a.jpg\ncat/0.jpg\n",
        },
    ],
)
def test_the_user_gives_the_encoding(new, files):
    lay(new, {name: text and text.encode("cp1251") for name, text in files.items()})
    assert "--encoding" in refusal(new)
    assert "unknown" in new.fails("init", "zoo", "--encoding", "klingon", status=2)
    new.init("--encoding", "cp1251")
    new.build()
    assert any("кошка".encode() in shard.read_bytes() for shard in new.shards())


def test_the_user_gives_the_encoding_of_a_zip(new):
    names = {"ab/1.jpg": "猫/1.jpg", "cd/1.jpg": "狗/1.jpg"}
    archive = packed({name: photo(0, name) for name in names}, "a.zip")
    for plain, name in names.items():
        archive = archive.replace(plain.encode(), name.encode("gbk"))
    new.put("a.zip", archive)
    assert "--encoding" in new.fails("init", "zoo/a.zip")
    new.init("--encoding", "gbk", path="zoo/a.zip")
    new.build()
    assert new.labels().keys() == {"猫", "狗"}


def test_deep_images_are_kept_whole(new):
    lay(new, {"{pet}/{n}.png": DRAWINGS["16 bits"]})
    assert mentions(new.init(), 'format = "array"')
    assert new.settings()["images"] == {"format": "array"}
