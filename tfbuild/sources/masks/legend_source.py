"""The settings that say what the values in a source's masks mean."""

from collections.abc import Iterable

from tfbuild.errors import ConfigError, TfbuildError
from tfbuild.model.masks import IGNORED, Legend
from tfbuild.sources.base import Source, refuse_url
from tfbuild.sources.context import SourceContext
from tfbuild.sources.masks.legend import MaskClass, Written, classes_in_file, classes_of_table
from tfbuild.text import shown

_BINARY = (MaskClass(0, "background", 0), MaskClass(1, "foreground", 1))


class LegendSource(Source, frozen=True):
    """The base class of the formats that give an example a mask."""

    classes: str | dict[str, Written] | None = None
    binary: bool | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.classes, dict):
            classes_of_table(self.classes)
        else:
            refuse_url("classes", self.classes or "")

    def declare_legend(self, context: SourceContext) -> Legend:
        """Declares the classes. The result belongs in the key of every block."""
        classes: Iterable[MaskClass] = _BINARY if self.binary else ()
        if isinstance(self.classes, str):
            if not context.files.is_file(path := context.files.locate(self.classes)):
                raise TfbuildError(f"{shown(path)} does not exist. Correct the source's classes.")
            classes = classes_in_file(path, context.files)
        elif self.classes:
            classes = classes_of_table(self.classes)
        if self.binary:
            classes = [each._replace(value=1, id=1) if each.value == IGNORED else each for each in classes]
            if sorted(each.value for each in classes) != [0, 1]:
                raise ConfigError(f'the source "{self.title}" is binary, so give it two classes, with 0 and 255.')
        if context.vocabulary.ids is not None and self.classes is None:
            classes = ()  # the label file names the values
        for each in (each for each in classes if each.value != IGNORED):
            context.declare(each.name, each.id)
        if not classes:
            # The id of a class that joins several values must not depend on which of them a build happens to meet.
            named = {*context.vocabulary.rename, *context.vocabulary.rename.values(), *context.vocabulary.drop}
            for value in sorted(int(name) for name in named if name.isascii() and name.isdigit() and len(name) < 6):
                if value < 2**16 and value != IGNORED:
                    context.declare(str(value), value)
        context.declared.legends[self.title] = legend = Legend({each.value: each.name for each in classes}, self.binary)
        return legend
