"""Record files as other programs write them, and small datasets of every layout."""

import json
import tempfile
from pathlib import Path

from support import FOLDERS, picture, tensorflow

LAYOUTS = ("classification", "slim", "simple", "imagenet", "annotated", "detection")


def framed(payloads):
    """The bytes of a record file, from TensorFlow's writer."""
    with tempfile.TemporaryDirectory() as folder:
        with tensorflow().io.TFRecordWriter(f"{folder}/file") as writer:
            for payload in payloads:
                writer.write(payload)
        return Path(folder, "file").read_bytes()


def example(**features):
    """`class_label=[1]` is the feature image/class/label."""
    message = tensorflow().train.Example()
    for key, values in features.items():
        kind = {bytes: "bytes_list", int: "int64_list", float: "float_list"}[type(values[0])]
        getattr(message.features.feature[f"image/{key.replace('_', '/')}"], kind).value.extend(values)
    return message.SerializeToString()


def numbered(prefix, count):
    return [f"{prefix} {number}".encode() for number in range(count)]


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 0x10]) + data[at + 1 :]


def configure_boxes(repo, classes, settings=""):
    """A COCO source of 24x16 images: one with no box, and for each of {name: id} one with a box from 6,2 to 18,12."""
    names = ["nothing", *classes]
    for name in names:
        repo.write(f"images/{name}.jpg", picture(repo.dataset.name + name))
    coco = {
        "images": [{"id": at, "file_name": f"{name}.jpg"} for at, name in enumerate(names, 1)],
        "categories": [{"id": id, "name": name} for name, id in classes.items()],
        "annotations": [
            {"id": at, "image_id": at, "category_id": id, "bbox": [6, 2, 12, 10]}
            for at, id in enumerate(classes.values(), 2)
        ],
    }
    repo.write("boxes.json", json.dumps(coco))
    repo.configure('[[source]]\nformat = "coco"\npath = "boxes.json"\nimages = "images"\n' + settings)


def build_layout(repo, layout):
    """A cat and a dog: as boxes in the detection layout, else as classes."""
    if layout == "detection":
        configure_boxes(repo, {"cat": 1, "dog": 3})
    else:
        repo.fill(["cat"], [0])
        repo.write("images/dog/0.png", picture(0, "PNG", mode="L"))
        repo.configure(f'layout = "{layout}"\n{FOLDERS}')
    repo.build()
