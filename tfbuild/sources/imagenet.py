"""`SYNSET/*.JPEG`: class folders, of which the label file chooses."""

from collections.abc import Sequence
from typing import ClassVar

from tfbuild.sources.common.reader import Reader
from tfbuild.sources.common.source import Part
from tfbuild.sources.folders import Folders
from tfbuild.text import counted, some


class ImageNet(Folders, frozen=True):
    layout: ClassVar[str] = "imagenet"

    def chosen(self, parts: Sequence[Part], reader: Reader) -> Sequence[Part]:
        kept, unlisted = [], []
        for part in parts:
            if part.label is not None and reader.vocabulary.lacks(part.label):
                unlisted.append(part.name)
            else:
                kept.append(part)
        if unlisted:
            reader.warn(
                f'left out {counted(len(unlisted), "folder")} of the source "{self.title}" '
                f"that {reader.vocabulary.file} does not list: {some(unlisted)}"
            )
        return kept


SOURCE = ImageNet
