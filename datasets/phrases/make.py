"""Writes the table of phrases: `python datasets/phrases/make.py`."""

import csv
from itertools import product
from pathlib import Path

FORMS = {"question": "Is the {} {}?", "request": "Please, put the {} {}.", "statement": "The {} is {}."}
THINGS = ("lamp", "kettle", "blue ladder", "map of the café", "spare key")
PLACES = ("upstairs", "in the shed", "by the door", "under the table")

if __name__ == "__main__":
    with open(Path(__file__).with_name("phrases.csv"), "w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["text", "label"])
        writer.writerows([FORMS[name].format(*words), name] for name, *words in product(FORMS, THINGS, PLACES))
