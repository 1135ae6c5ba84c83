"""Draws images and their VOC files: `python datasets/scenes/draw.py [HOW_MANY]`. Those that exist are kept."""

import random
import sys
from pathlib import Path
from xml.etree import ElementTree

from PIL import Image, ImageDraw

WIDTH, HEIGHT, HORIZON = 128, 96, 60
LANE = WIDTH // 3  # one object a lane, so that none hides another

Edges = tuple[int, int, int, int]


def draw_object(name: str, x: int, dice: random.Random) -> Image.Image:
    """On a clear sheet, so that its box can be measured."""
    sheet = Image.new("RGBA", (WIDTH, HEIGHT))
    pen, size, y = ImageDraw.Draw(sheet), dice.randint(9, 15), dice.randint(HORIZON + 6, HEIGHT - 4)
    colour = (dice.randint(150, 255), dice.randint(30, 200), dice.randint(30, 120))
    if name == "house":
        pen.rectangle((x - size, y - size * 1.4, x + size, y), fill=colour)
        pen.polygon((x - size - 2, y - size * 1.4, x, y - size * 2.4, x + size + 2, y - size * 1.4), fill="maroon")
    elif name == "tree":
        pen.rectangle((x - 2, y - size * 1.5, x + 2, y), fill="saddlebrown")
        pen.circle((x, y - size * 2), size, fill="darkgreen")
    else:
        y -= HORIZON - 14
        pen.line((x, y, x, y + size * 1.8), fill="black")
        pen.circle((x, y), size * 0.7, fill=colour)
    return sheet


def draw(number: int) -> tuple[Image.Image, list[tuple[str, Edges]]]:
    dice = random.Random(number)
    image = Image.new("RGB", (WIDTH, HEIGHT), (dice.randint(150, 200), dice.randint(200, 225), 255))
    image.paste((dice.randint(120, 170), dice.randint(180, 210), 110), (0, HORIZON, WIDTH, HEIGHT))
    objects = []
    for lane in range(3):
        if name := dice.choice(("balloon", "house", "tree", "")):
            sheet = draw_object(name, lane * LANE + LANE // 2 + dice.randint(-3, 3), dice)
            image.paste(sheet, mask=sheet)
            objects.append((name, sheet.getbbox()))
    return image, objects


def describe(filename: str, objects: list[tuple[str, Edges]]) -> str:
    def add(parent: ElementTree.Element, tag: str, **children: object) -> ElementTree.Element:
        element = ElementTree.SubElement(parent, tag)
        for child, value in children.items():
            ElementTree.SubElement(element, child).text = str(value)
        return element

    root = ElementTree.Element("annotation")
    ElementTree.SubElement(root, "filename").text = filename
    add(root, "size", width=WIDTH, height=HEIGHT)
    for name, (left, top, right, bottom) in objects:
        add(add(root, "object", name=name), "bndbox", xmin=left, ymin=top, xmax=right, ymax=bottom)
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode") + "\n"


if __name__ == "__main__":
    images, annotations = (Path(__file__).parent / name for name in ("images", "annotations"))
    images.mkdir(exist_ok=True)
    annotations.mkdir(exist_ok=True)
    for number in range(int(sys.argv[1]) if len(sys.argv) > 1 else 40):
        if not (path := images / f"{number:03d}.jpg").exists():
            image, objects = draw(number)
            image.save(path, quality=85)
            (annotations / f"{path.stem}.xml").write_text(describe(path.name, objects))
