"""Notices split lists that no source reads, so that the images which they hold out do not go into train.

There are three searches, since formats keep their lists in different places. `unused_lists` tries fixed names, such as
`ImageSets/Main/val.txt`. `lists_near` takes any name like a list's, and then the content has to show what the file is.
`lists_beside_tables` also takes tables of partitions, which give each image its split.
"""

import contextlib
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import filterfalse
from pathlib import Path

from tfbuild.errors import ConfigError
from tfbuild.formats.base import Part, Source
from tfbuild.formats.context import SourceContext
from tfbuild.formats.discovery import read_head
from tfbuild.formats.split_lists import ImageLookup, agrees, is_opaque_list, parse_list, split_named, split_of_list
from tfbuild.fs.file_system import FileSystem
from tfbuild.model.names import IMAGE_EXTENSIONS, SPLIT_FOLDERS, extension
from tfbuild.text import counted, nfc, shown, some

_NAMES = sorted((*SPLIT_FOLDERS, "trainval"))
_LIST_FOLDER = re.compile(r"(?i)meta|split|list|label|annot|sets|partition")
_MOST_LISTS = 60  # a folder with more has a text file for each image, such as test_1.txt
# The search beside class folders runs on every build, so it looks at samples.
_MAX_LISTS = 12
_HEAD_BYTES = 4096
_MAX_FOLDERS = 4


def goes_into_train(context: SourceContext, source: Source) -> bool:
    """Whether a source's held-out examples could go into train without the user having asked for that."""
    return source.split is None and not (source.resplit or context.is_divided)


def refuse_held_out(
    context: SourceContext, source: Source, lists: list[Path], names_an_example: Callable[[Path], bool]
) -> None:
    """Raises ConfigError if an unused list holds out an example that would go into train for want of a split."""
    for path in lists if goes_into_train(context, source) else ():
        if (split := split_of_list(path.name)) not in (None, "", "train", "trainval") and names_an_example(path):
            raise ConfigError(
                f'{shown(path)} holds out examples that the source "{source.title}" would put into train. Give each '
                f'list a source of its own, as with list = "{context.where(path)}" and split = "{split}". '
                "To ignore the lists, set resplit = true."
            )


def warn_of_unused(context: SourceContext, source: Source, lists: list[Path]) -> None:
    """Warns of unused lists. Of several sources with one path, only the first does."""
    first = next((each for each in context.config.source if each.get("path") == source.path), {})
    if lists and (first.get("name"), first.get("split")) == (source.name, source.split):
        example = next((path for path in lists if not path.stem.lower().startswith("train")), lists[0])
        context.warn(
            f"no source uses {counted(len(lists), 'split list')} ({some([shown(path) for path in lists])}). "
            f'Give each a source of its own, with list = "{context.where(example)}" '
            f'and split = "{example.stem.lower()}"'
        )


def named_paths(context: SourceContext) -> list[str]:
    """Returns the absolute `path` and `list` of every source of the dataset. They may be globs."""
    written = (each.get(key) for each in context.config.source for key in ("path", "list"))
    return [str(context.files.locate(each)) for each in written if each and isinstance(each, str)]


def _is_among(patterns: list[str]) -> Callable[[Path], bool]:
    """Returns a test of whether one of these paths or globs names a file. As for `list`, letter case may differ."""
    folded = [pattern.casefold() for pattern in patterns]
    return lambda path: any((text := str(path).casefold()) == each or fnmatchcase(text, each) for each in folded)


# Lists with fixed names


def unused_lists(context: SourceContext, folders: Iterable[Path]) -> list[Path]:
    """Returns the split lists in these folders or their `ImageSets` that are not empty, and that no source names."""
    is_named = _is_among([each for each in named_paths(context) if each.casefold().endswith(".txt")])
    unused = []
    for folder in dict.fromkeys(folders):
        lists = [*_lists_in(context, folder), *_image_sets(context, folder)]
        if used := {path.parent for path in lists if is_named(path)}:
            # trainval repeats the others, and ImageSets has a folder for each task.
            lists = [path for path in lists if path.parent in used and path.stem.lower() != "trainval"]
        unused += [path for path in lists if not is_named(path) and _has_lines(context, path)]
    return unused


def _spellings(name: str) -> Iterable[str]:
    """Returns the spellings to try. The folder above a source is not listed: it may be large, private or busy."""
    return dict.fromkeys((name, name.lower(), name.capitalize(), name.upper()))


def _lists_in(context: SourceContext, folder: Path) -> Iterator[Path]:
    for name in _NAMES:
        if path := next(filter(context.files.is_file, (folder / f"{each}.txt" for each in _spellings(name))), None):
            yield path


