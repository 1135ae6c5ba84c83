"""The job of hashing and checking a batch of files of one kind."""

import contextlib
import hashlib
import os
import re
from collections import deque
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any

from msgspec import Struct, msgpack, structs

from tfbuild.executors.base import Advance, Executor, Job
from tfbuild.fs.file_system import MAX_BYTES, FileSystem, is_local, join_path, read_file
from tfbuild.hashing import digest
from tfbuild.kinds.base import Checked, File
from tfbuild.kinds.files import KINDS
from tfbuild.kinds.images import Preview, too_large_for_memory
from tfbuild.model.names import LFS_POINTER, LFS_PROBLEM
from tfbuild.model.problems import BadExample, Reason
from tfbuild.model.settings import ImageSettings
from tfbuild.similarity import NO_PICTURE
from tfbuild.text import shown

REVISION = 3  # goes up whenever a check would find something else in the same bytes
_POINTER = re.compile(re.escape(LFS_POINTER) + rb"(?s:.{0,900}?)\noid sha256:([0-9a-f]{64})")
_FILES_AHEAD = 96
_BYTES_AHEAD = 128 << 20
_SIGNED_AT_ONCE = 128
_pack = msgpack.Encoder().encode


class Extras(Struct, frozen=True, array_like=True):
    """What a check works out only for the datasets that need it."""

    signature: bool = False
    sha256: bool = False


NO_EXTRAS = Extras()


class CheckedFile(Struct, gc=False):
    checked: Checked  # `signed` adds its signature
    data: bytes
    preview: Preview | None = None


class _Results(list[Checked]):
    def __reduce__(self) -> tuple[Any, ...]:
        """MessagePack takes a fifth of pickle's time."""
        return _unpack_results, (_pack(list(self)),)


def _unpack_results(packed: bytes) -> list[Checked]:
    return msgpack.decode(packed, type=list[Checked])


class CheckJob(Job[list[Checked]], kw_only=True):
    system: FileSystem
    root: str
    files: list[File]
    sizes: list[int]  # as the scan saw them
    # For each: the hash that a stored check is about, or the start of the one that the index lists, or a blank.
    passed: list[str]
    settings: ImageSettings
    kind: str = "image"
    extras: Extras = NO_EXTRAS

    def run(self, executor: Executor, advance: Advance) -> list[Checked]:
        self.prefetch()
        return _Results(self._checks(self.files, self.sizes, self.passed))

    def prefetch(self) -> None:
        pairs = zip(self.files, self.sizes, strict=True)
        self.system.prefetch(
            join_path(self.root, file) for file, size in pairs if isinstance(file, str) and size < MAX_BYTES
        )

    def _checks(self, files: list[File], sizes: list[int], passed: list[str]) -> list[Checked]:
        check = partial(check_file, self.system, self.root, self.kind, self.settings, self.extras)
        return signed(map(check, files, sizes, passed), self.extras)

    def portable_images(self) -> int:
        return len(self.files) if is_local(self.system) else 0

    def confirmed(self, result: list[Checked]) -> list[Checked]:
        """Only this process calls an image bad: a worker may lack a decoder's settings, or have run out of memory."""
        for at in [at for at, each in enumerate(result) if each.problem]:
            (result[at],) = self._checks([self.files[at]], [self.sizes[at]], [self.passed[at]])
        return result

    def as_plain_data(self) -> "CheckJob":
        paths = (join_path(self.root, file) for file in self.files if isinstance(file, str))
        return structs.replace(self, system=self.system.for_worker(paths))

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
    kind: str,
    settings: ImageSettings,
    extras: Extras,
    file: File,
    size: int,
    passed: str = "",
) -> CheckedFile:
    checked, data, preview = Checked(0, ""), b"", None
    try:
        data = file if isinstance(file, bytes) else read_file(system, join_path(root, file), size)
        checked.size, checked.hash = len(data), digest(data)
        if checked.hash == passed:  # the caller has the rest
            return CheckedFile(checked, data)
        if extras.sha256:
            pointer = _POINTER.match(data)
            checked.sha256 = pointer[1].decode() if pointer else hashlib.sha256(data).hexdigest()
        if data.startswith(LFS_POINTER):
            raise BadExample(LFS_PROBLEM, Reason.LFS_POINTER)
        trusted = bool(passed) and checked.hash.startswith(passed)
        if extras.signature:
            facts, checked.warning, preview = KINDS[kind].check_with_preview(data, settings, trusted)
            checked.signature = NO_PICTURE
        else:
            facts, checked.warning = KINDS[kind].check(data, settings, trusted)
        checked.facts = _pack(facts)
    except BadExample as error:
        checked.problem = error.problem
    except MemoryError:
        raise too_large_for_memory(shown(join_path(root, file)) if isinstance(file, str) else "a file") from None
    return CheckedFile(checked, data, preview)


def signed(files: Iterable[CheckedFile], extras: Extras) -> list[Checked]:
    """Gives the checks their signatures, which are far quicker to work out for many pictures at a time."""
    if not extras.signature:
        return [each.checked for each in files]
    results, remaining = list[Checked](), iter(files)
    while batch := list(islice(remaining, _SIGNED_AT_ONCE)):
        results += [each.checked for each in batch]
        if pictures := [each for each in batch if each.preview]:  # files that were only touched need no numpy
            from tfbuild.similarity.signature import signatures_from

            for each, signature in zip(pictures, signatures_from([each.preview for each in pictures]), strict=True):
                each.checked.signature = signature
    return results


def fetched_ahead(jobs: Iterable[CheckJob]) -> Iterator[CheckJob]:
    """Yields each job once the downloads for the next few have started, so that the network is never idle."""
    waiting: deque[CheckJob] = deque()
    for job in jobs:
        job.prefetch()
        waiting.append(job)
        while (
            sum(len(each.files) for each in islice(waiting, 1, None)) > _FILES_AHEAD
            or sum(sum(each.sizes) for each in waiting) > _BYTES_AHEAD
        ):
            yield waiting.popleft()
    yield from waiting
