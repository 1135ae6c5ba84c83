"""Small batches of boxes and of other data, for the tests of add, corrections, the report of changes and export."""

import io
import json
import wave

from support.boxes import SIZE
from support.images import picture

HALVES = "[splits]\ntrain = 0.5\ntest = 0.5\nsimilar = false\n"
CATEGORIES = [{"id": 1, "name": "cat"}, {"id": 3, "name": "dog"}]
CAT = ("cat", 1, 10, 10, 50, 40)  # the usual box, as `objects` gives it


def photo(seed, size=SIZE, **options):
    return picture(seed, size=size, **options)


def write_coco(repo, folder, seeds, first_id=1, **changes):
    """Each image has one box. `changes` go into every annotation."""
    images = [{"id": id, "file_name": f"{seed}.jpg"} for id, seed in enumerate(seeds, first_id)]
    boxes = [{"id": e["id"], "image_id": e["id"], "category_id": 1, "bbox": [10, 10, 40, 30]} | changes for e in images]
    for seed in seeds:
        repo.write(f"{folder}/{seed}.jpg", photo(seed))
    whole = {"images": images, "annotations": boxes, "categories": CATEGORIES}
    return repo.write(f"{folder}/annotations.json", json.dumps(whole))


def write_voc(repo, stem, image, label="dog", box=(20, 20, 60, 80), more=""):
    edges = "".join(f"<{name}>{at}</{name}>" for name, at in zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True))
    repo.write(f"{stem}.jpg", image)
    repo.write(
        f"{stem}.xml", f"<annotation><object><name>{label}</name>{more}<bndbox>{edges}</bndbox></object></annotation>"
    )


def sound(seed):
    with wave.open(output := io.BytesIO(), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(bytes((seed * at) % 251 for at in range(1600)))
    return output.getvalue()


def settings(repo):
    return (repo.dataset / "dataset.toml").read_text()
