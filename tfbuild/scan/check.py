"""The job of hashing and checking a batch of images, or of masks."""

import contextlib
import os

from msgspec import Struct

from tfbuild.config.settings import ImageSettings
from tfbuild.executors.base import Advance, Executor, Job
from tfbuild.fs.file_system import FileSystem
from tfbuild.fs.image_files import join_path, read_file
from tfbuild.fs.local_disk import is_local
from tfbuild.hashing import digest
from tfbuild.images.check import ImageInfo, examine
from tfbuild.model.masks import MaskInfo
from tfbuild.model.problems import BadExample, Problem


class Checked(Struct, array_like=True, omit_defaults=True, gc=False):
    """What checking a file found."""

    size: int
    hash: str  # blank if it cannot be read
    image: ImageInfo | None = None  # if it is a good image
    warning: str = ""
    problem: Problem | None = None
    mask: MaskInfo | None = None  # if it is a good mask
    signature: bytes = b""  # for finding near-duplicates, if it was asked for


class CheckJob(Job[list[Checked]], kw_only=True):
    system: FileSystem
    root: str
    files: list[str | bytes]  # each a path, or the file's content
    sizes: list[int]  # as the scan saw them
    passed: list[str]  # for images: the hash that each had when it last passed, or blank
    settings: ImageSettings | None  # None for masks
    with_signatures: bool = False

    def run(self, executor: Executor, advance: Advance) -> list[Checked]:
        return list(map(self._check, range(len(self.files))))

    def _check(self, at: int) -> Checked:
        passed = self.passed[at] if self.settings else ""
        file, size = self.files[at], self.sizes[at]
        return check_file(self.system, self.root, file, size, self.settings, passed, self.with_signatures)[0]

    def portable_images(self) -> int:
        return len(self.files) if is_local(self.system) else 0

    def confirmed(self, result: list[Checked]) -> list[Checked]:
        """Only this process calls an image bad: a worker may lack a decoder's settings, or have run out of memory."""
        return [self._check(at) if checked.problem else checked for at, checked in enumerate(result)]

    def sample_paths(self) -> list[str]:
        return [os.path.join(self.root, file) for file in self.files[:1] if isinstance(file, str)]

    def missed_path(self, result: list[Checked]) -> str | None:
        """An image that only another machine cannot read is not bad, and must never be skipped."""
        for file, checked in zip(self.files, result, strict=True):
            if not checked.hash and isinstance(file, str):
                with contextlib.suppress(BadExample):
                    read_file(self.system, path := os.path.join(self.root, file))
                    return path
        return None


def check_file(
    system: FileSystem,
    root: str,
    file: str | bytes,
    size: int,
    settings: ImageSettings | None,
    passed: str = "",
    with_signature: bool = False,
) -> tuple[Checked, bytes]:
    """Checks one file of a `CheckJob`, and returns its bytes too."""
    data, hash = b"", ""
    try:
        data = file if isinstance(file, bytes) else read_file(system, join_path(root, file), size)
        hash = digest(data)
        if settings is None:
            from tfbuild.images.masks import examine_mask

            return Checked(len(data), hash, mask=examine_mask(data)), data
        if with_signature:
            from tfbuild.similarity.signature import examine_with_signature

            image, warning, signature = examine_with_signature(data, settings, trusted=hash == passed)
            return Checked(len(data), hash, image, warning, signature=signature), data
        return Checked(len(data), hash, *examine(data, settings, trusted=hash == passed)), data
    except BadExample as error:
        return Checked(len(data), hash, problem=error.problem), data
