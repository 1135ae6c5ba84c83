"""The rows that build from a bucket, which is a MinIO on the same machine."""

import shutil
import subprocess

import corpus
from bench import YARDSTICKS, Bench
from corpus import FOLDERS, source
from measure import Job, compare
from servers import minio


def from_minio(bench: Bench) -> None:
    subprocess.run([bench.bin / "pip", "install", "--quiet", "s3fs"], check=True)
    bench.empty_scratch()
    local, count = bench.photos()
    with minio(bench.scratch) as url:
        script = [bench.bin / "python", YARDSTICKS / "bucket_script.py"]
        Job("the upload before the row", [*script, "upload", url, corpus.images(local)], bench.work).run()
        repo, other = bench.repo("bucket"), bench.repo("downloaded")

        def forget() -> None:
            shutil.rmtree(corpus.dataset(other))
            corpus.configure(corpus.make_repo(other), FOLDERS)

        both = [
            "sh",
            "-c",
            '"$0" "$1" download "$2" "$3" && "$4"',
            *script,
            url,
            corpus.images(other),
            bench.bin / "doit",
        ]
        download = Job("a parallel download, and a local build", both, other, forget, f"+{count:,} images")
        build = bench.first_build(f"first build, {count:,} photos in MinIO", repo, source("folders", url), count)
        compare(build, [(download, 1.3)], bench.rounds)
        listing = Job("the listing", [*script, "list", url], bench.work, says=f"{count} objects")
        compare(bench.doit("the same with nothing changed", repo, "up to date"), [(listing, 1.3)], bench.rounds)
