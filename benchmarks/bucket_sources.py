"""The rows that build from a bucket, which is a MinIO on the same machine."""

import corpus
from bench import YARDSTICKS, Bench
from corpus import source
from measure import Job, compare
from servers import minio


def from_minio(bench: Bench) -> None:
    bench.install_bucket_clients()
    bench.empty_scratch()
    local = corpus.tiny(bench.work, count := bench.scaled(20_000), 100)
    with minio(bench.scratch) as url:

        def script(name: str, verb: str) -> Job:
            command = [bench.bin / "python", YARDSTICKS / "bucket_script.py", verb, url, corpus.images(local)]
            return Job(name, command, bench.work, says=f"{count} objects")

        script("the upload before the row", "upload").run()
        repo = bench.repo("bucket")
        build = bench.first_build(f"first build, {count:,} small objects in MinIO", repo, source("folders", url), count)
        compare(build, [(script("downloading them with obstore on 32 threads", "download"), 1.5)], bench.rounds)
        idle = bench.doit("the same with nothing changed", repo, "up to date")
        compare(idle, [(script("listing them with obstore", "list"), None)], bench.rounds)
