"""Every reason code is given to some input, and is stored in `index/skipped.jsonl`."""

import json
import os
import struct

import pytest
from PIL import ExifTags, Image
from support import picture
from support.boxes import source
from support.scenes import scene

from tfbuild.model.problems import Reason

PHOTO = picture("photo", size=(96, 64))
TWELVE_BIT = PHOTO.replace(b"\xff\xc0\0\x11\x08", b"\xff\xc1\0\x11\x0c")
HUGE = PHOTO.replace(struct.pack(">HH", 64, 96), struct.pack(">HH", 60000, 60000), 1)
POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n"
SETTINGS = """[labels]
file = "classes.txt"
[splits]
frozen = ["test"]
"""


def add_row(repo, name="x.jpg", label="cat", box="1,1,9,9", split="train", images=None):
    for path, content in ({name: PHOTO} if images is None else images).items():
        repo.write(f"photos/{path}", content)
    with open(repo.dataset / "t.csv", "a") as table:
        table.write(f"{name},{label},{box},{split}\n")


@pytest.fixture
def mixed(repo):
    """A built table of boxes and a folder of backgrounds, with a frozen split. Bad inputs are skipped."""
    repo.write("t.csv", "file,class,xmin,ymin,xmax,ymax,split\n")
    for split in ("train", "test"):
        add_row(repo, f"{split}.jpg", split=split, images={f"{split}.jpg": picture(split)})
    repo.write("more/caf\u00e9.jpg", picture("background"))
    repo.write("more/other.jpg", picture("other"))
    repo.write("classes.txt", "cat\n")
    sources = source("table", "t.csv", 'images = "photos"') + source(
        "folders", "more", 'labelled = false\nsplit = "train"'
    )
    repo.configure(sources + SETTINGS)
    repo.skip_bad_inputs()
    repo.build()
    assert repo.bad_codes() == {}
    return repo


def replace_by_a_mask(repo):
    (repo.dataset / "photos/train.jpg").unlink()
    repo.write("photos/train.png", picture("mask", "PNG"))


def add_another_spelling(repo):
    if (repo.dataset / "more/cafe\u0301.jpg").exists():
        pytest.skip("this file system takes both spellings for one name")
    repo.write("more/cafe\u0301.jpg", PHOTO)


def add_array(repo, content):
    repo.reconfigure('[splits]\nfrozen = ["test"]', '[images]\nformat = "array"')
    repo.write("more/x.npy", content)


SIDEWAYS = Image.Exif()
SIDEWAYS[ExifTags.Base.Orientation] = 6


def add_a_look_alike(repo):
    repo.write("photos/test.jpg", scene(1))
    repo.reconfigure("[splits]", "[splits]\nsimilar = true")
    repo.build("--change-frozen")
    add_row(repo, images={"x.jpg": scene(1, "small")})


def add_a_stray_correction(repo):
    repo.write("fixes/x.jpg", PHOTO)
    repo.write("fixes/t.csv", "file,class,xmin,ymin,xmax,ymax\nx.jpg,cat,1,1,9,9\n")
    repo.reconfigure("[labels]", source("table", "fixes/t.csv", 'name = "fixes"\noverride = true') + "[labels]")


def add_a_step(repo):
    step = "def judge(example):\n    if example['key'] == 'other.jpg':\n        raise tfbuild.BadExample('is dull')\n"
    repo.write("steps.py", f"import tfbuild\n{step}    return {{}}\n")
    repo.reconfigure("[labels]", '[[step]]\nrun = "steps.py:judge"\n[labels]')
    repo.build()  # only a build runs a step


CHANGES = {
    Reason.MISSING_FILE: lambda repo: add_row(repo, images={}),
    Reason.AMBIGUOUS_NAME: lambda repo: add_row(repo, images={"a/x.jpg": picture(1), "b/x.jpg": picture(2)}),
    Reason.REPLACED_IMAGE: replace_by_a_mask,
    Reason.UNREADABLE_FILE: lambda repo: os.mkfifo(repo.dataset / "more/pipe.jpg"),
    Reason.LFS_POINTER: lambda repo: repo.write("more/x.jpg", POINTER),
    Reason.NOT_AN_IMAGE: lambda repo: repo.write("more/x.jpg", "<html>"),
    Reason.DAMAGED_IMAGE: lambda repo: repo.write("more/x.jpg", PHOTO[:-300]),
    Reason.UNSUPPORTED_IMAGE: lambda repo: repo.write("more/x.jpg", TWELVE_BIT),
    Reason.DAMAGED_FILE: lambda repo: add_array(repo, b"\x93NUMPY\1\0"),
    Reason.UNSUPPORTED_FILE: lambda repo: add_array(repo, "<html>"),
    Reason.TOO_LARGE: lambda repo: repo.write("more/x.jpg", HUGE),
    Reason.BAD_ANNOTATION: lambda repo: add_row(repo, box="1,1,wide,9"),
    Reason.INVALID_TEXT: lambda repo: repo.write(os.fsdecode(b"more/\xe9.jpg"), PHOTO),
    Reason.INVALID_BOX: lambda repo: add_row(repo, box="9,1,1,9"),
    Reason.NO_CLASS: lambda repo: add_row(repo, label=""),
    Reason.UNKNOWN_CLASS: lambda repo: add_row(repo, label="dog"),
    Reason.DUPLICATE_KEY: add_another_spelling,
    Reason.FROZEN_SPLIT: lambda repo: add_row(repo, split="test"),
    Reason.LOOK_ALIKE: add_a_look_alike,
    Reason.UNMATCHED_CORRECTION: add_a_stray_correction,
    Reason.REFUSED_BY_STEP: add_a_step,
    Reason.NEEDS_SETTING: lambda repo: add_row(repo, images={"x.jpg": picture(1, exif=SIDEWAYS)}),
}
NEVER_SKIPPED = (Reason.LFS_POINTER, Reason.NEEDS_SETTING)


@pytest.mark.parametrize("reason", Reason)
def test_some_input_gets_each_code(mixed, reason):
    CHANGES[reason](mixed)
    assert list(mixed.bad_codes().values()) == [reason]


@pytest.mark.parametrize("reason", [each for each in Reason if each not in NEVER_SKIPPED])
def test_the_index_stores_the_code_of_a_skipped_input(mixed, reason):
    CHANGES[reason](mixed)
    mixed.build()
    header, *rows = map(json.loads, (mixed.out / "index/skipped.jsonl").read_text().splitlines())
    assert [row[header["columns"].index("code")] for row in rows] == [reason.value]
