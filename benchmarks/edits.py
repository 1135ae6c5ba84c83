"""The ways in which a copy of a photo differs from its original, for the benchmark of near-duplicates."""

import io
import random
from collections.abc import Callable

from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps

QUALITY = 60


def _watermarked(image: Image.Image) -> Image.Image:
    """White letters with a dark outline in a corner, about a quarter of the width long."""
    marked, (width, height) = image.copy(), image.size
    ImageDraw.Draw(marked).text(
        (width * 0.97, height * 0.97), "example.org", "white", anchor="rd", font_size=width / 20,
        stroke_width=1, stroke_fill="black",
    )  # fmt: skip
    return marked


def _cropped(share: float) -> Callable[[Image.Image], Image.Image]:
    """Cuts this share off the width and the height, half of it on each side."""
    return lambda image: ImageOps.crop(image, (round(image.width * share / 2), round(image.height * share / 2)))


def _cropped_off_centre(share: float) -> Callable[[Image.Image], Image.Image]:
    """Cuts this share off the width and the height, divided between the sides in a way that differs by photo."""

    def crop(image: Image.Image) -> Image.Image:
        numbers, (width, height) = random.Random(image.tobytes()[:999]), image.size
        left, top = numbers.uniform(0, share * width), numbers.uniform(0, share * height)
        return image.crop((left, top, left + (1 - share) * width, top + (1 - share) * height))

    return crop


EDITS: dict[str, Callable[[Image.Image], Image.Image]] = {
    "recompressed": lambda image: image,
    "halved": lambda image: image.reduce(2),
    "shrunk to 128 pixels": lambda image: ImageOps.contain(image, (128, 128)),
    "stretched to a square": lambda image: image.resize((416, 416)),
    "letterboxed in black": lambda image: ImageOps.pad(image, (640, 640)),
    "letterboxed in grey": lambda image: ImageOps.pad(image, (416, 416), color=(114, 114, 114)),
    "framed in white": lambda image: ImageOps.expand(image, 30, "white"),
    "mirrored": ImageOps.mirror,
    "turned by a quarter": lambda image: image.rotate(90, expand=True),
    "20% darker": lambda image: ImageEnhance.Brightness(image).enhance(0.8),
    "20% brighter": lambda image: ImageEnhance.Brightness(image).enhance(1.2),
    "grey": lambda image: image.convert("L"),
    "blurred by 2 pixels": lambda image: image.filter(ImageFilter.GaussianBlur(2)),
    "watermarked": _watermarked,
    "cropped by 2%": _cropped(0.02),
    "cropped by 5%": _cropped(0.05),
    "cropped by 10%": _cropped(0.1),
    "cropped by 5%, off centre": _cropped_off_centre(0.05),
    "cropped by 10%, off centre": _cropped_off_centre(0.1),
    "cropped by 10%, on two sides": lambda image: image.crop((0, 0, image.width * 0.9, image.height * 0.9)),
    "rotated by 1 degree": lambda image: image.rotate(1, Image.Resampling.BILINEAR),
    "rotated by 3 degrees": lambda image: image.rotate(3, Image.Resampling.BILINEAR),
}


def edited(photo: Image.Image, edit: str) -> bytes:
    EDITS[edit](photo).save(output := io.BytesIO(), "JPEG", quality=QUALITY)
    return output.getvalue()
