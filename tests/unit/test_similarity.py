"""Signatures, and the search for near-duplicates among them."""

import random

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps
from support.pictures import EDITS, frame, photo, saved, scene

from tfbuild.hashing import digest
from tfbuild.kinds.image_check import examine, examine_with_preview, preview_of
from tfbuild.model.problems import BadExample
from tfbuild.model.settings import ImageSettings
from tfbuild.similarity import NO_PICTURE, SIZE
from tfbuild.similarity.search import find_links
from tfbuild.similarity.signature import as_signatures, signature_from, signatures_from

WARPS = {
    "cropped": lambda image: image.crop((12, 9, 228, 171)),
    "cropped at a corner": lambda image: image.crop((0, 18, 216, 180)),
    "cropped and mirrored": lambda image: ImageOps.mirror(image.crop((12, 0, 240, 171))),
    "tilted": lambda image: image.rotate(3, Image.Resampling.BICUBIC),
}


def signature_of(data):
    return signature_from(preview_of(data))


def groups_of(signatures, among=None):
    links = find_links(as_signatures(b"".join(signatures)), among and np.array(among))
    names = links.groups[links.pictures]
    return sorted(np.flatnonzero(names == name).tolist() for name in np.flatnonzero(np.bincount(names) > 1))


@pytest.fixture(scope="module")
def originals():
    return [signature_of(photo(seed)) for seed in range(20)]


@pytest.fixture(scope="module")
def frames():
    return [signature_of(saved(frame(number))) for number in range(200)]


@pytest.mark.parametrize("edit", EDITS | WARPS)
def test_a_copy_links_to_its_original_alone(originals, edit):
    copies = [signature_of(saved((EDITS | WARPS)[edit](scene(seed)), quality=60)) for seed in range(5)]
    assert groups_of(originals + copies) == [[seed, 20 + seed] for seed in range(5)]


@pytest.mark.parametrize(
    ("kind", "mode"), [("PNG", "RGB"), ("PNG", "RGBA"), ("GIF", "P"), ("WEBP", "RGB"), ("JPEG", "CMYK"), ("TIFF", "L")]
)
def test_the_file_format_does_not_matter(originals, kind, mode):
    assert groups_of([*originals, signature_of(saved(scene(3).convert(mode), kind))]) == [[3, 20]]


def test_the_bytes_of_a_signature_never_change():
    pixels = np.zeros((203, 170), np.uint8)
    pixels[31:-30] = np.frombuffer(random.Random(1).randbytes(142 * 170), np.uint8).reshape(142, 170)
    signature = signature_of(saved(Image.fromarray(pixels), "PNG"))
    assert (len(signature), digest(signature)) == (SIZE, "b5f1c8a4b1bac5d1c5aca826d40da9ab")


def test_blank_tiny_and_damaged_images_have_no_picture():
    files = [
        saved(Image.new("RGB", (200, 100), "grey")),
        saved(Image.linear_gradient("L")),
        saved(scene(1, (31, 200))),
        photo(1)[:900],
        b"text",
        b"",
    ]
    assert set(map(signature_of, files)) == {NO_PICTURE}


def test_a_signature_is_the_same_among_others_of_its_size():
    size = (64, 64)
    images = [
        *(scene(seed, size) for seed in range(4)),
        *(
            ImageOps.pad(scene(0, shape), size, centering=(at, at))
            for shape in ((64, 40), (40, 64))
            for at in (0, 0.5, 1)
        ),
        ImageOps.expand(scene(1, (50, 50)), 7, "white"),
        ImageOps.expand(scene(1, (20, 20)), 22, "white"),
        Image.new("L", size, 9),
        scene(2),
    ]
    previews = [None, *(preview_of(saved(image, "PNG")) for image in images)]
    assert signatures_from(previews) == list(map(signature_from, previews))


def examine_with_signature(*arguments):
    info, warning, preview = examine_with_preview(*arguments)
    return info, warning, signature_from(preview)


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except BadExample as error:
        return error.problem


