"""Applies split lists to class folders."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from tfbuild.model.examples import Example, Rejected
from tfbuild.model.problems import Problem, Reason
from tfbuild.sources.base import Source, glob_matcher
from tfbuild.sources.common.image_sets import list_paths, list_pattern
from tfbuild.sources.common.split_lists import Entry, ImageLookup, list_path, parse_list
from tfbuild.sources.common.stored_matches import has_hash, replaced_image
from tfbuild.sources.context import SourceContext
from tfbuild.text import counted, nfc, shown, some

_MATCH = "listed image"  # the topic of a decision


class ListedImages:
    """Divides the images of some class folders among the sources that have their path."""

    def __init__(
        self, source: Source, images: dict[str, Example], context: SourceContext, *, sharing: list[dict[str, Any]]
    ) -> None:
        """`images` are by key. `sharing` has the settings of every source with this path, this one included."""
        self._source, self._images, self._context = source, images, context
        self._root = context.files.glob_base(source.path)
        self._lookup = ImageLookup(images)
        self._sources = sharing

    def _entries(self, path: Path) -> list[Entry]:
        return parse_list(self._context.files.read_text(path), self._lookup.find)

    def named_in(self, pattern: str) -> Iterator[Example | Rejected]:
        """Yields the examples of the lists that `pattern` names, in their order."""
        for path in list_paths(self._context, pattern):
            file, labelled = self._context.where(path), []
            for entry in self._entries(path):
                where, fits = f"{file}, line {entry.line}", self._lookup.find(entry.name)
                if len(fits) == 1:
                    example = replace(self._images[fits[0]], where=where)
                    yield self._remembered(entry.name, example)
                    if entry.label and example.label is not None:
                        labelled.append((entry, example.label))
                    continue
                text = "no image has this name. Restore the image, or take the line out of the list"
                problem = Problem(text, Reason.MISSING_FILE)
                if fits:
                    text = f"its name fits several images ({some(fits)}). Write the path in full"
                    problem = Problem(text, Reason.AMBIGUOUS_NAME)
                yield Rejected(Example(list_path(entry.name) or f"line {entry.line}", where=where), problem)
            self._check_labels(path, labelled)
        if all("list" in each for each in self._sources) and self._sources[0]["list"] == pattern:
            self._warn_of_unlisted()

    def _remembered(self, name: str, example: Example) -> Example | Rejected:
        """A bare name keeps the class folder that it first matched, unless the image itself has moved."""
        if "/" in (name := nfc(list_path(name))) or "/" not in example.key:
            return example
        indexed, files = self._context.indexed, self._context.files
        earlier = indexed.recorded(_MATCH).get(name, nfc(example.key))
        if earlier == nfc(example.key) or has_hash(files, self._root / example.path, indexed.hash_of(earlier)):
            indexed.record(_MATCH, name, nfc(example.key))
            return example
        indexed.record(_MATCH, name, earlier)
        return Rejected(Example(earlier, where=example.where), replaced_image(earlier, example.key).problem)

    def remaining(self) -> Iterator[Example]:
        """Returns the examples that no list names."""
        files = self._context.files
        listed: set[str] = set()
        for pattern in (each["list"] for each in self._sources if "list" in each):
            for path in files.find(list_pattern(files, pattern)):
                listed.update(key for entry in self._entries(path) for key in self._lookup.find(entry.name))
        return (example for key, example in self._images.items() if key not in listed)

    def _warn_of_unlisted(self) -> None:
        included = glob_matcher(self._source.include) or (lambda key: True)
        excluded = glob_matcher(self._source.exclude) or (lambda key: False)
        if left := [each.key for each in self.remaining() if included(nfc(each.key)) and not excluded(nfc(each.key))]:
            self._context.warn(
                f"left out {counted(len(left), 'image')} of {shown(self._context.files.locate(self._source.path))} "
                f"that no list names ({some(left)}). To use them, add a source with the same path and no list"
            )

    def _check_labels(self, path: Path, labelled: list[tuple[Entry, str]]) -> None:
        """Warns of labels in a list that disagree with the folders, which give the classes."""
        labels: dict[str, Counter[str]] = defaultdict(Counter)
        for entry, folder in labelled:
            labels[folder][entry.label] += 1
        usual = {folder: counts.most_common(1)[0][0] for folder, counts in labels.items()}
        folders = {example.label for example in self._images.values()}
        if odd := [
            f"{entry.name} is {entry.label}"
            for entry, folder in labelled
            if entry.label != usual[folder]
            or (entry.label in folders and entry.label != folder and not entry.label.isdigit())
        ]:
            self._context.warn(
                f"{shown(path)} gives {counted(len(odd), 'image')} a label that does not go with the folder "
                f'({some(odd)}). The folder decides; to use the labels, read the list with format = "table"'
            )
