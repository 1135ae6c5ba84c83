"""What a record is made from, besides its member. The scan packs it, and the writer unpacks it."""

from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import Struct

from tfbuild.images.check import ImageInfo
from tfbuild.images.geometry import Size
from tfbuild.model.examples import RawRecord, ShardRecord
from tfbuild.model.masks import MaskFile, Outline

Values = dict[str, list[Any]]  # by feature key, already of the feature's type


class MaskContent(Struct, array_like=True, gc=False):
    """For the mask of a whole image."""

    file: MaskFile
    hash: str
    classes: dict[int, str | None]  # by each value in the file; None is ignored
    orientation: int  # the turn that leads into the record's image


class Outlines(Struct, array_like=True, gc=False):
    """For the masks of an image's boxes."""

    items: list[Outline]
    size: Size  # of the image that they were drawn on
    orientation: int  # the turn that leads into the record's image


class ImageContent(Struct, tag=0, array_like=True, omit_defaults=True, gc=False):
    """For a record that is encoded from an image and its annotation."""

    path: str
    image: ImageInfo
    values: Values | None = None
    encoded: bytes | None = None  # the image itself, if it has no file
    mask: MaskContent | None = None
    outlines: Outlines | None = None


class Patch(Struct, array_like=True, gc=False):
    """What changes in another dataset's record, besides its ids."""

    values: Values
    mask_classes: dict[int, str | None] | None = None  # by each id in its mask; None is ignored
    converts: bool = False  # whether `[images]` applies to it


class RecordContent(Struct, tag=1, array_like=True, gc=False):
    """For a record that is copied."""

    record: RawRecord | ShardRecord
    patch: Patch | None  # None copies it byte for byte


Content = ImageContent | RecordContent
pack_content: Callable[[Content], bytes] = msgspec.msgpack.Encoder().encode
unpack_content: Callable[[bytes], Content] = msgspec.msgpack.Decoder(Content).decode
