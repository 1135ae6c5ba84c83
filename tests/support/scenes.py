"""Makes images that are smooth and large enough to have near-duplicates."""

from PIL import Image, ImageOps

from support.images import encoded, noise

EDITS = {"": lambda image: image, "small": lambda image: image.resize((72, 54)), "mirrored": ImageOps.mirror}


def scene(seed, edit=""):
    return encoded(EDITS[edit](noise(seed, (12, 12)).resize((96, 72), Image.Resampling.BICUBIC)), quality=90)
