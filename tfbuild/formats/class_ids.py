"""Decides what the numbers of classes in an annotation file mean. Each decision is stored in the index."""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from tfbuild.formats.context import SourceContext
from tfbuild.labels.vocabulary import Vocabulary
from tfbuild.model.index import Label
from tfbuild.text import shown, some

# The topics of the decisions.
SHIFTED = "ids are shifted"
_ARE_IDS = "labels are ids"
_FIRST_IS_CLASS = "first entry is a class"

Id = TypeVar("Id")
_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,17}")


def as_id(label: Any) -> int | None:
    """Returns the id that a label is, or None. 3, 3.0 and "3" are one id; "007", 0.5 and "cat" are not ids."""
    if isinstance(label, str):
        return int(label) if _WHOLE_NUMBER.fullmatch(label) else None
    return int(label) if isinstance(label, int | float) and abs(label) < 2**63 and label % 1 == 0 else None


def negative_classes(vocabulary: Vocabulary) -> list[str]:
    """Returns the labels such as -1 that are known classes. Any other stands for no class."""
    names = {*vocabulary.rename, *vocabulary.drop, *vocabulary.aliases, *(vocabulary.ids or ())}
    return sorted(name for name in names if name.startswith(("-", "\u2212")) and vocabulary.mentions(name))


def are_ids(numbers: Mapping[str, int], guess: bool, context: SourceContext) -> bool:
    """Whether the labels that look like numbers are ids. `numbers` gives each as it is written, with its value.

    This is decided once, so a word that turns up among them, or the last word that leaves, renumbers no class.
    """

    def label(name: str) -> Label | None:
        return context.indexed.labels.get(context.vocabulary.renamed(name))

    def fits(as_ids: bool) -> bool:
        if (stored := context.indexed.stored_answer(_ARE_IDS, "")) is not None:
            # Names become ids only if the whole column was replaced.
            return as_ids == (stored or (guess and not any(map(label, numbers))))
        were_names = any((each := label(text)) and each.given is None for text in numbers)
        if not as_ids:
            return were_names
        if guess:
            return not were_names
        if context.vocabulary.ids is not None:
            return any(context.vocabulary.lacks(text) for text in numbers)
        known = ((text, label(str(id))) for text, id in numbers.items())
        return any(each and (each.given is not None or not label(text)) for text, each in known)

    return bool(numbers) and context.indexed.decide(_ARE_IDS, "", guess, fits)


def tidy_names(names: Mapping[Id, str], path: Path, context: SourceContext) -> dict[Id, str]:
    """Returns a file's class names without spaces around them, unless the spaces are all that tells two apart."""
    spellings = Counter(name.strip() for name in set(names.values()))
    tidy = {id: name if spellings[name.strip()] > 1 else name.strip() for id, name in names.items()}
    tidy = {id: name if name.strip() else str(id) for id, name in tidy.items()}
    if repeated := sorted(name for name, count in Counter(tidy.values()).items() if count > 1):
        context.warn(f"{shown(path)} has several ids for one name ({some(repeated)}); they are one class")
    return tidy


def id_shift(
    names: Mapping[int, str],
    path: Path,
    context: SourceContext,
    *,
    guess: int | None = None,
    subject: str | None = None,
) -> int:
    """Returns what to add to the ids that a file gives to its classes of boxes: 1 where they count from 0, else 0.

    `names` gives each class by its id in the file. The shift is decided once, and stays when class 0 comes or goes.
    It is decided for each file, unless several share a `subject`.
    """
    settings, vocabulary = context.config.labels, context.vocabulary
    if settings.first_id == 0:
        return 0

    def fits(shifted: bool) -> bool:
        asked = (
            (id, context.indexed.asked_ids(vocabulary.renamed(name), vocabulary.first_id)) for id, name in names.items()
        )
        return any(id + shifted in ids for id, ids in asked)

    subject = context.where(path) if subject is None else subject
    shifted = context.indexed.decide(SHIFTED, subject, bool(0 in names if guess is None else guess), fits)
    if shifted and 0 in names and guess is None and not settings.renumber and settings.file is None:
        context.warn(
            f"{shown(path)} has a class with id 0, which detectors keep for the background: ids are shifted by 1"
        )
    return int(shifted)


def is_placeholder(name: str, has_boxes: Callable[[], bool], context: SourceContext) -> bool:
    """Whether a first class that looks like a placeholder, such as `background` or Roboflow's root category, is one.

    The answer is stored, since all other ids depend on it.
    A placeholder is not declared. If it gains a box later, it becomes a class like any new one, with the next free id.
    """
    indexed, name = context.indexed, name.strip()
    earlier = indexed.decisions.get((_FIRST_IS_CLASS, name))  # from another file of this source
    answer = (
        earlier.value
        if earlier
        else indexed.recorded(_FIRST_IS_CLASS).get(name) or indexed.recorded_by_any(_FIRST_IS_CLASS, name)
    )
    if answer is None:
        is_old = indexed.predates_decisions or indexed.was_class_before_decisions(name)
        answer = "yes" if is_old or has_boxes() else "no"
    indexed.record(_FIRST_IS_CLASS, name, answer)
    return answer == "no"
