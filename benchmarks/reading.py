"""The rows that time `open_dataset`. Each epoch decodes every photo once, in a shuffled order, in one process."""

from pathlib import Path

import corpus
from bench import YARDSTICKS, Bench
from corpus import FOLDERS, dataset, images
from measure import Job, compare, environment, goal, table_row
from servers import minio

_OPENING = """
import sys, time, tfbuild
started = time.perf_counter()
data = tfbuild.open_dataset(sys.argv[1])
data[len(data) // 2]
print(len(data), time.perf_counter() - started)
"""


def _epoch(bench: Bench, name: str, reader: str, place: Path | str, *side: str, bin: Path | None = None) -> Job:
    command = [(bin or bench.bin) / "python", YARDSTICKS / "read_epoch.py", reader, place, *side]
    return Job(name, command, bench.work, says=f"{bench.photos()[1]} images")


def _built_photos(bench: Bench, settings: str = "") -> tuple[Path, Job, Job]:
    """Returns the repo, an epoch of its shards, and one of its loose files."""
    repo, count = bench.photos()
    corpus.configure(repo, FOLDERS + settings)
    bench.doit("the build before the row", repo).run()
    ours = _epoch(bench, f"an epoch of {count:,} photos", "tfbuild", dataset(repo))
    return repo, ours, _epoch(bench, "the loose files, with Pillow", "pillow", images(repo))


def epoch(bench: Bench) -> None:
    repo, ours, loose = _built_photos(bench)
    arrays = _epoch(bench, "the same, made into arrays", "arrays", images(repo))
    compare(ours, [(loose, 0.7), (arrays, None)], bench.rounds)
    singly = _epoch(bench, "the same, one item at a time", "single_items", dataset(repo))
    compare(singly, [(loose, 0.7)], bench.rounds)


def resized_epoch(bench: Bench) -> None:
    repo, plain, _ = _built_photos(bench)
    loose = _epoch(bench, "the loose files, opened and resized with Pillow", "pillow", images(repo), "224")
    batches = _epoch(bench, f"{plain.name} at 224 x 224, in batches of 32", "tfbuild", dataset(repo), "224")
    compare(batches, [(loose, 0.5)], bench.rounds)
    singly = _epoch(bench, "the same, one item at a time", "single_items", dataset(repo), "224")
    compare(singly, [(loose, 0.9)], bench.rounds)


def epoch_of_rivals(bench: Bench) -> None:
    repo, ours, _ = _built_photos(bench)
    bin = environment(bench.work / "rival-readers", "litdata", "webdataset", "Pillow")
    for name in ("litdata", "webdataset"):
        bench.script(name, f"with_{name}.py", images(repo), bin=bin).run()
        compare(ours, [(_epoch(bench, name, name, bench.scratch, bin=bin), None)], bench.rounds)


def epoch_from_minio(bench: Bench) -> None:
    bench.install_bucket_clients()
    bench.empty_scratch()
    with minio(bench.scratch) as url:
        repo, ours, loose = _built_photos(bench, f'[remote]\nurl = "{url}"\nmirror = false\n')
        Job("the push before the row", [bench.bin / "tfbuild", "push"], repo).run()
        compare(_epoch(bench, f"{ours.name} from MinIO", "tfbuild", url), [(loose, None)], bench.rounds)


def opening(bench: Bench) -> None:
    """A manifest names one image a million times, since only the index matters here."""
    count, repo = bench.scaled(1_000_000), bench.repo("million")
    if not (manifest := dataset(repo) / f"{count}.jsonl").exists():
        (dataset(repo) / "image.jpg").write_bytes(corpus.tiny_image(0))
        manifest.write_text("".join(f'{{"id": {number}, "filename": "image.jpg"}}\n' for number in range(count)))
    corpus.configure(repo, corpus.source("manifest", manifest.name) + "[shards]\ncount = 1000\n")
    bench.doit("the build before the row", repo).run()
    job = Job("opening", [bench.bin / "python", "-c", _OPENING, dataset(repo)], repo, says=f"{count} ")
    seconds = sorted(float(job.run().output.split()[-1]) for _ in range(bench.rounds))[bench.rounds // 2]
    heading = "| work | seconds | at most |\n|---|--:|--:|"
    table_row(
        heading, f"opening {count:,} records in 1,000 shards, and reading one", f"{seconds:.2f}", goal(seconds, 1)
    )
