"""Checks that a labelled example has what a model is to learn from it."""

from tfbuild.model.examples import Example
from tfbuild.model.problems import Problem, Reason
from tfbuild.records.layouts import Layout

MISSING_MASK = "is missing. Add it, or exclude the image"


class RequiredAnswers:
    def __init__(self, layout: Layout) -> None:
        self._label = any(each.derived == "@label_id" and each.default is None for each in layout.features)
        self._labels, self._mask = layout.has_labels, layout.has_mask
        self._fields = [each.field for each in layout.features if each.is_answer]

    def problem_of(self, example: Example) -> Problem | None:
        if self._label and example.label is None:
            return _lacks("class. Give it one")
        if self._labels and example.labels is None:
            return _lacks("classes. Give it some")
        if self._mask and example.mask is None:
            return _lacks("mask. Give it one")
        for field in self._fields:
            if (example.fields or {}).get(field) in (None, "", [], ()):
                return _lacks(f"{field}. Give it one")
        return None


def _lacks(what: str) -> Problem:
    return Problem(f"has no {what}", Reason.NO_CLASS, "set labelled = false on its source")
