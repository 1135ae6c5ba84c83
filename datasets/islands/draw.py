"""Draws maps and their masks: `python datasets/islands/draw.py [HOW_MANY]`. Those that exist are kept."""

import random
import sys
from pathlib import Path

from PIL import Image, ImageChops, ImageFilter

SIZE = 64, 48
# Each class, with the height up to which it reaches, and its colour on the map.
GROUNDS = (("water", 135, (40, 110, 190)), ("sand", 155, (225, 205, 140)), ("forest", 255, (45, 120, 60)))


def noise(size: tuple[int, int], dice: random.Random) -> Image.Image:
    return Image.frombytes("L", size, dice.randbytes(size[0] * size[1])).resize(SIZE, Image.Resampling.BICUBIC)


def draw(number: int) -> tuple[Image.Image, Image.Image]:
    dice = random.Random(number)
    heights = Image.blend(noise((4, 3), dice), noise((12, 9), dice), 0.25)
    mask = heights.point(lambda height: sum(height > top for _, top, _ in GROUNDS))
    image = mask.copy()
    image.putpalette([level for _, _, colour in GROUNDS for level in colour])
    shade = noise((32, 24), dice).point(lambda level: 215 + level // 7).convert("RGB")
    return ImageChops.multiply(image.convert("RGB").filter(ImageFilter.SMOOTH), shade), mask


if __name__ == "__main__":
    images, masks = (Path(__file__).parent / name for name in ("images", "masks"))
    images.mkdir(exist_ok=True)
    masks.mkdir(exist_ok=True)
    for number in range(int(sys.argv[1]) if len(sys.argv) > 1 else 20):
        if not (path := images / f"{number:03d}.jpg").exists():
            image, mask = draw(number)
            image.save(path, quality=85)
            mask.save(masks / f"{path.stem}.png")
