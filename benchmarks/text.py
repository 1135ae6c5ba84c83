"""The rows for a table of text: the time of a first build, and the memory that each further row adds."""

import csv
import random
from pathlib import Path

from bench import Bench
from corpus import source
from measure import Job, compare
from scale import slope

_FEATURES = '[features]\ntext = { from = "text", type = "text" }\n'


def table(work: Path, count: int) -> Path:
    """Writes sentences of 5 to 25 made-up words in 77 classes. One in a hundred repeats the one before it."""
    if not (path := work / f"text-{count}.csv").exists():
        dice, sentence = random.Random(0), ""
        words = [
            "".join(dice.choices("etaoinshrdlué", k=dice.randint(2, 8))) + "," * (n % 20 == 0) for n in range(5000)
        ]
        with open(unfinished := path.with_suffix(".part"), "w", newline="", encoding="utf-8") as file:
            (writer := csv.writer(file)).writerow(["text", "label"])
            for number in range(count):
                sentence = sentence if number % 100 == 99 else " ".join(dice.choices(words, k=dice.randint(5, 25)))
                writer.writerow([sentence, f"class_{len(sentence) % 77}"])
        unfinished.rename(path)
    return path


def _first_build(bench: Bench, count: int) -> Job:
    settings = 'layout = "plain"\n' + source("table", table(bench.work, count)) + _FEATURES
    build = bench.first_build(f"first build, {count:,} rows of text", bench.repo("first"), settings, count)
    return build._replace(says=f"+{count:,} records; wrote")


def first_build(bench: Bench) -> None:
    count = bench.scaled(1_000_000)
    script = bench.script("`csv` and `TFRecordWriter`", "text_script.py", table(bench.work, count))
    compare(_first_build(bench, count), [(script, 1.5)], bench.rounds)


def memory(bench: Bench) -> None:
    slope(bench.scaled(500_000), lambda count: _first_build(bench, count))
