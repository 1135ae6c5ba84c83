"""Times a first build on two Dask workers against one on two threads, and checks that the shards are the same.

python benchmarks/cluster.py PHOTOS [--images 10000] [--runs 3]
"""

import argparse
import itertools
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from distributed import LocalCluster

TFBUILD = Path(sys.executable).with_name("tfbuild")
SETTINGS = 'on_error = "skip"\n[[source]]\nformat = "folders"\npath = "images"\n[shards]\ncount = 16\n'


def make_dataset(dataset: Path, photos: list[Path], count: int) -> int:
    """A JPEG comment makes each copy distinct. Returns the bytes written."""
    total = 0
    for number, photo in zip(range(count), itertools.cycle(photos)):
        data, path = photo.read_bytes(), dataset / "images" / f"class{number % 10}" / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        total += path.write_bytes(data[:2] + b"\xff\xfe\x00\x0c%010d" % number + data[2:])
    (dataset / "dataset.toml").write_text(SETTINGS)
    return total


def first_build(dataset: Path, *flags: str) -> tuple[float, object]:
    """Its seconds, and its shards as the index lists them."""
    shutil.rmtree(dataset / "records", ignore_errors=True)
    started = time.perf_counter()
    subprocess.run([TFBUILD, "build", "--quiet", *flags], cwd=dataset, check=True)
    return time.perf_counter() - started, json.loads((dataset / "records" / "index.json").read_text())["splits"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=Path, help="a folder with JPEG photos, at any depth")
    parser.add_argument("--images", type=int, default=10_000)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    photos = sorted(path for path in options.photos.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg"))
    if not photos:
        parser.error(f"{options.photos} has no JPEG photos")
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with tempfile.TemporaryDirectory() as repo, LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster:
        dataset = Path(repo, "datasets", "photos")
        size = make_dataset(dataset, photos, options.images)
        ways = {"two threads": ("--threads", "2"), "two workers": ("--scheduler", cluster.scheduler_address)}
        runs = [(way, *first_build(dataset, *flags)) for _ in range(options.runs) for way, flags in ways.items()]
    if any(shards != runs[0][2] for _, _, shards in runs):
        sys.exit("the builds gave different shards")
    print(f"{options.images:,} images, {size / 1e6:,.0f} MB, the median of {options.runs}; the shards are identical")
    medians = {way: statistics.median(seconds for each, seconds, _ in runs if each == way) for way in ways}
    for way, seconds in medians.items():
        print(f"{way}: {seconds:.1f} s, {options.images / seconds:,.0f} images/s")
    print(f"overhead: {medians['two workers'] / medians['two threads'] - 1:+.0%}")


if __name__ == "__main__":
    main()
