"""Signatures, and the search for near-duplicates among them."""

import random

import numpy as np
import pytest
from PIL import Image
from support.pictures import EDITS, frame, photo, saved, scene

from tfbuild.hashing import digest
from tfbuild.kinds.image_check import examine
from tfbuild.model.problems import BadExample
from tfbuild.model.settings import ImageSettings
from tfbuild.similarity import VERSION
from tfbuild.similarity.search import similar_groups, similar_pairs
from tfbuild.similarity.signature import SIZE, examine_with_signature, signature_of


@pytest.fixture(scope="module")
def originals():
    return [signature_of(photo(seed)) for seed in range(20)]


@pytest.fixture(scope="module")
def frames():
    return [signature_of(saved(frame(number))) for number in range(200)]


@pytest.mark.parametrize("edit", EDITS)
def test_a_copy_links_to_its_original_alone(originals, edit):
    copies = [signature_of(photo(seed, edit)) for seed in range(5)]
    assert similar_pairs(originals + copies) == [(seed, 20 + seed) for seed in range(5)]


@pytest.mark.parametrize(
    ("kind", "mode"), [("PNG", "RGB"), ("PNG", "RGBA"), ("GIF", "P"), ("WEBP", "RGB"), ("JPEG", "CMYK"), ("TIFF", "L")]
)
def test_the_file_format_does_not_matter(originals, kind, mode):
    assert similar_pairs([*originals, signature_of(saved(scene(3).convert(mode), kind))]) == [(3, 20)]


def test_the_bytes_of_a_signature_change_only_with_the_version():
    pixels = np.zeros((203, 170), np.uint8)
    pixels[31:-30] = np.frombuffer(random.Random(1).randbytes(142 * 170), np.uint8).reshape(142, 170)
    signature = signature_of(saved(Image.fromarray(pixels), "PNG"))
    assert (VERSION, len(signature), digest(signature)) == (1, SIZE, "309c6997eccce175de85ee1fd4ec699a")


def test_blank_tiny_and_damaged_images_link_to_nothing():
    files = [
        saved(Image.new("RGB", (200, 100), "grey")),
        saved(Image.linear_gradient("L")),
        saved(scene(1, (31, 200))),
        photo(1)[:900],
        b"text",
        b"",
    ]
    signatures = list(map(signature_of, files))
    assert signatures == [b""] * len(files)
    assert similar_pairs(signatures) == similar_pairs(signatures, [0]) == similar_pairs([]) == []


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
    groups = similar_groups([*frames, signature_of(saved(frame(7).reduce(2), quality=60))])
    assert max(map(len, groups)) <= 8
    assert any({7, 200} <= set(group) for group in groups)


def test_a_slow_pan_does_not_chain():
    wide = scene(1, (900, 180))
    pan = [signature_of(saved(wide.crop((x, 0, x + 240, 180)))) for x in range(0, 600, 3)]
    assert similar_groups(pan[:5]) == [[0, 1, 2, 3, 4]]
    assert max(map(len, similar_groups(pan)), default=0) <= 24


def test_dozens_of_copies_are_one_group(originals):
    copies = [saved(edit(scene(0, (240 + step, 180)))) for edit in EDITS.values() for step in range(0, 50, 10)]
    assert similar_groups(originals + list(map(signature_of, copies))) == [[0, *range(20, 75)]]


def test_equal_signatures_need_few_links(originals):
    links = similar_pairs([originals[0]] * 2000)
    assert len(links) < 3000 and {at for link in links for at in link} == set(range(2000))


def test_neither_the_order_nor_among_changes_a_link(originals, frames):
    copies = [signature_of(photo(seed % 4, edit)) for seed, edit in enumerate(EDITS)]
    signatures = [*originals, *frames, *copies, b"", originals[9], signature_of(saved(frame(7), quality=50))]
    links = similar_pairs(signatures)
    order = random.Random(0).sample(range(len(signatures)), len(signatures))
    shuffled = similar_pairs([signatures[at] for at in order])
    assert sorted(tuple(sorted((order[a], order[b]))) for a, b in shuffled) == links
    for among in ([], [0], [9], [15], [27], [221, 231], [233, 3]):
        assert similar_pairs(signatures, among) == [link for link in links if set(link) & set(among)]
