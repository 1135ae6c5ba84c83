"""The rows of a new clone whose images are in a bucket, which is a MinIO on the same machine."""

import shutil

import corpus
from bench import YARDSTICKS, Bench
from corpus import source
from measure import Job, compare
from servers import minio


def from_minio(bench: Bench) -> None:
    bench.install_bucket_clients()
    bench.empty_scratch()
    local, count = bench.photos()
    with minio(bench.scratch) as url:
        script = [bench.bin / "python", YARDSTICKS / "bucket_script.py"]
        Job("the upload before the row", [*script, "upload", url, corpus.images(local)], bench.work).run()
        repo = bench.repo("clone")
        bench.first_build("the build before the row", repo, source("folders", url), count).run()

        def clone() -> None:
            """Leaves what git and a pull bring."""
            shutil.rmtree(corpus.records(repo) / ".tfbuild", ignore_errors=True)

        listing = Job("the listing", [*script, "list", url], bench.work, says=f"{count} objects")
        build = bench.doit(f"a clone with the shards, {count:,} photos in MinIO", repo, "up to date")
        verify = Job(
            "`verify --no-shards` there", [bench.bin / "tfbuild", "verify", "--no-shards"], repo, says="verified"
        )
        for job in (build, verify):
            compare(job._replace(before=clone), [(listing, None)], bench.rounds)
