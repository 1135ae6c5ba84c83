"""A folder of images, each with a mask whose pixels are classes."""

import os
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import ClassVar

from tfbuild.errors import ConfigError, TfbuildError
from tfbuild.fs.paths import IN_BUCKET
from tfbuild.model.examples import Example, Input, Rejected
from tfbuild.model.masks import MaskFile, MaskInfo
from tfbuild.model.names import SPLIT_FOLDERS
from tfbuild.model.problems import Problem, Reason
from tfbuild.parsing.runs import runs, text_bytes
from tfbuild.sources.base import Part, refuse_url
from tfbuild.sources.blocks import Block, key_of, key_of_texts
from tfbuild.sources.common.image_sets import list_paths, unused_lists, warn_of_unused
from tfbuild.sources.common.split_lists import ImageLookup, parse_list
from tfbuild.sources.context import SourceContext
from tfbuild.sources.masks.legend_source import LegendSource
from tfbuild.sources.masks.naming import STEM, MaskNaming, check_pattern, names_in_lists
from tfbuild.sources.masks.samples import examined, spread
from tfbuild.text import counted, nfc, shown, some

_SAMPLE_SIZE = 100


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
        check_pattern("masks", STEM if self.masks is None else self.masks)
        check_pattern("image_names", self.image_names)

    def parts(self, context: SourceContext) -> Iterable[Part]:
        advice = "To choose among them, set include."
        return [Part("", context.folder_of_images(self.path, advice))]

    def read(self, part: Part, context: SourceContext) -> Iterator[Input | Block]:
        if self.labelled and not context.layout.has_mask:
            raise ConfigError(
                f'the source "{self.title}" has masks, which the {context.layout.name} layout cannot hold. '
                'Set layout = "segmentation".'
            )
        pairs = _Pairs(self, part.root, context)
        legend = self.declare_legend(context, pairs.sample()) if self.labelled else None
        images = pairs.images
        if self.list is not None:
            images = yield from _listed(images, self.image_names, list_paths(context, self.list), context)
        elif self.labelled:
            pairs.warn_of_unpaired_masks()
        lists = unused_lists(context, (part.root, part.root.parent))
        splits = {each.get("split") for each in context.config.source}
        # CamVid has a folder and a list for each split.
        if len(splits) == 1 or not splits.issuperset(path.stem.lower() for path in lists):
            warn_of_unused(context, self, lists)
        for run in runs(images, text_bytes):
            key = key_of(legend, pairs.has_splits, key_of_texts(run), [each for each in run if pairs.shares_mask(each)])
            yield Block(key, partial(map, pairs.example, run))


class _Pairs:
    """The images of a source, and where their masks are. The scan finds out whether those exist."""

    def __init__(self, source: Masks, root: Path, context: SourceContext) -> None:
        self._context, self._labelled = context, source.labelled
        files = context.files
        self._naming = naming = MaskNaming(files.locate(source.masks or STEM), source.image_names)
        if source.labelled and not files.is_folder(naming.folder):
            raise TfbuildError(
                f"{shown(naming.folder)} is not a folder. Correct the source's masks, or mount its disk."
            )
        self._to_masks = f"{os.path.relpath(naming.folder, root)}/".removeprefix("./")
        is_near = files.system.real_path(root / self._to_masks) == files.system.real_path(naming.folder)
        if not is_near or IN_BUCKET.match(str(naming.folder)):
            self._to_masks = f"{naming.folder}/"  # behind a link, .. leads elsewhere
        self._where = f"{context.where(naming.folder)}/".removeprefix("./")
        own, masks = f"{root}/", f"{naming.folder}/"

        def is_mask(path: str) -> bool:
            whole = own + path
            is_below = source.masks is not None and naming.folder.is_relative_to(root) and whole.startswith(masks)
            return is_below and naming.is_mask(whole.removeprefix(masks))

        found = (
            prefix + name for prefix, names in files.walk(root) for name in files.images_among(root / prefix, names)
        )
        paths = [path for path in found if not is_mask(path)]
        self._masks = {path: mask for path in paths if (mask := naming.mask_of(path))}
        if others := [path for path in paths if path not in self._masks]:
            context.warn(f"left out {counted(len(others), 'image')} whose names do not fit image_names: {some(others)}")
        self.images = [*self._masks]
        self._users = Counter(self._masks.values())
        self.has_splits = all("/" in path and path.partition("/")[0].lower() in SPLIT_FOLDERS for path in self.images)

    def sample(self) -> Iterator[MaskInfo]:
        """Opens some of the masks, one by one."""
        files = self._context.files
        for path in (self._naming.folder / mask for mask in spread([*self._users], _SAMPLE_SIZE)):
            if files.is_file(path):
                files.watch(path)
                if isinstance(info := examined(files.system, path), MaskInfo):
                    yield info

    def shares_mask(self, image: str) -> bool:
        return self._labelled and self._users[self._masks[image]] > 1

    def example(self, image: str) -> Example | Rejected:
        example = Example(image, image, split=image.partition("/")[0].lower() if self.has_splits else None)
        if self._labelled:
            example.mask, example.where = (
                MaskFile(self._to_masks + self._masks[image]),
                self._where + self._masks[image],
            )
        if self.shares_mask(image):
            problem = Problem(
                "another image has the same name, and so the same mask. Remove one", Reason.AMBIGUOUS_NAME
            )
            return Rejected(example, problem)
        return example

    def warn_of_unpaired_masks(self) -> None:
        naming, context = self._naming, self._context
        if len(context.config.source) == 1:  # or they may be another's
            paths = (
                prefix + name for prefix, names in context.files.walk(naming.folder, lenient=True) for name in names
            )
            used = set(map(nfc, self._users))
            if left := [path for path in paths if naming.is_mask(path) and nfc(path) not in used]:
                context.warn(f"left out {counted(len(left), 'mask')} with no image: {some(left)}")


def _listed(
    images: list[str], image_names: str, lists: list[Path], context: SourceContext
) -> Generator[Rejected, None, list[str]]:
    """Yields a bad input for each line that fits no one image, and returns the images of the others."""
    names = names_in_lists(images, image_names)
    find, chosen = ImageLookup(names).find_anywhere, set()
    for path in lists:
        for entry in parse_list(context.files.read_text(path), find):
            if len(fits := find(entry.name)) == 1:
                chosen.add(names[fits[0]])
                continue
            problem = Problem("no image has this name. Restore it, or remove the line", Reason.MISSING_FILE)
            if fits:
                problem = Problem(
                    f"its name fits several images ({some(fits)}). Write it in full", Reason.AMBIGUOUS_NAME
                )
            yield Rejected(Example(entry.name, where=f"{context.where(path)}, line {entry.line}"), problem)
    return [image for image in images if image in chosen]


SOURCE = Masks
