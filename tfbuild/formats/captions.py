"""A folder of images, each with its captions in a `.txt` or `.caption` file of the same name."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import ClassVar

from tfbuild.formats.base import Part, Source, annotated
from tfbuild.formats.blocks import Block, Read, Reading
from tfbuild.formats.context import SourceContext, where_below
from tfbuild.formats.discovery import FileTree, Proposal, ProposedSource
from tfbuild.formats.split_lists import split_named
from tfbuild.model.examples import Example, Input
from tfbuild.model.problems import BadExample, Reason
from tfbuild.parsing.runs import runs, text_bytes
from tfbuild.parsing.samples import spread
from tfbuild.parsing.text_files import text_of
from tfbuild.text import escaped, nfc

_ENDINGS = (".txt", ".caption")  # of an image that has both, the first is read
_NUMBER = r"-?[\d.]+(?:[eE][-+]?\d+)?"
_COORDINATES = re.compile(
    rf"(?:[^\W\d][\w-]*\s+){{0,2}}{_NUMBER}(?:[\s,]+{_NUMBER}){{3,}}+(?:[\s,]+\S+){{0,2}}"  # a shape and its class
    rf"|(?:{_NUMBER}[\s,]+){{8}}.*"  # four corners and the text within them, as ICDAR has
)

_SAMPLE_SIZE = 200

_Pair = tuple[str, str | None, bool]  # an image, its text file, and whether another image has that file too


class Captions(Source, frozen=True):
    separator: str = "\n"  # between the captions in one file; "" says that a file is one caption

    layout: ClassVar[str] = "caption"

    def parts(self, context: SourceContext) -> Iterable[Part]:
        advice = 'For one file with the captions of many images, set format = "table".'
        return [Part("", context.folder_of_images(self.path, advice))]

    def read(self, part: Part, context: SourceContext) -> Reading:
        self.require_layout(context, "captions", self.layout, fits=context.layout.has_captions)
        unused: list[str] = []
        is_wanted = self.wanted()
        for prefix, names in context.files.walk(part.root):
            images = context.files.images_among(part.root / prefix, names)
            texts = _text_files_of(images, names) if self.labelled else {}
            users = Counter(name for image, name in texts.items() if is_wanted(prefix + image))
            used = {*texts.values()}
            unused += [prefix + name for name in names if used and name.endswith(_ENDINGS) and name not in used]
            pairs = ((prefix + name, texts.get(name), users[texts.get(name, "")] > 1) for name in images)
            settings = self, part.root / prefix, context.folder
            yield [Block(run, settings, _parse) for run in runs(pairs, lambda pair: text_bytes(pair[0]))]
        context.warn_left_out(unused, "text file", "that no image uses")


SOURCE = Captions


def _parse(pairs: list[_Pair], settings: tuple[Captions, Path, Path], read: Read) -> Iterator[Input]:
    """The settings have the folder of the files, and the dataset's."""
    source, folder, dataset = settings
    start, where = os.path.join(folder, ""), where_below(folder, dataset)

    def annotate(name: str | None, is_shared: bool, example: Example) -> None:
        if name is None:
            raise BadExample("has no .txt file of the same name. Write its caption into one", Reason.NO_CLASS)
        example.where = where + escaped(name)
        if is_shared:
            own = f"{example.key.rpartition('/')[2]}.txt"
            text = f"shares {name} with another image of that name. Give each its own file, such as {own}"
            raise BadExample(text, Reason.AMBIGUOUS_NAME, "add one of the images to the source's exclude")
        example.fields = {
            "caption": _captions(text_of(read(start + name), start + name, source.encoding), source.separator)
        }

    for image, name, is_shared in pairs:
        example = Example(image, image)
        yield annotated(example, partial(annotate, name, is_shared)) if source.labelled else example


def _captions(text: str, separator: str) -> list[str]:
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if holds_coordinates(text):
        raise BadExample("its text file holds coordinates. Write a caption there", setting='set format = "yolo"')
    return [caption for part in (text.split(separator) if separator else [text]) if (caption := part.strip())]


