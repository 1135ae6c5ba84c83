"""Measures tfbuild against yardsticks in the same run: `python benchmarks/run.py FOLDER_OF_PHOTOS`."""

import argparse
import gzip
import os
import shutil
from functools import partial
from pathlib import Path

import corpus
from corpus import FOLDERS, configure, images, records
from measure import Job, compare, environment, footprint, heading, installed_tfbuild

YARDSTICKS = Path(__file__).resolve().parent / "yardsticks"
RECORDS_A_SHARD = 1250  # as in ImageNet


class Benchmarks:
    def __init__(self, options: argparse.Namespace) -> None:
        self.work, self.rounds, self.scale = options.work.resolve(), options.rounds, options.scale
        self.originals, self.scratch = options.photos.resolve(), self.work / "scratch"
        self.work.mkdir(parents=True, exist_ok=True)
        self.bin = installed_tfbuild(self.work)

    def scaled(self, count: int) -> int:
        return max(1000, round(count * self.scale))

    def empty_scratch(self) -> None:
        shutil.rmtree(self.scratch, ignore_errors=True)
        self.scratch.mkdir()

    def first_build(self, name: str, repo: Path, settings: str) -> Job:
        def forget() -> None:
            shutil.rmtree(records(repo), ignore_errors=True)
            configure(repo, settings)

        return Job(name, [self.bin / "doit"], repo, forget, says="images; wrote")

    def script(self, name: str, file: str, repo: Path, bin: Path | None = None) -> Job:
        command = [(bin or self.bin) / "python", YARDSTICKS / file, images(repo), self.scratch]
        return Job(name, command, self.work, self.empty_scratch)

    def cat(self, repo: Path) -> Job:
        line = 'find "$0" -type f -exec cat {} + > "$1/all" && sync'
        return Job("`cat` and `sync`", ["sh", "-c", line, images(repo), self.scratch], repo, self.empty_scratch)

    def find(self, repo: Path) -> Job:
        return Job("`find`", ["sh", "-c", "find \"$0\" -type f -printf '%s %T@\\n' > /dev/null", images(repo)], repo)

    def photos(self) -> None:
        repo = corpus.photos(self.work, self.originals, count := self.scaled(10_000))
        script = self.script("a threaded TensorFlow script", "tensorflow_script.py", repo)
        decode = self.script("simplejpeg's 1/8 decode", "decode_only.py", repo)
        compare(
            self.first_build(f"first build, {count:,} photos", repo, FOLDERS),
            [(script, 0.45), (decode, 1.35)],
            self.rounds,
        )

    def copying(self) -> None:
        repo = corpus.photos(self.work, self.originals, self.scaled(10_000))
        header, cat, tfbuild = FOLDERS + '[images]\ncheck = "header"\n', self.cat(repo), self.bin / "tfbuild"
        compare(self.first_build('first build, `check = "header"`', repo, header), [(cat, 1.25)], self.rounds)
        merge = [tfbuild, "merge", "--path_to_records", records(repo), "--output_file", self.scratch / "all"]
        compare(Job("`tfbuild merge`", merge, repo, self.empty_scratch, "wrote 10 of 10"), [(cat, 1.5)], self.rounds)
        compare(Job("`tfbuild verify`", [tfbuild, "verify"], repo, says="verified"), [(cat, None)], self.rounds)
        counts = iter(range(7, 1000))

        def resize() -> None:
            configure(repo, f"{header}[shards]\ncount = {next(counts)}\n")

        compare(Job("`tfbuild reshard`", [tfbuild, "reshard"], repo, resize, "wrote"), [(cat, None)], self.rounds)

    def rebuilds(
        self, what: str, repo: Path, settings: str, limits: tuple[float | None, float | None], after_adding=None
    ) -> None:
        folder = min(images(repo).iterdir())
        added: list[Path] = []

        def add_one() -> None:
            added.append(folder / f"added-{len(added)}.JPEG")
            added[-1].write_bytes(corpus.tiny_image(-1 - len(added)))
            if after_adding:
                after_adding(added)
            corpus.settle()

        for path in folder.glob("added-*"):
            path.unlink()
        self.first_build("first build", repo, settings).run()
        doit, find = [self.bin / "doit"], self.find(repo)
        compare(Job(f"nothing changed, {what}", doit, repo, says="up to date"), [(find, limits[0])], self.rounds)
        compare(
            Job(f"one image added, {what}", doit, repo, add_one, "+1 image; wrote 1 of"),
            [(find, limits[1])],
            self.rounds,
        )

    def many(self) -> None:
        repo = corpus.tiny(self.work, count := self.scaled(400_000), 1000)
        self.rebuilds(f"{count:,} images", repo, FOLDERS + sharded(count), (1.1, 1.5))

    def flat(self) -> None:
        repo = corpus.tiny(self.work, count := self.scaled(400_000), 1)
        self.rebuilds(f"one folder of {count:,}", repo, FOLDERS + sharded(count), (None, None))
        corpus.write_manifest(repo, count, [])
        corpus.settle()
        settings = '[[source]]\nformat = "manifest"\npath = "manifest.jsonl"\n' + sharded(count)
        rewrite = lambda added: corpus.write_manifest(repo, count, added)  # noqa: E731
        self.rebuilds(f"one manifest of {count:,}", repo, settings, (None, None), rewrite)

    def imagenet(self) -> None:
        rows, settings = [], FOLDERS + "[shards]\ncount = 1024\n"
        for count in map(self.scaled, (128_000, 1_280_000)):
            repo = corpus.tiny(self.work, count, 1000)
            first = self.first_build("first build", repo, settings).run()
            no_op = min(Job("no-op", [self.bin / "doit"], repo, says="up to date").run() for _ in range(self.rounds))
            rows.append((count, first, no_op))
        print("\n| images | first build, µs an image | peak MB | no-op, µs an image | peak MB |\n|--:|--:|--:|--:|--:|")
        for count, *samples in rows:
            cells = (f"{each.seconds / count * 1e6:.1f} | {each.megabytes:.0f}" for each in samples)
            print(f"| {count:,} | {' | '.join(cells)} |")

    def memory(self) -> None:
        repo, inputs = corpus.photos(self.work, self.originals, self.scaled(10_000)), self.work / "inputs"
        self.first_build("first build", repo, FOLDERS + '[images]\ncheck = "header"\n').run()
        print("\n| work | input MB | seconds | peak MB |\n|---|--:|--:|--:|")
        for name, opener in (("plain", open), ("GZIP", partial(gzip.open, compresslevel=0))):
            shutil.rmtree(inputs, ignore_errors=True)
            inputs.mkdir()
            for shard in records(repo).glob("train*"):
                with open(shard, "rb") as source, opener(inputs / shard.name, "wb") as target:
                    shutil.copyfileobj(source, target)
                for copy in range(6):
                    os.link(inputs / shard.name, inputs / f"{shard.name}-{copy}")
            merge = [self.bin / "tfbuild", "merge", "--path_to_records", inputs, "--output_file", self.scratch / "all"]
            footprint(Job(f"`tfbuild merge`, {name}", merge, repo, self.empty_scratch, "wrote"), *inputs.iterdir())
        shutil.rmtree(inputs)
        self.empty_scratch()
        repo = corpus.tiny(self.work, self.scaled(400_000), 1)
        coco = corpus.write_coco(repo, self.scaled(118_000))
        settings = '[[source]]\nformat = "coco"\npath = "coco.json"\nimages = "images"\n[shards]\ncount = 100\n'
        footprint(self.first_build("first build from a COCO file", repo, settings), coco)

    def rivals(self) -> None:
        repo = corpus.photos(self.work, self.originals, count := self.scaled(10_000))
        packages = ("tensorflow", "tensorflow-datasets", "importlib-resources", "litdata", "webdataset", "Pillow")
        bin = environment(self.work / "rivals", *packages)
        rivals = [
            (self.script(name, f"with_{name.lower()}.py", repo, bin), None)
            for name in ("TFDS", "litdata", "webdataset")
        ]
        compare(self.first_build(f"first build, {count:,} photos", repo, FOLDERS), rivals, self.rounds)
        header = FOLDERS + '[images]\ncheck = "header"\n'
        compare(self.first_build('first build, `check = "header"`', repo, header), rivals[1:], self.rounds)


def sharded(count: int) -> str:
    return f"[shards]\ncount = {max(1, count // RECORDS_A_SHARD)}\n"


def main() -> None:
    names = ("photos", "copying", "many", "flat", "rivals", "imagenet", "memory")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of JPEG photos to make distinct copies of")
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--scale", type=float, default=1.0, help="a share of the usual numbers of images")
    parser.add_argument(
        "--work", type=Path, default=corpus.WORK, help="takes up to 45 GB, and is kept for the next run"
    )
    options = parser.parse_args()
    # No yardstick may look for a cloud host or a newer release.
    os.environ |= {"NO_GCE_CHECK": "true", "AWS_EC2_METADATA_DISABLED": "true", "LITDATA_DISABLE_VERSION_CHECK": "1"}
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    benchmarks = Benchmarks(options)
    heading()
    for name in options.only:
        getattr(benchmarks, name)()


if __name__ == "__main__":
    main()
