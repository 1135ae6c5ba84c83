"""Works out which file a task's URL means."""

import re
from collections import defaultdict
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote

from tfbuild.fs.source_files import SourceFiles
from tfbuild.model.examples import Example, Rejected
from tfbuild.model.problems import BadExample
from tfbuild.parsing.tables import names_an_image
from tfbuild.sources.blocks import BlockLog, key_of
from tfbuild.sources.common.finder import normalised
from tfbuild.sources.common.named_images import NamedImages
from tfbuild.text import nfc, some

_UPLOAD = re.compile(r"(?:^|/)upload/(?:[0-9]+/)?([^/]+)$")
_UPLOAD_PREFIX = re.compile(r"(?:[0-9a-f]{8}|[0-9a-f]{32})-(?=.)")
_HOST = re.compile(r"^[A-Za-z][\w+.-]+://[^/]*")


def path_in(url: str) -> str:
    """Returns the path of the file that a URL serves."""
    if not (_HOST.match(url) or url.startswith(("/data/", "data/local-files"))):
        return normalised(url)
    path, _, query = _HOST.sub("", url).partition("?")
    if "local-files" in path:
        return normalised(parse_qs(query.replace("+", "%2B")).get("d", [path])[0])
    return normalised(unquote(path))


def image_column(data: dict[str, Any]) -> str:
    """Returns the key of a task's data that has its image. Raises BadExample."""
    if isinstance(data.get("image"), str):
        return "image"
    found = {path: key for key, url in data.items() if isinstance(url, str) and names_an_image(path := path_in(url))}
    served = [key for key in found.values() if data[key].startswith("/data/") or _HOST.match(data[key])]
    if len(keys := served or list(found.values())) > 1:
        raise BadExample(f'has several images ({some(keys)}). Rename the one that was annotated to "image"')
    if not keys:
        raise BadExample('names no image. Give its data an "image"')
    return keys[0]


def uploaded_names(path: str) -> tuple[str, str] | None:
    """For an uploaded file, returns its name on the server, and that name without the server's random prefix."""
    if not (match := _UPLOAD.search(path)):
        return None
    prefix = _UPLOAD_PREFIX.match(match[1])
    return match[1], match[1][prefix.end() if prefix else 0 :]


def as_uploaded(name: str) -> str:
    """The server turns spaces into underscores, and drops other punctuation."""
    return re.sub(r"[^-\w.]", "", nfc(name).strip().replace(" ", "_"))


def images_below(files: SourceFiles, folder: Path) -> dict[str, list[str]]:
    """Returns the names of the images in each folder that has some, by a prefix such as "a/b/"."""
    walked = files.walk(folder, lenient=True) if files.is_folder(folder) else ()
    return {prefix: images for prefix, names in walked if (images := files.images_among(folder / prefix, names))}


class TaskImages:
    """Finds the images of tasks in one folder."""

    def __init__(self, images: NamedImages, names: dict[str, list[str]], blocks: BlockLog) -> None:
        """`names` are the folder's `images_below`."""
        self._images, self._names, self._blocks = images, names, blocks
        self._at_top = set(names.get("", ()))
        self._has_prefixes = any(any(map(_UPLOAD_PREFIX.match, each)) for each in names.values())
        self.block_key = key_of(images.block_key, self._has_prefixes, list(names))

    def example(self, url: str, where: str) -> Example | Rejected:
        if not (uploaded := uploaded_names(path := path_in(url))):
            return self._images.example(self._without_outer_folders(path), where)
        on_server, original = uploaded
        name = on_server if self._has_prefixes else original
        if name not in self._at_top:
            self._blocks.read_every_time()  # the choice depends on the other images
            fits = self._by_uploaded_name.get(nfc(on_server)) or self._by_uploaded_name.get(nfc(original), [])
            name = fits[0] if len(fits) == 1 else name
        return self._images.example(name, where, other_name=original)

    def _without_outer_folders(self, path: str) -> str:
        """A URL has the folders of the server or the bucket in front. Only those that are also here are kept."""
        *folders, name = path.split("/")
        endings = ("".join(f"{folder}/" for folder in folders[start:]) for start in range(len(folders) + 1))
        return next((prefix + name for prefix in endings if prefix in self._names), path)

    @cached_property
    def _by_uploaded_name(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for prefix, names in self._names.items():
            for name in names:
                found[as_uploaded(name)].append(prefix + name)
        return found
