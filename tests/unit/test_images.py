"""Images as people really have them."""

import io
import os
import struct
import unicodedata
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps
from support import FOLDERS, decode, encoded, exif, noise, picture

SMOOTH = Image.merge("RGB", [Image.linear_gradient("L").rotate(turn) for turn in (0, 90, 180)]).resize((48, 32))
PHOTO = picture("photo", size=(96, 64))


def stored(repo, data, settings="", name="a.jpg"):
    repo.write(f"images/c/{name}", data)
    repo.configure(f"{FOLDERS}[images]\n{settings}\n")
    repo.build()
    (record,) = repo.records()
    pixels = decode(record["encoded"][0])
    assert pixels.shape[:2] == (record["height"][0], record["width"][0])
    assert record["format"] == [b"jpeg" if record["encoded"][0].startswith(b"\xff\xd8") else b"png"]
    return record["encoded"][0], pixels.astype(int)


def difference(pixels, image):
    return abs(pixels - np.asarray(image.convert("RGB"))).mean()


def png_chunk(name, data):
    return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))


KEPT = {
    "a PNG named .jpg": picture(1, "PNG"),
    "grey": picture(1, mode="L"),
    "progressive": picture(1, progressive=True),
    "bytes after the end": picture(1) + b"trailer\xff\xd8",
    "MPO": encoded(noise(1), "MPO", save_all=True, append_images=[noise(2)]),
    "orientation 0": picture(1, exif=exif(0)),
    "orientation 9": picture(1, exif=exif(9)),
    "damaged EXIF": picture(1, exif=b"Exif\0\0II*\0\xff\xff\xff\x7f"),
    "transparent PNG": picture(1, "PNG", mode="RGBA"),
}
WARNED = {
    "stray header bytes": PHOTO.replace(b"\xff\xdb", b"junk\xff\xdb", 1),
    "unknown JFIF version": PHOTO.replace(b"JFIF\0\1", b"JFIF\0\3"),
    "padding before the end": PHOTO[:-2] + bytes(300) + PHOTO[-2:],
}
BAD = {
    "cut short": PHOTO[:-300],
    "empty": b"",
    "an HTML page": b"<!DOCTYPE html><html>404</html>",
    "12-bit": PHOTO.replace(b"\xff\xc0\0\x11\x08", b"\xff\xc1\0\x11\x0c"),
    "PNG that is cut short": picture(1, "PNG")[:-20],
    "500 megapixels": PHOTO.replace(struct.pack(">HH", 64, 96), struct.pack(">HH", 60000, 60000), 1),
    "too large for TensorFlow": PHOTO.replace(struct.pack(">HH", 64, 96), struct.pack(">HH", 15000, 15000), 1),
    "pillow-heif": b"\0\0\0\x18ftypheic\0\0\0\0mif1heic" + bytes(100),
    "damaged GIF": picture(1, "GIF")[:-200],
}
BAD_PIXELS = {
    "damaged pixels": PHOTO[:1500] + PHOTO[2500:],
    "checksum": picture(1, "PNG")[:-16] + bytes(4) + picture(1, "PNG")[-12:],
    "damaged PNG": picture(1, "PNG")[:33] + png_chunk(b"IDAT", zlib.compress(bytes(73))) + png_chunk(b"IEND", b""),
}


@pytest.mark.parametrize("case", [*KEPT, *WARNED])
def test_stored_byte_for_byte(repo, case):
    data = (KEPT | WARNED)[case]
    assert stored(repo, data)[0] == data
    assert ("whole pixels" in repo.said) == (case in WARNED)


@pytest.mark.parametrize(
    ("kind", "mode", "options", "becomes"),
    [
        ("JPEG", "CMYK", {"quality": 98}, b"\xff\xd8"),
        ("BMP", "RGB", {}, b"\x89P"),
        ("TIFF", "CMYK", {}, b"\x89P"),
        ("GIF", "RGB", {"save_all": True, "append_images": [noise(1, (48, 32))]}, b"\x89P"),
        ("WEBP", "RGB", {"lossless": True}, b"\x89P"),
        ("WEBP", "RGB", {"quality": 98}, b"\xff\xd8"),
        ("AVIF", "RGB", {"quality": 98}, b"\xff\xd8"),
    ],
)
def test_other_formats_are_converted(repo, kind, mode, options, becomes):
    data, pixels = stored(repo, encoded(SMOOTH.convert(mode), kind, **options))
    assert data.startswith(becomes)
    assert difference(pixels, SMOOTH) < 6


