"""Times a first build on two Dask workers against one on two threads, and checks that the shards are the same.

python benchmarks/cluster.py PHOTOS [--images 10000] [--runs 3]
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

import corpus
from distributed import LocalCluster

TFBUILD = Path(sys.executable).with_name("tfbuild")


def first_build(dataset: Path, *flags: str) -> tuple[float, object]:
    """Its seconds, and its shards as the index lists them."""
    shutil.rmtree(dataset / "records", ignore_errors=True)
    started = time.perf_counter()
    subprocess.run([TFBUILD, "build", "--quiet", *flags], cwd=dataset, check=True)
    return time.perf_counter() - started, json.loads((dataset / "records" / "index.json").read_text())["splits"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=Path, help="a folder of JPEG photos to make distinct copies of")
    parser.add_argument("--images", type=int, default=10_000)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    repo = corpus.photos(corpus.WORK, options.photos, options.images)
    corpus.configure(repo, corpus.FOLDERS + "[shards]\ncount = 16\n")
    dataset = corpus.dataset(repo)
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster:
        ways = {"two threads": ("--threads", "2"), "two workers": ("--scheduler", cluster.scheduler_address)}
        runs = [(way, *first_build(dataset, *flags)) for _ in range(options.runs) for way, flags in ways.items()]
    if any(shards != runs[0][2] for _, _, shards in runs):
        sys.exit("the builds gave different shards")
    print(f"{options.images:,} images, the median of {options.runs}; the shards are identical")
    medians = {way: statistics.median(seconds for each, seconds, _ in runs if each == way) for way in ways}
    for way, seconds in medians.items():
        print(f"{way}: {seconds:.1f} s, {options.images / seconds:,.0f} images/s")
    print(f"overhead: {medians['two workers'] / medians['two threads'] - 1:+.0%}")


if __name__ == "__main__":
    main()
