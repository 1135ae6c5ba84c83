"""The store keeps a check for as long as the file's bytes and the check's revision stay the same.

So whatever changes the findings below must raise `check.REVISION`, or users' builds go on with the old ones. A new
signature needs another `similarity.SIZE` too, since indexes hold the old ones.
"""

import numpy as np
from msgspec import to_builtins
from msgspec.structs import replace
from PIL import Image
from support import encoded, picture
from support.images import exif, noise
from support.masks import png, stripes

from tfbuild.fs.file_system import LOCAL_DISK
from tfbuild.hashing import digest, digest_of
from tfbuild.model.settings import ImageSettings
from tfbuild.scan import check

# By revision. Add a line for a new one, and change none.
FINDINGS = {
    1: "cb5cf503fe83c330d928bf5eefed26dc",
    2: "f2bc93e8f353ae8726b79110b623b52b",
    3: "f2bc93e8f353ae8726b79110b623b52b",
}
SIGNATURES = {
    1: "a552ba8186d989fa439aae6739e73633",
    2: "a552ba8186d989fa439aae6739e73633",
    3: "64dd56705599c6a932f03cd00607faa1",
}


def images():
    for kind in ("JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP", "PPM"):
        yield (whole := picture(kind, kind))
        yield whole[:-20]
    yield from (picture(mode, mode=mode) for mode in ("L", "CMYK"))
    yield from (picture(mode, "PNG", mode=mode) for mode in ("1", "P", "LA", "RGBA"))
    yield picture("sideways", exif=exif(6))
    yield picture("stray bytes")[:-2] + b"\0" * 20 + b"\xff\xd9"
    yield png(stripes(0, 4000, dtype="uint16"))
    yield encoded(Image.fromarray(stripes((1, 2, 3, 4), (5, 6, 7, 8))), "TIFF")
    yield encoded(noise(1), "TIFF", save_all=True, append_images=[noise(2)])
    yield from (b"", b"<html>", b"version https://git-lfs.github.com/spec/v1\n")


def masks():
    yield png(stripes(0, 1, 255))
    yield png(stripes(0, 300, dtype="uint16"))
    yield png(stripes((0, 0, 0), (128, 0, 0)))
    yield png(stripes(0, 1), palette=[0, 0, 0, 128, 0, 0], transparency=0)
    yield png(stripes(0, 255) > 0)
    yield png(stripes(0, 0, 0, 40, 200, 255, 255, 255))
    yield b"<html>"


def findings(data, role, settings):
    """Sizes, hashes and wording are left out, since they follow the versions of the libraries."""
    checked = check.check_file(LOCAL_DISK, "", role, settings, check.NO_EXTRAS, data, len(data)).checked
    problem = checked.problem and checked.problem.reason
    return to_builtins(replace(checked, size=0, hash="", warning=bool(checked.warning), problem=problem), str_keys=True)


def test_other_findings_need_another_revision():
    found = [findings(data, "image", ImageSettings(check=how)) for data in images() for how in ("decode", "header")]
    assert digest_of(found, [findings(data, "mask", ImageSettings()) for data in masks()]) == FINDINGS[check.REVISION]


def test_other_signatures_need_another_revision():
    rows, columns = np.mgrid[:96, :128]
    data = png((rows * columns // 7 % 251).astype("uint8"))
    extras = check.Extras(signature=True)
    file = check.check_file(LOCAL_DISK, "", "image", ImageSettings(), extras, data, len(data))
    (checked,) = check.signed([file], extras)
    assert checked.signature
    assert digest(checked.signature) == SIGNATURES[check.REVISION]
