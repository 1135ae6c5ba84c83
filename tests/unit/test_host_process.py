"""A program that calls tfbuild keeps its own settings, and they do not change what tfbuild builds."""

import io
import struct

import pytest
from PIL import Image, ImageFile
from support import FOLDERS, encoded, picture

import tfbuild

KINDS = ["JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP"]
PROGRAM = """
import logging, os, sys, warnings
import numpy  # it adds warnings filters of its own
from PIL import Image, ImageFile

def state():
    pillow = Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES, dict(Image.OPEN)
    return pillow, list(warnings.filters), logging.root.level, dict(os.environ), sys.excepthook

before = state()
import tfbuild, tfbuild.tasks
assert tfbuild.build("datasets/d").records == 6 and tfbuild.verify("datasets/d").ok
assert state() == before, (before, state())
"""


@pytest.fixture
def every_kind(repo):
    for kind in KINDS:
        repo.write(f"images/c/a.{kind.lower()}", picture(kind, kind))
    repo.configure(FOLDERS + "[images]\nmax_side = 12\n")
    return repo


def test_a_build_changes_no_global_state(every_kind):
    ran = every_kind.process("python", "-c", PROGRAM)
    assert ran.status == 0, ran.text


def test_the_hosts_pixel_limit_binds_only_the_host(every_kind, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    assert tfbuild.build(every_kind.dataset, quiet=True).records == len(KINDS)
    every_kind.ok("report", "d", "--output", "page.html")
    assert (every_kind.root / "page.html").read_text().count("data:image/jpeg") >= len(KINDS)
    with pytest.raises(Image.DecompressionBombError):
        Image.open(io.BytesIO(picture(1)))


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_an_image_above_pillows_default_limit_is_built(repo, kind):
    size = (14_000, 13_000)
    assert size[0] * size[1] > 2 * Image.MAX_IMAGE_PIXELS
    repo.write(f"images/c/a.{kind.lower()}", encoded(Image.new("1", size), kind, compression="group4"))
    repo.configure(FOLDERS + "[images]\nmax_side = 140\n")
    assert "warning" not in repo.ok("build").lower()
    assert [(each["width"], each["height"]) for each in repo.records()] == [([140], [130])]


def test_a_cut_image_is_refused_though_the_host_accepts_them(repo, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    repo.write("images/c/cut.bmp", picture(1, "BMP")[:-200])
    repo.configure(FOLDERS)
    with pytest.raises(tfbuild.TfbuildError, match=r"cut\.bmp.*damaged BMP"):
        tfbuild.build(repo.dataset, quiet=True)


@pytest.mark.filterwarnings("error")
def test_pillows_warnings_do_not_reach_the_host(repo):
    no_frames = struct.pack(">I4sII", 8, b"acTL", 0, 0) + bytes.fromhex("894dc010")
    data = picture(1, "PNG")[:33] + no_frames + picture(1, "PNG")[33:]
    with pytest.warns(UserWarning, match="APNG"):
        Image.open(io.BytesIO(data))
    repo.write("images/c/a.png", data)
    repo.configure(FOLDERS)
    assert tfbuild.build(repo.dataset, quiet=True).records == 1


@pytest.mark.parametrize("cell", ["short", "1 " * 100_000, "1\n" * 100_000], ids=["short", "long", "many lines"])
def test_csvs_field_limit_is_raised_only_for_a_longer_field(repo, cell):
    repo.write("a.jpg", picture(1))
    repo.write("list.csv", f'file,class,mask\na.jpg,cat,"{cell}"\n')
    repo.configure('[[source]]\nformat = "table"\npath = "list.csv"\n')
    program = (
        "import csv; before = csv.field_size_limit(); import tfbuild\n"
        "assert tfbuild.build('datasets/d').records == 1\n"
        f"assert (csv.field_size_limit() > before) is {cell != 'short'}"
    )
    ran = repo.process("python", "-c", program)
    assert ran.status == 0, ran.text
