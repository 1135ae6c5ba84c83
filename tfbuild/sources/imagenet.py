"""`SYNSET/*.JPEG`: class folders, of which the label file chooses."""

from collections.abc import Iterator
from typing import ClassVar

from tfbuild.sources.common.reader import Reader
from tfbuild.sources.common.source import Part
from tfbuild.sources.folders import Folders
from tfbuild.text import counted, some


class ImageNet(Folders, frozen=True):
    layout: ClassVar[str] = "imagenet"

    def parts(self, reader: Reader) -> Iterator[Part]:
        unlisted = []
        for part in super().parts(reader):
            if part.label is not None and reader.vocabulary.lacks(part.label):
                unlisted.append(part.name)
            else:
                yield part
        if unlisted:
            reader.warn(
                f'left out {counted(len(unlisted), "folder")} of the source "{self.title}" '
                f"that {reader.vocabulary.file} does not list: {some(unlisted)}"
            )


SOURCE = ImageNet
