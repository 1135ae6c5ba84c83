"""Measures tfbuild against yardsticks in the same run: `python benchmarks/run.py FOLDER_OF_PHOTOS`."""

import argparse
import os
from functools import partial
from pathlib import Path

import bucket_clone
import bucket_sources
import corpus
import exports
import first_builds
import masks
import near_duplicates
import reading
import rebuilds
import scale
import serial_share
import steps
import text
from bench import Bench

ROWS = {
    "photos": first_builds.photos,
    "serial": serial_share.photos,
    "tiny": first_builds.tiny_images,
    "annotated": first_builds.annotated_images,
    "text": text.first_build,
    "text-memory": text.memory,
    "steps": steps.first_builds,
    "steps-memory": steps.memory,
    "copying": first_builds.copying,
    "containers": first_builds.containers,
    "rivals": first_builds.rivals,
    "masks": masks.coco_with_masks,
    "masks-memory": masks.memory,
    "bucket": bucket_sources.from_minio,
    "clone": bucket_clone.from_minio,
    "similar": near_duplicates.first_build,
    "search": near_duplicates.search,
    "classes": rebuilds.class_folders,
    "upgrade": rebuilds.upgrade,
    "pull": rebuilds.git_pull,
    "flat": rebuilds.flat_folder,
    **{name: partial(rebuilds.list_file, name=name) for name in ("json", "jsonl", "csv")},
    "voc": rebuilds.voc,
    "yolo": rebuilds.yolo,
    "coco": rebuilds.coco,
    "epoch": reading.epoch,
    "epoch-resized": reading.resized_epoch,
    "epoch-rivals": reading.epoch_of_rivals,
    "epoch-minio": reading.epoch_from_minio,
    "opening": reading.opening,
    "export": exports.photos,
    "slope": scale.memory_slope,
    "imagenet": scale.imagenet,
    "memory": scale.large_inputs,
}
ONLY_IF_NAMED = {
    "five-million": scale.five_million,  # takes 26 GB and five million inodes
    "duplicates": near_duplicates.quality,  # needs thousands of unrelated photos
}


def main() -> None:
    rows = ROWS | ONLY_IF_NAMED
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of JPEG photos to make distinct copies of")
    parser.add_argument(
        "--only", nargs="+", choices=rows, default=ROWS, help=f"the default is all but {' and '.join(ONLY_IF_NAMED)}"
    )
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--scale", type=float, default=1.0, help="a share of the usual numbers of images")
    parser.add_argument("--shard-records", type=int, help="records a shard, from classes to coco, in place of 128 MiB")
    parser.add_argument("--bin", type=Path, help="an environment's bin folder to use, so that nothing is installed")
    parser.add_argument(
        "--work", type=Path, default=corpus.WORK, help="takes up to 50 GB, and is kept for the next run"
    )
    options = parser.parse_args()
    # No yardstick may look for a cloud host or a newer release.
    os.environ |= {"NO_GCE_CHECK": "true", "AWS_EC2_METADATA_DISABLED": "true", "LITDATA_DISABLE_VERSION_CHECK": "1"}
    os.environ |= {"TF_CPP_MIN_LOG_LEVEL": "3", "HF_HUB_OFFLINE": "1"}
    if not options.bin:
        os.environ.pop("PYTHONPATH", None)  # it could hide the installed tfbuild
    bench = Bench(options)
    for name in options.only:
        rows[name](bench)


if __name__ == "__main__":
    main()
