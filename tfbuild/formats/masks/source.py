"""A folder of images, each with a mask whose pixels are classes."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Generator, Iterable, Iterator, Sequence
from pathlib import Path
from typing import ClassVar

from tfbuild.errors import ConfigError, TfbuildError
from tfbuild.formats.base import Part, refuse_url
from tfbuild.formats.blocks import Block, Read
from tfbuild.formats.context import SourceContext, where_below
from tfbuild.formats.discovery import read_head
from tfbuild.formats.masks.legend import LegendSource, examined
from tfbuild.formats.split_lists import (
    Find,
    ImageLookup,
    list_paths,
    list_pattern,
    listed_in,
    parse_list,
    read_list,
    split_named,
    split_of_list,
    unmatched,
)
from tfbuild.formats.table.lists import read_partitions
from tfbuild.formats.unused_lists import (
    goes_into_train,
    lists_near,
    named_paths,
    refuse_held_out,
    unused_lists,
    warn_of_unused,
)
from tfbuild.fs.file_system import IN_BUCKET
from tfbuild.model.examples import Example, Input, Rejected
from tfbuild.model.masks import MaskFile, MaskInfo
from tfbuild.model.names import IMAGE_ENDING, split_named_by
from tfbuild.model.problems import Problem, Reason
from tfbuild.parsing.runs import runs, text_bytes
from tfbuild.parsing.samples import mostly, spread
from tfbuild.text import nfc, printable, shown

_SAMPLE_SIZE = 100
_MOST_LIST_BYTES = 1 << 24

STEM = "{stem}"
ANY_EXTENSION = ".*"
_NUMBERED = re.compile(r"(.+?)(?P<gap>[-_ ]?)\(?\d\d?\)?(\.\w+)", re.DOTALL)

_Pair = tuple[str, list[str], bool]  # an image, the files of its mask, and whether another image has that mask too


class Masks(LegendSource, frozen=True):
    masks: str | None = None
    image_names: str = STEM
    list: str | None = None

    layout: ClassVar[str] = "segmentation"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.masks is None and self.labelled:
            raise ValueError('add the key masks, as in masks = "masks/{stem}.png"')
        refuse_url("masks", self.masks or "")
        refuse_url("list", self.list or "")
        _check_pattern("masks", STEM if self.masks is None else self.masks)
        _check_pattern("image_names", self.image_names)

    def parts(self, context: SourceContext) -> Iterable[Part]:
        advice = "To choose among them, set include."
        root = context.folder_of_images(self.path, advice)
        has_lists = any("list" in each for each in context.sources_in("masks"))
        if goes_into_train(context, self) and not (has_lists or split_named(root.name)):
            self._refuse_lists_near(root, context)
        return [Part("", root)]

    def _refuse_lists_near(self, root: Path, context: SourceContext) -> None:
        """Stops at a list such as splits/val_ids.txt. This is not in `read`, as a cached part would miss a new one."""
        files, used = context.files, named_paths(context)
        paths = [path for path in lists_near(files.system, root) if str(path) not in used]
        paths = [path for path in paths if split_of_list(path.name) not in ("train", "trainval")]
        if not paths:
            return
        naming = MaskNaming(files.locate(self.masks or STEM), self.image_names)
        images = [*_masks_of_images(root, naming, context, has_masks=self.masks is not None)[0]]
        if _are_in_split_folders(images):
            return
        find = self._finder(images)
        for path in paths:
            text = read_head(path, files.system, self.encoding, _MOST_LIST_BYTES)
            if (partitions := read_partitions(path, text, find)) and any(map(find, partitions.held_out())):
                raise ConfigError(
                    f'{shown(path)} holds out images that the source "{self.title}" would put into train. Write a '
                    "list of names for each split, and give each a source with that list and split. To ignore the "
                    "table, set resplit = true."
                )
            if mostly(find, [entry.name for entry in parse_list(text, find) if not entry.is_measurement]):
                refuse_held_out(context, self, [path], lambda _: True)

    def read(self, part: Part, context: SourceContext) -> Iterator[Input | Block]:
        self.require_layout(context, "masks", self.layout, fits=context.layout.has_mask)
        pairs = _Pairs(self, context)
        pairs.find(part.root)
        legend = self.declare_legend(context, pairs.sample()) if self.labelled else None
        images: Sequence[str] = pairs.images
        if self.list is not None:
            images = yield from self._named_in(list_paths(context, self.list), images, context)
        elif lists := [*self._lists_of_others(context)]:
            taken = listed_in(context.files, lists, self._finder(images))
            images = [image for image in images if image not in taken]
        self._check_for_unused_lists(part.root, pairs, images, context)
        if self.labelled:
            pairs.warn_of_unpaired_masks()
        settings = legend, pairs.has_splits, self.labelled, pairs.to_masks, pairs.where
        for run in runs(images, text_bytes):
            yield Block(pairs.with_masks(run), settings, _parse)

    def _finder(self, images: Sequence[str]) -> Find:
        names = names_in_lists(images, self.image_names)
        find = ImageLookup(names).find_anywhere
        return lambda name: [names[each] for each in find(name)]

    def _named_in(
        self, lists: Sequence[Path], images: Sequence[str], context: SourceContext
    ) -> Generator[Rejected, None, Sequence[str]]:
        """Yields a bad input for each line that fits no one image, and returns the images of the others."""
        chosen, find = set(), self._finder(images)
        for path in lists:
            for entry, fits in read_list(context.files, path, find):
                if len(fits) == 1:
                    chosen.add(fits[0])
                else:
                    example = Example(entry.name, where=f"{context.where(path)}, line {entry.line}")
                    yield Rejected(example, unmatched(fits, "image"))
        return [image for image in images if image in chosen]

    def _lists_of_others(self, context: SourceContext) -> Iterator[Path]:
        """Yields the lists of each source that has the same images and masks, or no masks."""
        for each in context.sources_in("masks"):
            is_same = context.files.locate(each["path"]) == context.files.locate(self.path)
            if is_same and "list" in each and each.get("masks") in (self.masks, None):
                yield from context.files.find(list_pattern(context.files, each["list"]))

    def _check_for_unused_lists(
        self, root: Path, pairs: "_Pairs", images: Sequence[str], context: SourceContext
    ) -> None:
        lists, files = unused_lists(context, (root, root.parent)), context.files
        if not pairs.has_splits:
            refuse_held_out(context, self, lists, lambda path: any(listed_in(files, [path], self._finder(images))))
        splits = {each.get("split") for each in context.config.source}
        # CamVid has a folder and a list for each split.
        if len(splits) == 1 or not splits.issuperset(path.stem.lower() for path in lists):
            warn_of_unused(context, self, lists)


SOURCE = Masks


def _parse(pairs: list[_Pair], settings: tuple[object, bool, bool, str, str], _: Read) -> Iterator[Input]:
    """The settings start with the legend, which only the checks need. They end with how paths and `where` start."""
    _legend, has_splits, labelled, to_masks, where = settings
    for image, (mask, *others), is_shared in pairs:
        example = Example(image, image, split=split_named_by(image.partition("/")[0]) if has_splits else None)
        if labelled:
            example.mask, example.where = MaskFile(to_masks + mask), where + mask
        if labelled and is_shared:
            text = "another image has the same name, and so the same mask. Remove one"
            yield Rejected(example, Problem(text, Reason.AMBIGUOUS_NAME))
        elif others:
            text = f"has a second mask, {printable(others[0])}. Join the two in one file"
            yield Rejected(example, Problem(text, Reason.AMBIGUOUS_NAME, "add the second to the source's exclude"))
        else:
            yield example


class _Pairs:
    """The images of a source, and where their masks are. The scan finds out whether those exist."""

    def __init__(self, source: Masks, context: SourceContext) -> None:
        self._source, self._context = source, context
        self._naming = MaskNaming(context.files.locate(source.masks or STEM), source.image_names)

    def find(self, root: Path) -> None:
        """Lists the images below `root`, and the masks. Call it first."""
        source, context, files, naming = self._source, self._context, self._context.files, self._naming
        if source.labelled and not files.is_folder(naming.folder):
            raise TfbuildError(
                f"{shown(naming.folder)} is not a folder. Correct the source's masks, or mount its disk."
            )
        self.to_masks = f"{os.path.relpath(naming.folder, root)}/".removeprefix("./")
        is_near = files.system.real_path(root / self.to_masks) == files.system.real_path(naming.folder)
        if not is_near or IN_BUCKET.match(str(naming.folder)):
            self.to_masks = f"{naming.folder}/"  # behind a link, .. leads elsewhere
        self.where = where_below(naming.folder, context.folder)
        self._masks, misfits = _masks_of_images(root, naming, context, has_masks=source.masks is not None)
        self._found, self._unpaired = self._mask_files() if source.labelled else ({}, [])
        if seconds := {f"{naming.folder}/{each}" for paths in self._found.values() for each in paths[1:]}:
            self._masks = {image: mask for image, mask in self._masks.items() if f"{root}/{image}" not in seconds}
        others = [path for path in misfits if f"{root}/{path}" not in seconds]
        context.warn_left_out(others, "image", "whose names do not fit image_names")
        self.images = [*self._masks]
        self._users = Counter(self._masks.values())
        self.has_splits = _are_in_split_folders(self.images)

    def _mask_files(self) -> tuple[dict[str, list[str]], list[str]]:
        """Returns the files of each mask where they are not just the one of its name, and the masks of no image."""
        naming, context = self._naming, self._context
        wanted = {nfc(mask): mask for mask in self._masks.values()}
        paths = [prefix + name for prefix, names in context.files.walk(naming.folder, lenient=True) for name in names]
        found: dict[str, list[str]] = defaultdict(list)
        left = []
        for path in paths:
            if (mask := wanted.get(nfc(naming.as_wanted(path)))) and (mask == path or naming.is_mask(path)):
                found[mask].append(path)
            else:
                left.append(path)
        of_others = self._masks_of_others() if left else set()
        unpaired = []
        for path in left:
            is_mask, first = naming.is_mask(path), wanted.get(nfc(naming.first_mask(path) or ""))
            if nfc(f"{naming.folder}/{naming.as_wanted(path)}") in of_others:
                continue
            if first in found and not (context.files.excluded and context.files.excluded(nfc(path))):
                found[first].append(path)
            elif is_mask:
                unpaired.append(path)
        return {mask: each for mask, each in found.items() if len(each) > 1 or naming.has_any_extension}, unpaired

    def _masks_of_others(self) -> set[str]:
        """Returns the whole path of each mask that another source looks for in the same folders."""
        files, own, paths = self._context.files, self._naming.folder, set[str]()
        for each in self._context.sources_in("masks"):
            settings = each["path"], each.get("masks"), each.get("image_names", STEM)
            if each.get("masks") and settings != (self._source.path, self._source.masks, self._source.image_names):
                root, naming = files.locate(each["path"]), MaskNaming(files.locate(each["masks"]), settings[2])
                if (own.is_relative_to(naming.folder) or naming.folder.is_relative_to(own)) and files.is_folder(root):
                    masks, _ = _masks_of_images(root, naming, self._context, has_masks=True)
                    paths.update(nfc(f"{naming.folder}/{mask}") for mask in masks.values())
        return paths

    def sample(self) -> Iterator[MaskInfo]:
        """Opens some of the masks, one by one."""
        files = self._context.files
        for path in (self._naming.folder / self._files_of(mask)[0] for mask in spread([*self._users], _SAMPLE_SIZE)):
            if files.is_file(path):
                files.watch(path)
                if isinstance(info := examined(files.system, path), MaskInfo):
                    yield info

    def _files_of(self, mask: str) -> list[str]:
        return self._found.get(mask) or [mask]

    def with_masks(self, images: Sequence[str]) -> list[_Pair]:
        masks = zip(images, map(self._masks.__getitem__, images), strict=True)
        return [(image, self._files_of(mask), self._users[mask] > 1) for image, mask in masks]

    def warn_of_unpaired_masks(self) -> None:
        """Of several sources with the same masks, only the first warns."""
        source = self._source
        first = next(each for each in self._context.sources_in("masks") if each.get("masks") == source.masks)
        if all(first.get(key) == getattr(source, key) for key in ("name", "path", "split")):
            self._context.warn_left_out(self._unpaired, "mask", "with no image")


def _are_in_split_folders(images: Iterable[str]) -> bool:
    return all("/" in path and split_named_by(path.partition("/")[0]) for path in images)


def _masks_of_images(
    root: Path, naming: "MaskNaming", context: SourceContext, *, has_masks: bool
) -> tuple[dict[str, str], list[str]]:
    """Returns the mask of each image below `root`, and the images whose names do not fit."""
    files, own, masks = context.files, f"{root}/", f"{naming.folder}/"
    paths = [prefix + name for prefix, names in files.walk_images(root) for name in names]
    if has_masks and naming.folder.is_relative_to(root):
        below = masks.removeprefix(own)
        paths = [path for path in paths if not (path.startswith(below) and naming.is_mask(path.removeprefix(below)))]
    found = {path: mask for path in paths if (mask := naming.mask_of(path))}
    return found, [path for path in paths if path not in found]


# The path of an image's mask


class MaskNaming:
    """The subfolders of the images are repeated in the folder of the masks."""

    def __init__(self, masks: Path, image_names: str) -> None:
        """`masks` is the absolute pattern, and `image_names` that of the images' names without their extensions."""
        before, _, self._after = str(masks).rpartition(STEM)
        folder, _, self._before = before.rpartition("/")
        self.folder = Path(f"{folder}/")
        self._image = _regex(image_names)
        self.has_any_extension = self._after.endswith(ANY_EXTENSION)
        after = re.escape(self._after.removesuffix(ANY_EXTENSION)) + IMAGE_ENDING * self.has_any_extension
        self._mask = re.compile(f"(?:.*/)?{re.escape(self._before)}[^/]+{after}", re.DOTALL)

    def mask_of(self, image: str) -> str | None:
        """Returns the path below `folder` for an image's path, or None if its name does not fit."""
        folders, slash, name = image.rpartition("/")
        match = self._image.fullmatch(name.rpartition(".")[0] or name)
        return match and f"{folders}{slash}{self._before}{match[1]}{self._after}"

    def is_mask(self, path: str) -> bool:
        """Whether a path below `folder` is named like a mask."""
        return bool(self._mask.fullmatch(path))

    def as_wanted(self, path: str) -> str:
        """Spells the path of a mask as `mask_of` does."""
        return path.rpartition(".")[0] + ANY_EXTENSION if self.has_any_extension else path

    def first_mask(self, path: str) -> str | None:
        """Returns a_mask.png for a_mask_1.png. Where the number may be a part of the stem, it must stand apart."""
        match = _NUMBERED.fullmatch(path)
        if not match or (self.is_mask(path) and not match["gap"]) or not self.is_mask(first := match[1] + match[3]):
            return None
        return self.as_wanted(first)


def _check_pattern(key: str, pattern: str) -> None:
    """Raises ValueError, as `__post_init__` must."""
    if pattern.count(STEM) != 1 or re.search(r"[\x00-\x1f]", pattern):
        example = "masks/{stem}.png" if key == "masks" else "{stem}_photo"
        raise ValueError(f'{key} = "{pattern}" needs {STEM} in it once, as in "{example}"')


def names_in_lists(images: Sequence[str], image_names: str) -> dict[str, str]:
    """Returns the image that each name in a split list means. A list may give only the {stem} of a name."""
    pattern, names = _regex(image_names), {}
    for image in images:
        folders, slash, name = image.rpartition("/")
        stem, dot, ending = name.rpartition(".")
        if match := pattern.fullmatch(stem):
            names[f"{folders}{slash}{match[1]}{dot}{ending}"] = image
    return names | {image: image for image in images}


def _regex(pattern: str) -> re.Pattern[str]:
    before, _, after = pattern.partition(STEM)
    return re.compile(f"{re.escape(before)}(.+){re.escape(after)}", re.DOTALL)
