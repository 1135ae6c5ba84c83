"""Makes small images."""

import io
import random

from PIL import Image


def noise(seed, size=(24, 16)):
    return Image.frombytes("RGB", size, random.Random(str(seed)).randbytes(size[0] * size[1] * 3))


def encoded(image, kind="JPEG", **options):
    output = io.BytesIO()
    image.save(output, kind, **options)
    return output.getvalue()


def picture(seed, kind="JPEG", size=(24, 16), mode="RGB", **options):
    """The bytes of a small image that no other seed gives."""
    return encoded(noise(seed, size).convert(mode), kind, **options)


def exif(orientation):
    """For `picture(..., exif=exif(6))`."""
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags
