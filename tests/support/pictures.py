"""Pictures with enough detail to be told apart, and edited copies of them."""

import io
import random

from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps

EDITS = {
    "recompressed": lambda image: image,
    "halved": lambda image: image.reduce(2),
    "stretched": lambda image: image.resize((200, 200)),
    "letterboxed": lambda image: ImageOps.pad(image, (333, 333)),
    "framed": lambda image: ImageOps.expand(image, 21, "white"),
    "mirrored": ImageOps.mirror,
    "flipped": ImageOps.flip,
    "turned": lambda image: image.rotate(90, expand=True),
    "darker": lambda image: ImageEnhance.Brightness(image).enhance(0.7),
    "grey": lambda image: image.convert("L"),
    "blurred": lambda image: image.filter(ImageFilter.GaussianBlur(2)),
}


def scene(seed, size=(240, 180)):
    """Smooth noise at three scales, which has about the spectrum of a photo."""
    numbers = random.Random(seed)
    coarse, middle, fine = (
        Image.frombytes("RGB", (side, side), numbers.randbytes(side * side * 3)).resize(size, Image.Resampling.BICUBIC)
        for side in (4, 9, 20)
    )
    return Image.blend(Image.blend(coarse, middle, 0.4), fine, 0.25)


def frame(number):
    """What a fixed camera sees: one scene, with a small object somewhere."""
    image, numbers = scene("background"), random.Random(number)
    x, y = numbers.randrange(220), numbers.randrange(160)
    ImageDraw.Draw(image).rectangle((x, y, x + 18, y + 18), numbers.choice(["black", "white"]))
    return image


def frames(seed, count):
    """The files of a video in which the camera pans."""
    wide = scene(seed, (480, 120))
    return [saved(wide.crop((3 * n, 0, 3 * n + 160, 120))) for n in range(count)]


def slide(number):
    """The file of what a microscope shows: one round field, with faint cells somewhere."""
    image, numbers = Image.new("L", (128, 128)), random.Random(number)
    ImageDraw.Draw(image).ellipse((3, 3, 125, 125), 220)
    for x, y in ((numbers.uniform(22, 100), numbers.uniform(22, 100)) for _ in range(25)):
        ImageDraw.Draw(image).ellipse((x, y, x + 5, y + 5), 195)
    return saved(image)


def saved(image, kind="JPEG", **options):
    image.save(output := io.BytesIO(), kind, **options)
    return output.getvalue()


def photo(seed, edit=None, kind="JPEG"):
    """The file of a scene, or of an edited copy."""
    return saved(EDITS[edit](scene(seed)), kind, quality=60) if edit else saved(scene(seed), kind, quality=90)
