"""Images that cannot be used stop a build or are skipped, and each is named with its cause."""

import os
import struct
import zlib

import pytest
from support import FOLDERS, picture

PHOTO = picture("photo", size=(96, 64))


def png_chunk(name, data):
    return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))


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
