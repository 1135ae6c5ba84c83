"""Writes one model of examples in each input format, for the history test."""

import hashlib
import io
import json
from collections import Counter
from typing import NamedTuple

import numpy
import soundfile
from PIL import Image

from support import encoded, picture
from support.archives import packed
from support.data import features, table

CLASSES = ["cat", "dog", "owl", "ant"]
WORD = "unsure"
DECOY = picture("decoy", "PNG")


class Item(NamedTuple):
    image: bytes | None  # None: the file is gone, and its annotation is still there
    label: int | str  # a position in CLASSES, or WORD


class Source:
    """`items` are by name, such as "g3_1". Each source has a folder of its own, named like it."""

    settings = ""  # of its [[source]], besides the format and the path
    labels = ""  # what it needs under [labels]
    layout = ""  # the line that it needs at the top of the settings
    named = True  # whether its classes have the names in CLASSES
    lists_images = True  # whether an image that is gone is bad input, and not just removed
    has_pictures = True

    def __init__(self, title):
        self.title = title

    def table(self):
        path = f"{self.title}/{self.path}"
        return f'[[source]]\nname = "{self.title}"\nformat = "{self.format}"\npath = "{path}"\n{self.settings}\n'

    def key(self, name, item):
        return f"{name}.jpg"

    def holds(self, record, item):
        return record["encoded"] == [item.image]

    def files(self, items):
        """Beside each image lies a mask that a loose match could take for it."""
        files = {f"{name}.jpg": item.image for name, item in items.items() if item.image}
        files |= {f"masks/{name}.png": DECOY for name in items if self.lists_images}
        return {f"{self.title}/{path}": data for path, data in (files | self.annotations(items)).items()}


class Folders(Source):
    format, path, lists_images = "folders", ".", False

    def key(self, name, item):
        return f"{CLASSES[item.label]}/{name}.jpg"

    def files(self, items):
        return {f"{self.title}/{self.key(name, item)}": item.image for name, item in items.items() if item.image}


class Table(Source):
    format, path = "table", "labels.csv"

    def annotations(self, items):
        return {self.path: "file,class\n" + "".join(f"{name},{CLASSES[each.label]}\n" for name, each in items.items())}


class TableOfPaths(Table):
    """Its names are exact, so its unchanged rows are not read again."""

    def annotations(self, items):
        rows = "".join(f'"{name}.jpg",{CLASSES[each.label]}\n' for name, each in items.items())
        return {self.path: "file,class\n" + rows}


class TableOfIds(Table):
    """Its names have a labelling machine's folders in front."""

    named = False

    def annotations(self, items):
        return {self.path: "file,label\n" + "".join(f"C:/x/{name}.jpg,{each.label}\n" for name, each in items.items())}


class BoxTable(TableOfIds):
    def annotations(self, items):
        rows = "".join(f"{name}.jpg,{each.label},1,1,9,9\n" for name, each in items.items())
        return {self.path: "filename,label,xmin,ymin,xmax,ymax\n" + rows}


class BoxTableWithLabelFile(BoxTable):
    labels = 'file = "a/classes.txt"'

    def annotations(self, items):
        return super().annotations(items) | {"classes.txt": "\n".join(CLASSES)}


class Manifest(Source):
    """All of its classes have one text."""

    format, path, labels, named = "manifest", "list.json", "renumber = true", False

    def key(self, name, item):
        return name

    def annotations(self, items):
        entries = [
            {"id": name, "filename": f"{name}.jpg", "class": {"label": 100 + each.label, "text": "crane"}}
            for name, each in items.items()
        ]
        return {self.path: self.text(entries)}

    def text(self, entries):
        return json.dumps(entries)


class JsonLines(Manifest):
    path = "list.jsonl"

    def text(self, entries):
        return "".join(json.dumps(entry) + "\n" for entry in entries)


