"""The `where` verb: finds examples by their key, or by a picture that looks like them."""

import os
from collections.abc import Callable
from contextlib import closing

from msgspec import Struct

from tfbuild.audit.images import DatasetImages, NoImages
from tfbuild.errors import ConfigError, explained
from tfbuild.executors import create_executor
from tfbuild.fs.file_system import LOCAL_DISK, read_file
from tfbuild.hashing import digest
from tfbuild.index.files import INDEX
from tfbuild.index.parts import whole_keys
from tfbuild.kinds.files import has_pictures, picture_role
from tfbuild.kinds.layouts import layout_of
from tfbuild.listener import Listener
from tfbuild.model.index import IndexedMember
from tfbuild.model.problems import BadExample
from tfbuild.repo import Selection
from tfbuild.scan.origins import find_origins
from tfbuild.similarity import NO_PICTURE
from tfbuild.text import nfc, shown


class Match(Struct):
    key: str
    split: str
    label: str | None
    shard: str
    record: int  # its position in the shard, from 0
    annotation: str | None  # the file that its labels come from, and the row; None if the sources cannot say


class Matches(Struct):
    matches: list[Match]  # the best first


class _Query(Struct):
    hash: str
    signature: bytes


def where(selection: Selection, wanted: str, listener: Listener) -> dict[str, Matches]:
    """`wanted` is a key, an image file or the end of a key, and is tried in that order."""
    with closing(create_executor()) as executor, explained():
        built = []
        for dataset in selection.load():
            if len(selection.folders) > 1 and not (dataset.paths.records / INDEX).exists():
                listener.warn(f"{dataset.name} is not built, so it was not searched")
            else:
                built.append(DatasetImages(dataset, executor, listener))
        found = [_with_key(images, nfc(wanted)) for images in built]
        if not any(found) and os.path.isfile(wanted):
            layouts = [layout_of(each.index.spec) for each in built]
            is_image = all(has_pictures(each) and each.main in (None, picture_role(each)) for each in layouts)
            query = _query(wanted, listener, is_image=is_image)
            found = [_looking_like(images, query) for images in built]
        elif not any(found):
            found = [_with_ending(images, nfc(wanted)) for images in built]
    return {images.dataset.name: _matches(images, examples) for images, examples in zip(built, found, strict=True)}


def _matches(images: DatasetImages, examples: list[IndexedMember]) -> Matches:
    origins, matches = find_origins(images.dataset, images.files, [each.member.id for each in examples]), []
    for each in examples:
        shard, origin = images.index.shard(each.slot).name, origins.get(each.member.id)
        matches.append(Match(images.key(each), each.split, each.member.label, shard, each.position, origin))
    return Matches(matches)


def _with_key(images: DatasetImages, key: str) -> list[IndexedMember]:
    if not key.isprintable() and key.encode(errors="replace").decode() != key:  # a file name that is not UTF-8
        return []
    return _named(images, lambda source, own: key in (own, f"{source}:{own}"))


def _with_ending(images: DatasetImages, ending: str) -> list[IndexedMember]:
    return _named(images, lambda source, key: key.endswith(f"/{ending}"))


def _named(images: DatasetImages, fits: Callable[[str, str], bool]) -> list[IndexedMember]:
    """`fits` takes a source and a key. The key of an example finds all its parts."""
    whole, members = whole_keys(images.files), images.files.indexed()
    found = (e for e in members if fits(e.member.source, e.member.key) or fits(e.member.source, whole(e.member)))
    return sorted(found, key=images.key)


def _query(path: str, listener: Listener, *, is_image: bool) -> _Query:
    """Unless it `is_image`, a file that is none is sought by its bytes."""
    from tfbuild.kinds.image_check import examine_with_preview, preview_of
    from tfbuild.model.settings import ImageSettings
    from tfbuild.similarity.signature import signature_from

    try:
        data = read_file(LOCAL_DISK, path)
        if not is_image and not preview_of(data):
            return _Query(digest(data), NO_PICTURE)
        signature = signature_from(examine_with_preview(data, ImageSettings())[2])
    except BadExample as error:
        raise ConfigError(f"{shown(path)} {error.problem.text}.") from None
    if signature == NO_PICTURE:
        listener.warn(f"{shown(path)} is blank or tiny, so only exact copies of it are found")
    return _Query(digest(data), signature)


def _looking_like(images: DatasetImages, query: _Query) -> list[IndexedMember]:
    from tfbuild.audit.images import pictures_of
    from tfbuild.similarity.search import near

    distances = {query.hash: -1.0}
    try:
        pictures = pictures_of(images)
    except NoImages as error:
        images.listener.warn(f"only exact copies are found in {error}")
    else:
        hashes = list(pictures)
        found = near(query.signature, [each.signature for each in pictures.values()])
        distances = {hashes[at]: distance for at, distance in found.items()} | distances
        distances |= {hash: -1.0 for hash, picture in pictures.items() if picture.hash == query.hash}
    examples = (each for each in images.examples if each.member.hash in distances)
    return sorted(examples, key=lambda each: (distances[each.member.hash], images.key(each)))
