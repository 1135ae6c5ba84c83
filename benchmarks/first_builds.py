"""The rows that time a first build, and the commands that copy or read all its records."""

import annotated
import corpus
from bench import Bench
from corpus import FOLDERS, configure, images, records, source
from measure import Job, compare, environment

HEADER_CHECK = FOLDERS + '[images]\ncheck = "header"\n'


def photos(bench: Bench) -> None:
    repo, count = bench.photos()
    script = bench.script("a threaded TensorFlow script", "tensorflow_script.py", images(repo))
    decode = bench.script("simplejpeg's 1/8 decode", "decode_only.py", images(repo))
    build = bench.first_build(f"first build, {count:,} photos", repo, FOLDERS, count)
    compare(build, [(script, 0.45), (decode, 1.15)], bench.rounds)


def tiny_images(bench: Bench) -> None:
    folder = images(corpus.tiny(bench.work, count := bench.scaled(200_000), 1000))
    script = bench.script("a bare script, one process a core", "bare_processes.py", folder, says=f"{count} records")
    name = f"first build, {count:,} JPEGs of 32 x 32"
    compare(
        bench.first_build(name, bench.repo("first"), source("folders", folder), count), [(script, 2.0)], bench.rounds
    )


def annotated_images(bench: Bench) -> None:
    shared = corpus.tiny(bench.work, count := bench.scaled(200_000), 1)
    annotated.yolo_folder(shared, count)
    plain = bench.first_build("from class folders", bench.repo("first"), source("folders", images(shared)), count)
    sources = {
        "VOC": source("voc", annotated.voc_folder(shared, count), min(images(shared).iterdir())),
        "YOLO": source("yolo", corpus.dataset(shared) / "data.yaml"),
    }
    for name, settings in sources.items():
        build = bench.first_build(f"first build, {count:,} {name} files", bench.repo("first"), settings, count)
        compare(build, [(plain, 2)], bench.rounds)


def copying(bench: Bench) -> None:
    repo, count = bench.photos()
    cat, tfbuild = bench.cat(images(repo)), bench.bin / "tfbuild"
    compare(
        bench.first_build('first build, `check = "header"`', repo, HEADER_CHECK, count), [(cat, 1.25)], bench.rounds
    )
    merge = [tfbuild, "merge", "--path_to_records", records(repo), "--output_file", bench.scratch / "all"]
    compare(Job("`tfbuild merge`", merge, repo, bench.empty_scratch, "wrote 10 of 10"), [(cat, 1.5)], bench.rounds)
    compare(Job("`tfbuild verify`", [tfbuild, "verify"], repo, says="verified"), [(cat, None)], bench.rounds)
    counts = iter(range(7, 1000))

    def resize() -> None:
        configure(repo, f"{HEADER_CHECK}[shards]\ncount = {next(counts)}\n")

    compare(Job("`tfbuild reshard`", [tfbuild, "reshard"], repo, resize, "wrote"), [(cat, None)], bench.rounds)


def containers(bench: Bench) -> None:
    repo, count = bench.photos()
    bench.install("pyarrow", "array-record", "webdataset", "datasets")
    tfrecord = bench.first_build("the same into TFRecord", repo, FOLDERS, count)
    for name, writer in {"webdataset": "webdataset", "parquet": "datasets", "array_record": None}.items():
        settings, yardsticks = f'{FOLDERS}[shards]\nformat = "{name}"\n', [(tfrecord, 1.2)]
        if writer:
            script = bench.script(f"`{writer}`, with the same check", "checked_writers.py", images(repo))
            yardsticks.append((script._replace(command=[*script.command[:2], name, *script.command[2:]]), 1.0))
        compare(bench.first_build(f"{count:,} photos into {name}", repo, settings, count), yardsticks, bench.rounds)


def rivals(bench: Bench) -> None:
    repo, count = bench.photos()
    packages = ("tensorflow", "tensorflow-datasets", "importlib-resources", "litdata", "webdataset", "Pillow")
    bin = environment(bench.work / "rivals", *packages)
    scripts = [
        (bench.script(name, f"with_{name.lower()}.py", images(repo), bin=bin), None)
        for name in ("TFDS", "litdata", "webdataset")
    ]
    compare(bench.first_build(f"first build, {count:,} photos", repo, FOLDERS, count), scripts, bench.rounds)
    compare(bench.first_build('first build, `check = "header"`', repo, HEADER_CHECK, count), scripts[1:], bench.rounds)