def test_deep_grey_is_scaled_and_transparency_goes_onto_white(repo):
    deep = Image.fromarray(np.full((8, 8), 0x4000, np.uint16))
    assert abs(stored(repo, encoded(deep, "PNG"), 'format = "jpeg"')[1] - 64).max() <= 1
    assert (stored(repo, encoded(deep, "TIFF"))[1] == 64).all()
    clear = Image.new("RGBA", (8, 8), (0, 0, 0, 0))
    assert stored(repo, encoded(clear, "PNG"), 'format = "jpeg"')[1].min() >= 254


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF"])
@pytest.mark.parametrize("orientation", range(2, 9))
def test_images_are_turned_upright(repo, kind, orientation):
    original = encoded(SMOOTH, kind, exif=exif(orientation), **({"quality": 90} if kind == "JPEG" else {}))
    data, pixels = stored(repo, original)
    assert difference(pixels, ImageOps.exif_transpose(Image.open(io.BytesIO(original)))) < 5
    turned = Image.open(io.BytesIO(data))
    assert not turned.getexif()
    if kind == "JPEG":
        assert turned.quantization == Image.open(io.BytesIO(original)).quantization
        assert stored(repo, original, "orient = false")[0] == original


def test_max_side_shrinks_only_what_is_larger(repo):
    original = encoded(SMOOTH)
    assert stored(repo, original, "max_side = 48")[0] == original
    _, pixels = stored(repo, original, "max_side = 24")
    assert difference(pixels, SMOOTH.resize((24, 16))) < 5
    assert len(stored(repo, original, "max_side = 24\nquality = 30")[0]) < len(
        stored(repo, original, "max_side = 24")[0]
    )


@pytest.mark.parametrize("check", ["decode", "header"])
def test_all_bad_images_are_named_with_what_they_are(built, check):
    before = built.digests()
    built.reconfigure("[shards]", f'[images]\ncheck = "{check}"\n[shards]')
    for number, data in enumerate((BAD | BAD_PIXELS).values()):
        built.write(f"images/cat/bad{number}.jpg", data)
    (built.images / "cat/link.jpg").symlink_to("nowhere")
    os.mkfifo(built.images / "cat/pipe.jpg")
    lines = built.fails("build").splitlines()
    for number, cause in enumerate(BAD | BAD_PIXELS):
        named = [line for line in lines if f"cat/bad{number}.jpg" in line]
        assert [cause in line for line in named] == [True] * (cause in BAD or check == "decode"), cause
    assert any("link.jpg: is a link that leads nowhere" in line for line in lines)
    assert any("pipe.jpg: is not a file" in line for line in lines)
    assert built.digests() == before


def test_a_stricter_check_looks_again(repo):
    repo.write("images/c/a.jpg", BAD_PIXELS["damaged pixels"])
    repo.configure(FOLDERS + '[images]\ncheck = "header"\n')
    repo.build()
    repo.reconfigure("header", "decode")
    assert "damaged pixels" in repo.fails("build")


def test_a_failed_build_does_not_check_the_good_images_again(repo, settled, opened):
    repo.fill(["cat"], range(3))
    repo.write("images/cat/cut.jpg", BAD["cut short"])
    repo.configure(FOLDERS)
    repo.fails("build")
    opened.clear()
    assert "cut.jpg" in repo.fails("build")
    assert not [path for path in opened if path.endswith(".jpg")]


def test_skipped_images_are_listed_and_return_when_mended(built):
    built.write("images/cat/cut.jpg", BAD["cut short"])
    built.configure('on_error = "skip"\n' + (built.dataset / "dataset.toml").read_text())
    for _ in range(2):
        assert built.build() == []
        assert "cut.jpg" in built.said
    assert "cut short" in (built.out / "index/skipped.jsonl").read_text()
    built.ok("verify")
    built.write("images/cat/cut.jpg", PHOTO)
    assert len(built.build()) == 1
    assert not (built.out / "index/skipped.jsonl").exists()


def test_litter_is_no_example_and_odd_names_stay_text(repo):
    names = [
        "a b,c.JPG",
        'tab\tand"quote.jpeg',
        "[x].jfif",
        "caf\u00e9.jpg",
        "\u732b.png",
        "no-extension",
        "new\nline.jpg",
    ]
    for name in names:
        repo.write(f"images/cat/{unicodedata.normalize('NFD', name)}", picture(name))
    for litter in (".DS_Store", "cat/._a.jpg", "cat/Thumbs.db", "__MACOSX/cat/a.jpg", ".ipynb_checkpoints/a.jpg"):
        repo.write(f"images/{litter}", b"\0\5\x16\7")
    repo.write("images/cat/README", "notes")
    repo.write("images/loose.jpg", PHOTO)
    repo.write("elsewhere/linked.jpg", PHOTO)
    (repo.images / "dog").symlink_to("../elsewhere")
    for loop in ("cat/loop", "loop"):
        (repo.images / loop).symlink_to(repo.images)
    repo.configure(FOLDERS)
    repo.build()
    assert sorted(repo.by_key()) == sorted([*(f"cat/{name}" for name in names), "dog/linked.jpg"])
    assert repo.labels() == {"cat": 0, "dog": 1}
    assert "left out 1 image" in repo.said
    repo.ok("verify")


def test_a_name_that_is_not_unicode_is_bad(built):
    built.write(os.fsdecode(b"images/cat/caf\xe9.jpg"), PHOTO)
    assert "Rename the file" in built.fails("build")