def _image_sets(context: SourceContext, folder: Path) -> list[Path]:
    """Returns the lists below `ImageSets`, but those such as `cat_val.txt` only if there are no others."""
    top = next(filter(context.files.is_folder, (folder / name for name in _spellings("ImageSets"))), None)
    below = context.files.walk(top) if top else ()
    lists = [top / prefix / name for prefix, names in below for name in names if top and extension(name) == "txt"]
    lists.sort(key=lambda path: path.parent.name.lower() != "main")
    return [path for path in lists if path.stem.lower() in _NAMES] or lists


def _has_lines(context: SourceContext, path: Path) -> bool:
    return context.files.is_file(path) and bool(context.files.read_bytes(path).strip())


# Lists of any name


def lists_near(system: FileSystem, root: Path) -> list[Path]:
    """Returns the files named like split lists in `root`, beside it, or in a folder such as `meta` in either place."""
    found = []
    waiting = [(folder, True) for folder in dict.fromkeys((root, root.parent))]
    while waiting:
        folder, is_top = waiting.pop()
        with contextlib.suppress(OSError):  # what lies beside a source need not be readable
            for name in system.names(str(folder)):
                if name[0] == "." or extension(name) in IMAGE_EXTENSIONS:
                    continue
                if split_of_list(name) is not None and system.is_file(folder / name):
                    found.append(folder / name)
                elif is_top and _LIST_FOLDER.search(name) and folder / name != root:
                    waiting.append((folder / name, False))
    return sorted(found)


def check_beside_class_folders(source: Source, parts: Sequence[Part], context: SourceContext) -> None:
    """Stops at split lists that would put some images into another split, unless the source states its split."""
    system, excluded = context.files.system, source.excluded()
    near = [path for path in lists_near(system, context.files.glob_base(source.path)) if not excluded(path.name)]
    if not near or source.resplit:
        return
    used = named_paths(context)
    # Food-101 has each list twice, as text and as JSON.
    stems = {os.path.splitext(each)[0] for each in used}
    near = [path for path in filterfalse(_is_among(used), near) if str(path.with_suffix("")) not in stems]
    unused = [shown(path) for path in near[:_MAX_LISTS] if _would_move_images(path, source, parts, context)]
    if not unused:
        return
    text = (
        f'the source "{source.title}" does not read {some(unused)}, which may list the files of a split. For each '
        """list, with a file's path on each line, add a source with the same path, list = "..." and split = "...". """
        "To pass over such a file, add its name to the source's exclude, or set resplit = true"
    )
    if not source.split:
        raise ConfigError(f"{text}.")
    context.warn(text)


def _would_move_images(path: Path, source: Source, parts: Sequence[Part], context: SourceContext) -> bool:
    split, system = split_of_list(path.name) or "", context.files.system
    splits = {source.split or part.split for part in parts}
    if not parts or any(agrees(split, each or "train") if split else each for each in splits):
        return False  # it may well say what the folders say
    if is_opaque_list(path.name):
        return True
    text = read_head(path, system, source.encoding, _HEAD_BYTES)
    folded = nfc(text).casefold()
    others = sorted(parts, key=lambda part: nfc(part.label or "").casefold() not in folded)
    # With the source's own folder in front, test/cat/1.jpg is not taken for train/cat/1.jpg.
    top = f"{others[0].root.parent.name}/" if source.split and others[0].root.parent.name == source.split else ""
    lookup = ImageLookup(top + image for image in _images_of(others[:_MAX_FOLDERS], context))
    return any(lookup.find(entry.name) for entry in parse_list(text, lookup.find))


def _images_of(parts: Sequence[Part], context: SourceContext) -> Iterator[str]:
    for part in parts:
        with contextlib.suppress(OSError):
            for prefix, names in context.files.unrecorded().walk_images(part.root):
                yield from (part.name + prefix + name for name in names)


# Lists and tables of partitions beside a source's tables


def lists_beside_tables(tables: list[Path], context: SourceContext) -> list[Path]:
    """Returns the unread files that are named like tables of partitions, or like lists of held-out images."""
    folders = dict.fromkeys(table.parent for table in tables)
    folders |= {folder.with_name("Eval"): None for folder in folders if folder.name == "Anno"}  # as CelebA has them
    # The names in train.csv may also be those of other images, which test.txt lists.
    with_plain = any(split_named(table.name) != "train" for table in tables)
    found = []
    for folder in filter(context.files.is_folder, folders):
        with contextlib.suppress(PermissionError):
            names = (name for name in context.files.listing(folder).files if name.endswith((".txt", ".csv", ".tsv")))
            splits = {name: split for name in names if (split := split_of_list(name)) is not None}
            for name, split in splits.items() if len(splits) <= _MOST_LISTS else ():
                if not split or (with_plain and name.endswith(".txt") and not split.startswith("train")):
                    found.append(folder / name)
    return list(filterfalse(_is_among(named_paths(context)), found))