# The text file of each image, and whether it holds captions or coordinates


def _text_files_of(images: Collection[str], names: Collection[str]) -> dict[str, str]:
    """Returns the text file among `names` of each image that has one: a.txt, a.jpg.txt or a.caption for a.jpg."""
    found: dict[str, str] = {}
    stems = {image: nfc(image.rpartition(".")[0] or image) for image in images}
    taken = {*stems.values()}
    for ending in _ENDINGS:
        exact = {nfc(name[: -len(ending)]): name for name in names if name[-len(ending) :].lower() == ending}
        loose = {stem.casefold(): name for stem, name in exact.items() if stem not in taken}
        for image, stem in stems.items() if exact else ():
            if name := exact.get(nfc(image)) or exact.get(stem) or loose.get(stem.casefold()):
                found.setdefault(image, name)
    return found


def holds_coordinates(text: str) -> bool:
    lines = [line for each in text.splitlines() if (line := each.partition("#")[0].strip())]
    return bool(lines) and 2 * sum(bool(_COORDINATES.fullmatch(line)) for line in lines) >= len(lines)


def is_caption(text: str) -> bool:
    return bool(re.search(r"[^\W\d_]", text)) and text.lstrip()[:1] not in "{<" and not holds_coordinates(text)


# Detection


def detect(tree: FileTree) -> Proposal:
    paired = {folder: _text_files_of(names, tree.other_files.get(folder, ())) for folder, names in tree.images.items()}
    folders = [folder for folder, texts in paired.items() if texts]
    files = [folder / name for folder in folders for name in paired[folder].values()]
    texts = [text for path in spread(files, _SAMPLE_SIZE) if (text := tree.head(path).strip())]
    images = sum(len(names) for folder, names in tree.images.items() if paired[folder] or _needs_captions(tree, folder))
    if 2 * len(files) < images or sum(map(is_caption, texts)) <= 2 * len(texts) / 3:
        return Proposal("captions", [])
    # img2dataset writes each caption as it is, with any line breaks, into folders such as 00001.
    separator = "" if all(re.fullmatch(r"\d{5}", folder.name) for folder in folders) else None
    sources = [
        ProposedSource(
            root, tree.split_of(root), {"separator": separator, "exclude": _uncaptioned(tree, root, folders)}
        )
        for root in _roots(tree, folders)
    ]
    are_names = not any(" " in text for text in texts) and len({*texts}) < len(texts)
    return Proposal("captions", sources, doubtful=are_names, claims={*files}.__contains__)


def _needs_captions(tree: FileTree, folder: Path) -> bool:
    """A test set may have none, and so may kohya's regularisation images, which outnumber the others."""
    return not (tree.split_of(folder) or re.fullmatch(r"(?i)reg(?:ulari[sz]ation)?(?:[-_ ].*)?", folder.parent.name))


def _uncaptioned(tree: FileTree, root: Path, captioned: list[Path]) -> list[str] | None:
    """Returns a pattern for each folder that has images and no captions, such as kohya's regularisation images."""
    in_use = {each for folder in captioned for each in (folder, *folder.parents)}
    unused = (folder for folder in tree.images if folder.is_relative_to(root) and folder not in in_use)
    tops = {next(each for each in (folder, *folder.parents) if each.parent in in_use) for folder in unused}
    return [f"{top.relative_to(root).as_posix()}/*" for top in sorted(tops)] or None


def _roots(tree: FileTree, folders: list[Path]) -> list[Path]:
    """Returns the folder of each split, or else the one that was given, so that a new folder in it changes no key."""
    roots = {}
    for folder in folders:
        parts = folder.relative_to(tree.root).parts
        depth = next((at for at, part in enumerate(parts, 1) if split_named(part)), 0)
        roots[tree.root.joinpath(*parts[:depth])] = True
    return [tree.root] if tree.root in roots else list(roots)
