"""The inputs of a first build before any image is read, for a writer that checks each image as it writes it."""

import threading
from collections.abc import Callable
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from tfbuild.config.settings import ImageSettings
from tfbuild.dataset import Dataset
from tfbuild.fs.stamps import STAMP
from tfbuild.hashing import digest
from tfbuild.model.examples import Example, Rejected
from tfbuild.model.index import Member
from tfbuild.model.plan import Found, Full
from tfbuild.model.problems import BadExample
from tfbuild.records.content import ImageContent
from tfbuild.scan.cache import pack
from tfbuild.scan.check import Checked, check_file
from tfbuild.scan.checkpoints import Checkpoints
from tfbuild.scan.members import MemberBuilder
from tfbuild.scan.parts import ScannedPart

LEAST_BYTES = 64 << 20
LEAST_MEAN_BYTES = 20_000
# A provisional input's content: its chunk's number, its position there, and the example.
_unpack_content = msgspec.msgpack.Decoder(tuple[int, int, Example]).decode


class CheckedImage(NamedTuple):
    """A good input, with the bytes that were checked."""

    member: Member
    content: ImageContent
    data: bytes


class UncheckedInputs:
    """The checks that are made through this count as the scan's own, so the scan reads only the other images."""

    def __init__(
        self,
        dataset: Dataset,
        parts: list[ScannedPart],
        *,
        images: ImageSettings,
        new_builder: Callable[[], MemberBuilder],
        checkpoints: Checkpoints,
    ) -> None:
        self._dataset, self._images, self._new_builder, self._checkpoints = dataset, images, new_builder, checkpoints
        self._chunks = [(part.source, pending) for part in parts for pending in part.pending()]
        self._lock = threading.Lock()

    def are_photos(self) -> bool:
        """Whether reading and decoding will take so long that making a second plan costs next to nothing."""
        count = sum(len(pending.due) for _, pending in self._chunks)
        return sum(pending.due_bytes for _, pending in self._chunks) >= max(LEAST_BYTES, LEAST_MEAN_BYTES * count)

    def provisional(self) -> Full | None:
        """Returns what the scan will find if every image is good and distinct, though with made-up hashes.

        Returns None unless all the inputs are plain image files, or bad inputs that the build skips.
        """
        self._builder, builder = self._new_builder(), self._new_builder()
        for number, (source, pending) in enumerate(self._chunks):
            rows, found = pending.unpacked(), []
            for at, (each, (size, *_)) in enumerate(zip(rows.inputs, STAMP.iter_unpack(rows.stamps), strict=False)):
                if isinstance(each, Rejected) and self._dataset.config.on_error == "skip":
                    continue
                if not isinstance(each, Example) or not each.path or each.mask or size < 0:
                    return None
                member = builder.provisional(source.title, each, size=size, hash=digest(f"{number} {at}".encode()))
                found.append(Found(member, each.split, pending.root, pack((number, at, each)), builder.target(each)))
            builder.extend(found)
        return builder.full()

    def check(self, inputs: list[Found], planned: list[Member]) -> list[CheckedImage | None]:
        """Reads and checks provisional inputs, whose members are given as planned. A bad one gives None."""
        system, contents = self._dataset.file_system, [_unpack_content(found.read_content()) for found in inputs]
        # A decode pushes Python out of the processor's caches, so each step is done for the whole batch at once.
        results = [
            check_file(system, found.root, example.path, found.member.size, self._images)
            for found, (_, _, example) in zip(inputs, contents, strict=True)
        ]
        with self._lock:
            for (number, at, _), (checked, _) in zip(contents, results, strict=True):
                self._chunks[number][1].add_early_check(at, checked)
        return [
            self._image(member, example, *result, labelled=self._chunks[number][0].labelled)
            for member, (number, _, example), result in zip(planned, contents, results, strict=True)
        ]

    def _image(
        self, planned: Member, example: Example, checked: Checked, data: bytes, *, labelled: bool
    ) -> CheckedImage | None:
        try:
            member, content = self._builder.encoded(planned.source, labelled, example, checked, None)
        except BadExample:
            return None
        return CheckedImage(replace(member, source_id=planned.source_id), content, data)

    def save_if_due(self) -> None:
        with self._lock:
            self._checkpoints.save_if_due()
