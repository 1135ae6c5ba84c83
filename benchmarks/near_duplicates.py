"""The rows about near-duplicates: how many are found, and what finding them costs."""

import json
import subprocess
from pathlib import Path

from bench import YARDSTICKS, Bench
from corpus import FOLDERS
from edits import EDITS, edited
from measure import Job, compare, environment, goal, table_row
from PIL import Image

_SPLITS = FOLDERS + "[splits]\ntrain = 0.8\ntest = 0.2\n"
_EDITED = 500  # photos
_QUALITY = "| copy | tfbuild | imagededup's pHash |\n|---|--:|--:|"
_SEARCH = (
    "| signatures | CPU seconds | at most | peak MB | at most | seconds for one more | copies found | false pairs |\n"
    "|---|--:|--:|--:|--:|--:|--:|--:|"
)


def first_build(bench: Bench) -> None:
    repo, count = bench.photos()
    job = bench.first_build(f"first build, {count:,} photos, in two splits", repo, _SPLITS, count)
    without = bench.first_build("the same with `similar = false`", repo, f"{_SPLITS}similar = false\n", count)
    compare(job, [(without, 1.25)], bench.rounds)


def search(bench: Bench) -> None:
    count = max(1, round(100 * bench.scale)) * 10_000
    for kind in ("unrelated", "alike"):
        command = [bench.bin / "python", YARDSTICKS / "search_signatures.py", str(count), kind]
        seconds, one_more, megabytes, found, false = map(float, Job(kind, command, bench.work).run().output.split())
        costs = f"{seconds:.0f}", goal(seconds, 300), f"{megabytes:.0f}", goal(megabytes, 1000), f"{one_more:.1f}"
        table_row(_SEARCH, f"{count:,}, {kind}", *costs, f"{found:.1%}", f"{false:,.0f}")


def quality(bench: Bench) -> None:
    """The photos must be unrelated, so that every pair among them is false. Those pairs are listed."""
    photos = sorted(path for path in bench.originals.iterdir() if path.suffix.lower() in (".jpg", ".jpeg"))
    chosen = photos[:: max(1, len(photos) // _EDITED)][:_EDITED]
    _write_copies(bench, photos, chosen)
    rival = environment(
        bench.work / "imagededup", "numpy>=2", "matplotlib", "Pillow", "PyWavelets", "scikit-learn", "tqdm"
    )
    subprocess.run([rival / "pip", "install", "--quiet", "--no-deps", "imagededup"], check=True)
    results = [
        json.loads(subprocess.check_output([bin / "python", YARDSTICKS / f"pairs_by_{name}.py", bench.scratch]))
        for name, bin in (("tfbuild", bench.bin), ("imagededup", rival))
    ]
    for edit in EDITS:
        true_pairs = {(f"originals/{path.name}", f"{edit}/{path.name}") for path in chosen}
        shares = (len(true_pairs.intersection(map(tuple, pairs[edit]))) / len(chosen) for pairs in results)
        table_row(_QUALITY, edit, *(f"{share:.1%}" for share in shares))
    table_row(_QUALITY, f"false pairs among {len(photos):,} photos", *(str(len(each["originals"])) for each in results))
    for name, pairs in zip(("tfbuild", "pHash"), results, strict=True):
        for first, second in pairs["originals"]:
            print(f"{name} links {first} and {second}")


def _write_copies(bench: Bench, photos: list[Path], chosen: list[Path]) -> None:
    bench.empty_scratch()
    for name in ("originals", *EDITS):
        (bench.scratch / name).mkdir()
    for path in photos:
        (bench.scratch / "originals" / path.name).symlink_to(path)
    for path in chosen:
        photo = Image.open(path).convert("RGB")
        for edit in EDITS:
            (bench.scratch / edit / path.name).write_bytes(edited(photo, edit))