@pytest.mark.parametrize("trusted", [False, True])
@pytest.mark.parametrize("check", ["decode", "header"])
def test_examining_gives_the_same_verdict_and_the_same_signature(check, trusted):
    good, png = photo(1), photo(1, kind="PNG")
    files = [
        *(good, png, photo(1, kind="BMP"), saved(scene(1).convert("CMYK")), b"text"),
        good[:-2] + b"\0\0\0\0" + good[-2:],
        good[:20] + b"stray" + good[20:],
        good[:2000] + good[-2:],
        png[:200] + bytes(50) + png[250:],
        png[:-13] + bytes([png[-13] ^ 1]) + png[-12:],
    ]
    settings = ImageSettings(check=check)
    for data in files:
        plain = outcome(examine, data, settings, trusted)
        expected = (*plain, signature_of(data)) if type(plain) is tuple else plain
        assert outcome(examine_with_signature, data, settings, trusted) == expected


def test_the_frames_of_a_fixed_camera_stay_apart_but_a_copy_of_one_is_found(frames):
    groups = groups_of([*frames, signature_of(saved(frame(7).reduce(2), quality=60))])
    assert max(map(len, groups)) <= 8
    assert any({7, 200} <= set(group) for group in groups)


def test_a_burst_among_other_photos_is_one_group():
    others = [random.Random(seed).randbytes(SIZE) for seed in range(100)]
    views = ((x / 2, y / 2, 230 + x / 2, 170 + y / 2) for x, y in (divmod(number, 6) for number in range(30)))
    burst = [signature_of(saved(scene(0).resize((240, 180), box=view))) for view in views]
    assert list(range(30)) not in groups_of(burst)
    assert groups_of(burst + others) == [list(range(30))]


def test_a_pan_is_one_chain():
    wide = scene(1, (900, 180))
    pan = [signature_of(saved(wide.crop((x, 0, x + 240, 180)))) for x in range(0, 600, 3)]
    assert groups_of(pan) == [list(range(200))]


def test_plain_shapes_do_not_chain():
    def shape(numbers):
        image, side = Image.new("L", (96, 96), 240), numbers.randint(25, 60)
        x, y, draw = numbers.randint(0, 96 - side), numbers.randint(0, 96 - side), ImageDraw.Draw(image)
        numbers.choice([draw.ellipse, draw.rectangle])((x, y, x + side, y + side), numbers.randint(0, 150))
        return signature_of(saved(image, quality=90))

    assert max(map(len, groups_of([shape(random.Random(seed)) for seed in range(300)]))) <= 8


def test_tiles_that_show_only_a_speck_at_a_corner_stay_apart(originals):
    def tile(width, height, shade):
        image = Image.blend(Image.linear_gradient("L").resize((32, 32)), Image.new("L", (32, 32), shade), 0.5)
        ImageDraw.Draw(image).ellipse((-width, -height, width, height), 255)
        return signature_of(saved(image, "PNG"))

    assert groups_of([*originals, tile(4, 4, 40), tile(4, 6, 200)]) == []


def test_dozens_of_copies_are_one_group(originals):
    copies = [saved(edit(scene(0, (240 + step, 180)))) for edit in EDITS.values() for step in range(0, 50, 10)]
    assert groups_of(originals + list(map(signature_of, copies))) == [[0, *range(20, 75)]]


def test_the_order_changes_no_group(originals, frames):
    signatures = [*originals, *frames, *(signature_of(photo(n % 4, edit)) for n, edit in enumerate(EDITS)), frames[0]]
    order = random.Random(0).sample(range(len(signatures)), len(signatures))
    shuffled = groups_of([signatures[at] for at in order])
    assert sorted(sorted(order[at] for at in group) for group in shuffled) == groups_of(signatures)


@pytest.mark.parametrize("among", [None, [0, 21], [0, 21, *range(100, 200)]], ids=["all", "few", "many"])
def test_a_large_set_is_searched_from_either_end_of_a_pair(originals, among, monkeypatch):
    if among:
        monkeypatch.delattr(np, "bitwise_count", raising=False)  # as in numpy 1
    copies = [signature_of(saved(WARPS[edit](scene(seed)))) for seed, edit in enumerate(["tilted", "cropped"])]
    others = [random.Random(seed).randbytes(SIZE) for seed in range(2500)]
    assert groups_of(originals + copies + others, among) == [[0, 20], [1, 21]]