class Coco(Source):
    """It lists only the categories in use, and two such sources ask for the same image ids."""

    format, path = "coco", "instances.json"

    def annotations(self, items):
        ids = {name: int.from_bytes(name.encode()) % 10007 for name in items}
        whole = {
            "images": [{"id": ids[name], "file_name": f"{name}.jpg"} for name in items],
            "categories": [{"id": id, "name": CLASSES[id]} for id in sorted({each.label for each in items.values()})],
            "annotations": [
                {"id": ids[name], "image_id": ids[name], "category_id": each.label, "bbox": [1, 1, 9, 9]}
                for name, each in items.items()
            ],
        }
        return {self.path: json.dumps(whole)}


class Voc(Source):
    format, path = "voc", "."

    def annotations(self, items):
        box = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>9</xmax><ymax>9</ymax></bndbox>"
        return {
            f"{name}.xml": f"<annotation><object><name>{CLASSES[each.label]}</name>{box}</object></annotation>"
            for name, each in items.items()
        }


class Yolo(Source):
    format, path, lists_images = "yolo", ".", False

    def annotations(self, items):
        rows = {f"{name}.txt": f"{each.label} 0.5 0.5 0.4 0.4\n" for name, each in items.items()}
        return rows | {"classes.txt": "\n".join(CLASSES)}


class Masks(Source):
    format, path, lists_images = "masks", "images", False
    settings = (
        f'masks = "a/masks/{{stem}}.png"\nclasses = {{ {", ".join(f"{c} = {n}" for n, c in enumerate(CLASSES))} }}'
    )

    def files(self, items):
        files = {}
        for name, item in items.items():
            size = (96, 72) if item.image is None else Image.open(io.BytesIO(item.image)).size
            files[f"{self.title}/masks/{name}.png"] = encoded(Image.new("L", size, item.label), "PNG")
            files |= {f"{self.title}/images/{name}.jpg": item.image} if item.image else {}
        return files


class Python(Source):
    format, path, settings = "python", "query.py", 'depends = ["a/rows.json"]'
    script = """
import json

def examples():
    for name, label in json.load(open("a/rows.json")):
        yield {"key": name + ".jpg", "image": f"a/{name}.jpg", "label": label}
"""

    def annotations(self, items):
        rows = [(name, CLASSES[each.label]) for name, each in items.items()]
        return {self.path: self.script, "rows.json": json.dumps(rows)}


class Sounds(Folders):
    """An image's bytes are the samples of a WAV, which is cut short if the image is."""

    layout, settings, has_pictures = 'layout = "plain"\n', features(audio="audio:file"), False

    def key(self, name, item):
        return f"{CLASSES[item.label]}/{name}.wav"

    def wav(self, image):
        soundfile.write(file := io.BytesIO(), numpy.frombuffer(image, "uint8").astype("int16"), 8000, format="WAV")
        return file.getvalue() if image.endswith(b"\xff\xd9") else file.getvalue()[:-50]

    def holds(self, record, item):
        return record["audio"] == [self.wav(item.image)]

    def files(self, items):
        return {path: self.wav(image) for path, image in super().files(items).items()}


class Steps(Folders):
    """One step turns each image upside down, and the next yields it as its only part."""

    settings = "".join(f'[[step]]\nrun = "a/steps.py:{name}"\nuses = ["image"]\n' for name in ("flip", "part"))
    code = "def flip(example):\n    return {'image': example['image'][::-1]}\ndef part(example):\n    yield {}\n"

    def key(self, name, item):
        return f"{super().key(name, item)}#0"

    def holds(self, record, item):
        stored, source = (numpy.asarray(Image.open(io.BytesIO(each))) for each in (*record["encoded"], item.image))
        return numpy.abs(stored[::-1].astype(int) - source).mean() < 2  # two decoders of JPEG differ a little

    def files(self, items):
        files = {path.removesuffix("#0"): image for path, image in super().files(items).items()}
        return files | {f"{self.title}/steps.py": self.code}


