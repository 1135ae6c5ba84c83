"""A Python script whose function `examples()` yields a dict for each example."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import ClassVar

from tfbuild.errors import TfbuildError
from tfbuild.fs.source_files import SourceFiles
from tfbuild.hashing import digest
from tfbuild.parsing.runs import runs
from tfbuild.sources.base import Part
from tfbuild.sources.blocks import Block, key_of
from tfbuild.sources.context import SourceContext
from tfbuild.sources.masks.legend_source import LegendSource
from tfbuild.sources.python.dicts import UNREAD, Dicts
from tfbuild.sources.python.script import Script
from tfbuild.text import shown, some


class PythonSource(LegendSource, frozen=True):
    depends: str | tuple[str, ...] | None = None
    masks: bool = False

    reaches_anywhere: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.is_stored:
            raise ValueError("path must be a script on this machine, and not in an archive or a bucket")

    @property
    def has_box_masks(self) -> bool:
        return self.masks

    def default_layout(self, files: SourceFiles) -> str:
        return "detection" if self.masks else self.layout

    def read(self, part: Part, context: SourceContext) -> Iterator[Block]:
        if not context.files.is_file(path := context.files.locate(self.path)):
            raise TfbuildError(f"{shown(path)} is not a file. Set the source's path to a Python script.")
        self._watch_inputs(path, context)
        legend = self.declare_legend(context) if context.layout.has_mask and self.labelled else None
        script = Script(path, context.folder)
        dicts = Dicts(context.where(path), context, labelled=self.labelled, masks=self.masks)
        for run in runs(script.examples(), lambda each: each[0]):
            dicts.declare_ids(given for _, given in run)
            key = key_of(legend, [digest(data) for data, _ in run])
            yield Block(key, partial(map, dicts.example, [given for _, given in run]))
        self._watch_modules(script, path, context)
        if unread := context.blocks.take_topics(f"{UNREAD} "):
            context.warn(
                f"{shown(path)} yields fields that the {context.layout.name} layout does not store: "
                f"{some(unread, 10)}. Name them in [features], or set another layout"
            )

    def _watch_inputs(self, script: Path, context: SourceContext) -> None:
        files = context.files
        if self.depends is None:
            files.never_cache()
            return
        patterns = (self.depends,) if isinstance(self.depends, str) else self.depends
        for match in (script, *(match for pattern in patterns for match in files.find(pattern, "depends"))):
            below = files.walk(match) if files.is_folder(match) else None
            for path in (
                [match] if below is None else (match / prefix / name for prefix, names in below for name in names)
            ):
                files.watch_content(path)

    def _watch_modules(self, script: Script, path: Path, context: SourceContext) -> None:
        """The user's modules in the repo are part of the script. Installed packages are not followed."""
        homes = path.parent, context.folder.parent.parent
        for module in map(Path, script.modules if self.depends is not None else ()):
            if any(map(module.is_relative_to, homes)) and not {"site-packages", "dist-packages"} & {*module.parts}:
                context.files.watch_content(module)


SOURCE = PythonSource
