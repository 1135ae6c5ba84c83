"""Entries that lead a list of classes and are none: `background`, and the root category of a Roboflow export."""

from collections.abc import Callable

from tfbuild.sources.context import SourceContext

_TOPIC = "first entry is a class"


def is_placeholder(name: str, has_boxes: Callable[[], bool], context: SourceContext) -> bool:
    """Whether an entry that looks like a placeholder is one. The answer is kept, since all other ids depend on it.

    A placeholder is not declared. If it gains a box later, it becomes a class like any new one, with the next free id.
    """
    indexed, name = context.indexed, name.strip()
    earlier = indexed.decisions.get((_TOPIC, name))  # from another file of this source
    answer = earlier.value if earlier else indexed.recorded(_TOPIC).get(name) or indexed.recorded_by_any(_TOPIC, name)
    if answer is None:
        is_old = indexed.predates_decisions or indexed.was_class_before_decisions(name)
        answer = "yes" if is_old or has_boxes() else "no"
    indexed.record(_TOPIC, name, answer)
    return answer == "no"
