"""The rows that build COCO with masks. They need COCO's own layout: the annotations lie beside the folder of photos."""

import json
from pathlib import Path

import corpus
from bench import Bench
from measure import compare, footprint


def _coco_copies(bench: Bench, count: int, *, repeats: int = 1) -> tuple[Path, int]:
    """Returns a file that gives each copy of a photo the objects of its original, and the number of objects."""
    path = bench.originals.parent / f"annotations/instances_{bench.originals.name}.json"
    if not path.exists():
        raise SystemExit(f"This row needs {path}.")
    whole = json.loads(path.read_text())
    by_name = {image["file_name"]: image for image in whole["images"]}
    originals = [by_name[photo.name] for photo in corpus.originals_in(bench.originals)]
    objects = {image["id"]: [] for image in whole["images"]}
    for annotation in whole["annotations"]:
        objects[annotation["image_id"]].append(annotation)
    images, annotations = [], []
    for number in range(count):
        original = originals[number % len(originals)]
        images.append(original | {"id": number, "file_name": corpus.key(number, 100)})
        for annotation in objects[original["id"]] * repeats:
            annotations.append(annotation | {"id": len(annotations), "image_id": number})
    copy = bench.work / f"instances-{count}-{repeats}.json"
    copy.write_text(json.dumps(whole | {"images": images, "annotations": annotations}))
    return copy, len(annotations)


def coco_with_masks(bench: Bench) -> None:
    folder = corpus.images(corpus.photos(bench.work, bench.originals, count := bench.scaled(3000)))
    path, masks = _coco_copies(bench, count)
    settings = corpus.source("coco", path, folder) + "masks = true\n"
    build = bench.first_build(
        f"first build, {count:,} photos with {masks:,} masks", bench.repo("masks"), settings, count
    )
    script = bench.script("a threaded pycocotools and TensorFlow script", "coco_masks_script.py", path)
    compare(build, [(script._replace(command=[*script.command, folder]), 0.5)], bench.rounds)


def memory(bench: Bench) -> None:
    """More masks, first on more photos, and then on the same ones."""
    for count, repeats in ((bench.scaled(3000), 1), (bench.scaled(10_000), 1), (bench.scaled(3000), 4)):
        folder = corpus.images(corpus.photos(bench.work, bench.originals, count))
        path, masks = _coco_copies(bench, count, repeats=repeats)
        for key, words in (("", "boxes"), ("masks = true\n", "masks")):
            settings = corpus.source("coco", path, folder) + key
            name = f"first build, {count:,} photos with {masks:,} {words}"
            footprint(bench.first_build(name, bench.repo("masks"), settings, count), path)
