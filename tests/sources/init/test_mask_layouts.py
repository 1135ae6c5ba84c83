"""How `init` pairs images with masks, and what it takes their values for."""

import numpy as np
import pytest
from PIL import Image
from support import encoded, picture
from support.masks import deep_color_png, mask_of, png, stripes

BLACK, RED, BLUE = (0, 0, 0), (128, 0, 0), (0, 0, 200)
RAINBOW = [(7 * value) % 256 for value in range(768)]
IDS = png(stripes(0, 1), [*BLACK, *RED])
LAYOUTS = {
    "beside": ({"train/{n}.jpg": None, "train/{n}_mask.png": IDS}, {"train"}),
    "parallel": ({"images/{n}.jpg": None, "masks/{n}.png": IDS}, {"train"}),
    "splits first": (
        {"train/img/{n}.png": None, "train/labels/{n}.png": IDS, "val/img/{n}.png": None, "val/labels/{n}.png": IDS},
        {"train", "val"},
    ),
    "splits last": (
        {f"images/{split}/{{n}}.jpg": None for split in ("training", "validation")}
        | {f"annotations/{split}/{{n}}.png": IDS for split in ("training", "validation")},
        {"train", "validation"},
    ),
    "videos": (
        {f"JPEGImages/v{video}/{{n}}.jpg": None for video in range(15)}
        | {f"Annotations/v{video}/{{n}}.png": IDS for video in range(15)},
        {"train"},
    ),
    "prefixes": ({"data/img_{n}.png": None, "data/mask_{n}.png": IDS}, {"train"}),
    "suffixes": ({"train/{n}_sat.jpg": None, "train/{n}_mask.png": png(stripes(0, 255))}, {"train"}),
    "colours": ({"images/{n}.jpg": None, "gt/{n}.png": png(stripes(BLACK, RED))}, {"train"}),
    "16 bits": ({"images/{n}.jpg": None, "gt/{n}.png": png(stripes(0, 65535, dtype="uint16"))}, {"train"}),
    "JPEG": ({"images/{n}.jpg": None, "gt/{n}.jpg": encoded(Image.fromarray(stripes(0, 255)), quality=100)}, {"train"}),
    "own palettes": (
        {"images/a{n}.jpg": None, "gt/a{n}.png": IDS}
        | {"images/b{n}.jpg": None, "gt/b{n}.png": png(stripes(1, 0), [*RED, *BLACK])},
        {"train"},
    ),
    "LabelMe's VOC": (
        {
            "JPEGImages/{n}.jpg": None,
            "SegmentationClassPNG/{n}.png": IDS,
            "SegmentationClassVisualization/{n}.jpg": encoded(Image.effect_noise((24, 16), 80)),
        },
        {"train"},
    ),
    "CamVid": (
        {
            "train/{n}.png": None,
            "train_labels/{n}_L.png": png(stripes(RED, BLACK)),
            "class_dict.csv": "name,r,g,b\nroad,128,0,0\nback,0,0,0\n",
        },
        {"train"},
    ),
    "Cityscapes": (
        {
            f"{top}/{split}/{city}/{city}_00_{{n}}_{top}{ending}.png": mask
            for split, city in (("train", "ulm"), ("train", "jena"), ("val", "lindau"))
            for top, ending, mask in (
                ("leftImg8bit", "", None),
                ("gtFine", "_labelIds", IDS),
                ("gtFine", "_color", png(stripes(RED, BLUE))),
                ("gtFine", "_instanceIds", png(stripes(5, 6))),
            )
        },
        {"train", "val"},
    ),
    "VOC": (
        {
            "JPEGImages/{n}.jpg": None,
            "JPEGImages/more{n}.jpg": None,
            "SegmentationClass/{n}.png": IDS,
            "SegmentationObject/{n}.png": png(stripes(5, 6), RAINBOW),
            "ImageSets/Segmentation/train.txt": "0\n1\n",
            "ImageSets/Segmentation/val.txt": "2\n",
            "ImageSets/Main/train.txt": "0\nmore0\nmore1\n",
        },
        {"train", "val"},
    ),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_init_pairs_images_with_masks(repo, name):
    files, splits = LAYOUTS[name]
    for path, content in files.items():
        for n in range(3):
            repo.write(f"in/{path.format(n=n)}", content or picture((path, n), "PNG" if "png" in path else "JPEG"))
    repo.ok("init", repo.dataset / "in", "--name", "d")
    repo.build()
    images = sum(content is None and "more" not in path for path, content in files.items())
    assert set(repo.index()["splits"]) == splits and len(repo.records()) == 3 * images
    assert (repo.dataset / "dataset.toml").read_text().count("[[source]]") == len(splits)
    assert all(np.array_equal(mask_of(record), stripes(0, 1)) for record in repo.records())


def test_init_pairs_masks_that_must_be_saved_another_way(repo):
    for n in range(2):
        repo.write(f"in/images/{n}.jpg", picture(n))
        repo.write(f"in/masks/{n}.png", deep_color_png())
    repo.ok("init", repo.dataset / "in", "--name", "d")
    assert "16 bits" in repo.fails("build")


def test_init_does_not_take_masks_for_the_images_of_boxes(repo):
    """In Oxford's pets, the masks are nearer to the XML files than the photos are."""
    for n in range(3):
        repo.write(f"in/images/{n}.jpg", picture(n))
        repo.write(f"in/annotations/trimaps/{n}.png", png(stripes(1, 2, 3)))
        repo.write(f"in/annotations/xmls/{n}.xml", f"<annotation><filename>{n}.jpg</filename></annotation>")
    repo.ok("init", repo.dataset / "in", "--name", "d", "--format", "voc")
    repo.build()
    assert repo.by_key().keys() == {"0.jpg", "1.jpg", "2.jpg"}


def test_init_takes_photos_of_face_masks_for_a_class(repo):
    for name in ("mask", "bare"):
        for n in range(3):
            repo.write(f"in/{name}/{n}.jpg", picture((name, n), size=(48, 48)))
    repo.ok("init", repo.dataset / "in", "--name", "d")
    repo.build()
    assert repo.labels().keys() == {"mask", "bare"}
