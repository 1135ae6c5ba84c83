"""The rows that time `tfbuild export` against a copy of as many loose files."""

import json

import corpus
from bench import Bench
from measure import Job, compare


def _row(bench: Bench, name: str, repo_name: str, settings: str, format: str) -> None:
    """The yardstick copies an earlier export, so that both write the same files."""
    repo, loose = bench.repo(repo_name), bench.work / "loose"
    corpus.configure(repo, settings)
    bench.doit("the build before the row", repo).run()
    command = [bench.bin / "tfbuild", "export", "--format", format, "--to", bench.scratch / "out"]
    export = Job(f"export of {name} as {format}", command, repo, bench.empty_scratch, "wrote")
    export.run()
    Job("keeping the files", ["sh", "-c", 'rm -rf "$1" && mv "$0" "$1"', bench.scratch / "out", loose], repo).run()
    copy = Job("`cp -r`", ["cp", "-r", loose, bench.scratch / "out"], repo, bench.empty_scratch)
    compare(export, [(copy, 2)], bench.rounds)


def photos(bench: Bench) -> None:
    repo, count = bench.photos()
    folder, name = corpus.images(repo), f"{count:,} photos"
    _row(bench, name, "export-classes", corpus.source("folders", folder), "folders")
    images = [{"id": number, "file_name": corpus.key(number, 100)} for number in range(count)]
    boxes = [{"id": n, "image_id": n // 7, "category_id": 1, "bbox": [n % 7, 5, 30, 20]} for n in range(7 * count)]
    whole = {"images": images, "annotations": boxes, "categories": [{"id": 1, "name": "thing"}]}
    (path := bench.work / "export-boxes.json").write_text(json.dumps(whole))
    for format in ("coco", "yolo"):
        _row(bench, f"{name} with 7 boxes each", "export-boxes", corpus.source("coco", path, folder), format)
