"""The rows for a first build with a step: its time, and whether its memory follows the size of the results."""

import corpus
from bench import YARDSTICKS, Bench
from measure import Job, compare, footprint

_WORK = {"features": "computes features", "thumbnail": "shrinks each photo"}


def _first_build(bench: Bench, function: str, words: str, params: str = "") -> Job:
    folder = corpus.images(corpus.photos(bench.work, bench.originals, count := bench.scaled(3000)))
    settings = corpus.source("folders", folder) + '[features]\nresult = { from = "result", type = "array" }\n'
    settings += (
        f'[[step]]\nrun = "{YARDSTICKS}/step_functions.py:{function}"\nuses = ["image"]\nparams = {{{params}}}\n'
    )
    return bench.first_build(
        f"first build, {count:,} photos, a step that {words}", bench.repo("steps"), settings, count
    )


def first_builds(bench: Bench) -> None:
    folder = corpus.images(corpus.photos(bench.work, bench.originals, bench.scaled(3000)))
    for function, words in _WORK.items():
        pool = bench.script("a bare process pool", "bare_step.py", folder)
        pool = pool._replace(command=[*pool.command, function])
        compare(_first_build(bench, function, words), [(pool, 1.3)], bench.rounds)


def memory(bench: Bench) -> None:
    for side in (16, 512):
        footprint(_first_build(bench, "thumbnail", f"returns {side} x {side} pixels", f"side = {side}"))
