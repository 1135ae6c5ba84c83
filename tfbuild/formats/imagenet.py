"""`SYNSET/*.JPEG`: class folders, of which the label file chooses."""

from collections.abc import Sequence
from typing import ClassVar

from tfbuild.formats.base import Part
from tfbuild.formats.context import SourceContext
from tfbuild.formats.folders import Folders


class ImageNet(Folders, frozen=True):
    layout: ClassVar[str] = "imagenet"

    def chosen(self, parts: Sequence[Part], context: SourceContext) -> Sequence[Part]:
        unlisted = dict.fromkeys(part.name for part in parts if part.label and context.vocabulary.lacks(part.label))
        why = f'of the source "{self.title}" that {context.vocabulary.file} does not list'
        context.warn_left_out([*unlisted], "folder", why)
        return [part for part in parts if part.name not in unlisted]


SOURCE = ImageNet
