"""The rows that show how time and memory grow with a dataset. Memory is the peak of the sum over all processes."""

import gzip
import os
import shutil
from collections.abc import Callable
from functools import partial

import annotated
import corpus
from bench import Bench
from corpus import FOLDERS, images, records, source
from first_builds import HEADER_CHECK
from measure import Job, footprint, goal, table_row
from rebuilds import ONE_ADDED, add_image, additions_removed

_EXAMPLES = "| work | examples | seconds | µs an example | peak MB |\n|---|--:|--:|--:|--:|"


def _measured(job: Job, count: int) -> float:
    """Prints a job's time and memory, and returns its megabytes."""
    seconds, megabytes, _ = job.run(all_processes=True)
    table_row(_EXAMPLES, job.name, f"{count:,}", f"{seconds:.1f}", f"{seconds / count * 1e6:.1f}", f"{megabytes:.0f}")
    return megabytes


def memory_slope(bench: Bench) -> None:
    def build(count: int) -> Job:
        settings = source("folders", images(corpus.tiny(bench.work, count, 1000)))
        return bench.first_build("first build", bench.repo("first"), settings, count)

    slope(bench.scaled(200_000), build)


def slope(count: int, build: Callable[[int], Job]) -> None:
    """Prints the memory that each further example adds to a first build, between this size and twice as many."""
    small, large = (_measured(build(each), each) for each in (count, 2 * count))
    each, heading = (large - small) * 1e6 / count, "| memory | bytes | at most |\n|---|--:|--:|"
    table_row(heading, "each further example of a first build", f"{each:.0f}", goal(each, 200))


def imagenet(bench: Bench) -> None:
    for count in map(bench.scaled, (128_000, 1_280_000)):
        repo = corpus.tiny(bench.work, count, 1000)
        _measured(bench.first_build("first build", repo, FOLDERS + "[shards]\ncount = 1024\n", count), count)
        for _ in range(bench.rounds):
            _measured(bench.doit("nothing changed", repo, "up to date"), count)


def five_million(bench: Bench) -> None:
    repo = corpus.tiny(bench.work, count := bench.scaled(5_000_000), 1000)
    with additions_removed(folder := min(images(repo).iterdir())):
        _measured(bench.first_build("first build", repo, FOLDERS, count), count)
        add_image(folder)
        corpus.settle()
        _measured(bench.doit("one image added", repo, ONE_ADDED), count)


def large_inputs(bench: Bench) -> None:
    (repo, count), inputs = bench.photos(), bench.work / "inputs"
    bench.first_build("first build", repo, HEADER_CHECK, count).run()
    for name, opener in (("plain", open), ("GZIP", partial(gzip.open, compresslevel=0))):
        shutil.rmtree(inputs, ignore_errors=True)
        inputs.mkdir()
        for shard in records(repo).glob("train*"):
            with open(shard, "rb") as original, opener(inputs / shard.name, "wb") as target:
                shutil.copyfileobj(original, target)
            for copy in range(6):
                os.link(inputs / shard.name, inputs / f"{shard.name}-{copy}")
        merge = [bench.bin / "tfbuild", "merge", "--path_to_records", inputs, "--output_file", bench.scratch / "all"]
        footprint(Job(f"`tfbuild merge`, {name}", merge, repo, bench.empty_scratch, "wrote"), *inputs.iterdir())
    shutil.rmtree(inputs)
    bench.empty_scratch()
    shared = corpus.tiny(bench.work, count := bench.scaled(118_000), 1)
    settings = source("coco", coco := annotated.coco_file(shared, count), images(shared)) + "[shards]\ncount = 100\n"
    footprint(bench.first_build("first build from a COCO file", bench.repo("first"), settings, count), coco)
