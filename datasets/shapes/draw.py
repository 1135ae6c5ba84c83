"""Draws the example's images: `python datasets/shapes/draw.py [HOW_MANY_A_CLASS]`. Those that exist are kept."""

import random
import sys
from pathlib import Path

from PIL import Image, ImageDraw

SIDE = 32
SCALE = 4  # drawn large and shrunk, for smooth edges


def draw(shape: str, number: int) -> Image.Image:
    dice = random.Random(f"{shape}/{number}")
    paper = tuple(dice.randint(200, 255) for _ in range(3))
    ink = tuple(dice.randint(0, 150) for _ in range(3))
    x, y = (SCALE * (SIDE / 2 + dice.uniform(-3, 3)) for _ in range(2))
    radius = SCALE * dice.uniform(9, 12)
    image = Image.new("RGB", (SIDE * SCALE, SIDE * SCALE), paper)
    pen = ImageDraw.Draw(image)
    if shape == "circle":
        pen.circle((x, y), radius, fill=ink)
    else:
        pen.regular_polygon((x, y, radius * 1.15), {"square": 4, "triangle": 3}[shape], dice.uniform(-10, 10), fill=ink)
    return image.reduce(SCALE)


if __name__ == "__main__":
    for shape in ("circle", "square", "triangle"):
        folder = Path(__file__).parent / "images" / shape
        folder.mkdir(parents=True, exist_ok=True)
        for number in range(int(sys.argv[1]) if sys.argv[1:] else 100):
            if not (path := folder / f"{number:03d}.jpg").exists():
                draw(shape, number).save(path, quality=85, optimize=True)
