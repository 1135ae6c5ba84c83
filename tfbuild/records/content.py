"""What a record is made from, besides its member. The scan packs it, and the writer unpacks it."""

from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import Struct

from tfbuild.images.check import ImageInfo
from tfbuild.model.examples import RawRecord, ShardRecord

Values = dict[str, list[Any]]  # by feature key, already of the feature's type


class OtherFile(Struct, array_like=True, gc=False):
    path: str
    hash: str


class ImageContent(Struct, tag=0, array_like=True, omit_defaults=True, gc=False):
    """For a record that is encoded from an image and its annotation."""

    path: str
    image: ImageInfo
    values: Values | None = None
    encoded: bytes | None = None  # the image itself, if it has no file
    files: dict[str, OtherFile] | None = None  # by the key of the feature that holds their bytes


class RecordContent(Struct, tag=1, array_like=True, gc=False):
    """For a record that is copied."""

    record: RawRecord | ShardRecord
    patch: Values | None  # the values to set in it, along with this dataset's ids; None copies it byte for byte


Content = ImageContent | RecordContent
pack_content: Callable[[Content], bytes] = msgspec.msgpack.Encoder().encode
unpack_content: Callable[[bytes], Content] = msgspec.msgpack.Decoder(Content).decode
