"""What every row of the benchmarks uses: the options, the installed tfbuild, and the common jobs."""

import argparse
import shutil
import subprocess
from pathlib import Path

import corpus
from measure import Job, installed_tfbuild

YARDSTICKS = Path(__file__).resolve().parent / "yardsticks"


class Bench:
    def __init__(self, options: argparse.Namespace) -> None:
        self.work, self.rounds, self.scale = options.work.resolve(), options.rounds, options.scale
        self.originals, self.scratch = options.photos.resolve(), self.work / "scratch"
        self.shard_records = options.shard_records
        self.work.mkdir(parents=True, exist_ok=True)
        self.bin = options.bin.absolute() if options.bin else installed_tfbuild(self.work)

    def install(self, *packages: str) -> None:
        subprocess.run([self.bin / "pip", "install", "--quiet", *packages], check=True)

    def install_bucket_clients(self) -> None:
        """The packages of the extra `s3`, and the yardsticks' client."""
        self.install("botocore", "certifi", "pycurl", "obstore")

    def scaled(self, count: int) -> int:
        return max(1000, round(count * self.scale))

    def photos(self) -> tuple[Path, int]:
        return corpus.photos(self.work, self.originals, count := self.scaled(10_000)), count

    def repo(self, name: str) -> Path:
        """A repo of one row's own, whose source is a shared corpus. Its build is kept for the next run."""
        return corpus.make_repo(self.work / "repos" / name)

    def empty_scratch(self) -> None:
        shutil.rmtree(self.scratch, ignore_errors=True)
        self.scratch.mkdir()

    def doit(self, name: str, repo: Path, says: str = "") -> Job:
        return Job(name, [self.bin / "doit"], repo, says=says)

    def first_build(self, name: str, repo: Path, settings: str, count: int) -> Job:
        def forget() -> None:
            shutil.rmtree(corpus.records(repo), ignore_errors=True)
            corpus.configure(repo, settings)

        return self.doit(name, repo, f"+{count:,} images; wrote")._replace(before=forget)

    def script(self, name: str, file: str, path: Path, *, bin: Path | None = None, says: str = "") -> Job:
        """A yardstick, which is given `path` and an empty folder."""
        command = [(bin or self.bin) / "python", YARDSTICKS / file, path, self.scratch]
        return Job(name, command, self.work, self.empty_scratch, says)

    def cat(self, folder: Path) -> Job:
        line = 'find "$0" -type f -exec cat {} + > "$1/all" && sync'
        return Job("`cat` and `sync`", ["sh", "-c", line, folder, self.scratch], self.work, self.empty_scratch)

    def find(self, *paths: Path) -> Job:
        line = "find \"$@\" -type f -printf '%s %T@\\n' > /dev/null"
        return Job("`find`", ["sh", "-c", line, "sh", *paths], self.work)
