"""Which images are stored as they are, and how the others are converted, turned and resized."""

import io

import numpy as np
import pytest
from PIL import Image, ImageOps
from support import FOLDERS, decode, encoded, exif, noise, picture

from tfbuild.images import jpeg
from tfbuild.model.problems import BadExample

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


def test_a_jpeg_is_not_judged_by_the_one_before_it():
    whole, wider = (encoded(Image.new("RGB", (width, 8)), "JPEG") for width in (8, 9))
    assert [jpeg.read_header(data).width for data in (whole, whole, wider, whole)] == [8, 8, 9, 8]
    with pytest.raises(BadExample, match="cut short"):
        jpeg.read_header(whole[:-2])