class Texts(Table):
    """An image's hash is a text of two lines. The row of a damaged one has a cell too many."""

    layout, settings, has_pictures, lists_images = 'layout = "plain"\n', features(text="text"), False, False

    def key(self, name, item):
        return name

    def text(self, image):
        return f' "{hashlib.sha256(image).hexdigest()}",\r\né'

    def holds(self, record, item):
        return record["text"] == [self.text(item.image).encode()]

    def files(self, items):
        rows = [
            [name, self.text(each.image), CLASSES[each.label], *([] if each.image.endswith(b"\xff\xd9") else ["?"])]
            for name, each in items.items()
        ]
        return {f"{self.title}/{self.path}": table(["key", "text", "class"], *rows)}


class Packed(Source):
    """Another source, in an archive whose members all have the same time."""

    def __init__(self, inner, suffix):
        super().__init__(inner.title)
        self.inner, self.key, self.lists_images, self.name = inner, inner.key, inner.lists_images, f"all.{suffix}"
        self.format, self.path = inner.format, f"{self.name}/{inner.title}/{inner.path}"

    def files(self, items):
        return {f"{self.title}/{self.name}": packed(self.inner.files(items), self.name)}


class Corrected(Source):
    """Another source with many wrong labels. Two sets of corrections follow, of which the later is right."""

    def __init__(self, kind, title):
        super().__init__(title)
        self.inner, self.wrong, self.right = kind(title), kind(f"{title}/wrong"), kind(f"{title}/right")
        self.key, self.lists_images = self.inner.key, self.inner.lists_images
        self.inner.title = f"{title}/vendor"

    def table(self):
        own = self.inner.table().replace(f'name = "{self.inner.title}"', f'name = "{self.title}"')
        return own + "".join(f"{each.table()}override = true\n" for each in (self.wrong, self.right))

    def files(self, items):
        """Copies of an image may differ in their labels, which one correction would end."""
        copies = Counter(item.image for item in items.values())
        whole = (name for name, item in items.items() if item.image and item.image.endswith(b"\xff\xd9"))
        fixed = [name for name in whole if copies[items[name].image] == 1 and name[-1] not in "02"]

        def off(by):
            return {name: items[name]._replace(label=(items[name].label + by) % len(CLASSES)) for name in fixed}

        renamed = {f"tool-{name}": item for name, item in off(0).items()}
        return self.inner.files(items | off(1)) | self.wrong.files(off(2)) | self.right.files(renamed)


class Upstream(Source):
    """Another dataset of the repo, which has `inner` as its source and puts everything in train."""

    lists_images = False

    def __init__(self, inner, layout=None):
        super().__init__(inner.title)
        self.layout = f'layout = "{layout}"\n' if layout else ""
        self.inner, self.key = inner, inner.key

    def table(self):
        return f'[[source]]\nformat = "dataset"\npath = "{self.title}"\n'

    def files(self, items):
        files = self.inner.files(items) | {"dataset.toml": self.layout + 'on_error = "skip"\n' + self.inner.table()}
        return {f"../{self.title}/{path}": data for path, data in files.items()}


DATASETS = {
    "folders": [Folders("a")],
    "table": [Table("a")],
    "table of paths": [TableOfPaths("a")],
    "table of ids": [TableOfIds("a")],
    "table of boxes": [BoxTable("a")],
    "table of boxes with a label file": [BoxTableWithLabelFile("a")],
    "manifest": [Manifest("a")],
    "JSON Lines": [JsonLines("a")],
    "coco": [Coco("a")],
    "voc": [Voc("a")],
    "yolo": [Yolo("a")],
    "masks": [Masks("a")],
    "python": [Python("a")],
    "sounds": [Sounds("a")],
    "texts": [Texts("a")],
    "corrected classes": [Corrected(TableOfPaths, "a")],
    "corrected boxes": [Corrected(Voc, "a")],
    "steps": [Steps("a")],
    "archives": [Packed(Folders("a"), "tar.gz"), Packed(Table("b"), "zip")],
    "several labels": [Folders("a"), Upstream(Folders("up"), "multilabel")],
    "mixed classes": [Folders("a"), Table("b"), Upstream(Folders("up"))],
    "mixed boxes": [Coco("a"), Coco("b"), Yolo("c"), Upstream(Voc("up"))],
}
