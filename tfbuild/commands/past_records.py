"""Finds the records of a few examples in some version of a dataset, whose shards may be gone or never have been here.

A record comes from shards, or is made again from the sources. It counts only if it is the one that the index lists.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from tfbuild.containers.base import Container, Features, FileBytes
from tfbuild.dataset import Dataset
from tfbuild.errors import TfbuildError, explained
from tfbuild.executors import create_executor
from tfbuild.fs.file_system import locate
from tfbuild.index.files import IndexFiles
from tfbuild.index.past_tree import folder_at
from tfbuild.kinds.encoder import Encoding, RecordEncoder, unpack_copied
from tfbuild.listener import Listener
from tfbuild.model.index import ExampleId, Index, Member, Slot
from tfbuild.model.names import IMAGE_EXTENSIONS, extension
from tfbuild.plan.changes import same_example
from tfbuild.readers.opening import open_snapshot
from tfbuild.readers.snapshot import Records
from tfbuild.scan.scanner import check_files, read_sources
from tfbuild.store import Store
from tfbuild.write.shards import Encode, encode_record

_Found = Iterator[tuple[Member, Features]]
_Wanted = dict[ExampleId, Member]
_NO_KEY = "\0"  # since an empty `include` takes everything


def current_records(dataset: Dataset, files: IndexFiles, members: Iterable[Member]) -> _Found:
    places = [partial(_from_shards, dataset, None), partial(_from_sources, dataset, files)]
    return _first_found(members, [*places, partial(_from_shards, dataset, files.require().fingerprint)])


def past_records(dataset: Dataset, files: IndexFiles, commit: str | None, members: Iterable[Member]) -> _Found:
    """Without a `commit`, the version is one in the remote."""
    places = [partial(_from_commit, dataset, files, commit)] if commit else []
    return _first_found(members, [*places, partial(_from_shards, dataset, files.require().fingerprint)])


def _first_found(members: Iterable[Member], places: Iterable[Callable[[_Wanted], _Found]]) -> _Found:
    wanted = {member.id: member for member in members}
    for place in places:
        with suppress(TfbuildError), explained():  # the page says which records no place had
            for member, features in place(dict(wanted)) if wanted else ():
                del wanted[member.id]
                yield member, features


def _from_shards(dataset: Dataset, fingerprint: str | None, wanted: _Wanted) -> _Found:
    """Reads the remote's version with this fingerprint, or else the local shards."""

    def every_shard(index: Index) -> list[Slot]:
        return [slot for slot, _ in index.shards()]

    snapshot, places = (
        open_snapshot(dataset.folder, [], every_shard, at=fingerprint, with_lists=True),
        defaultdict(list),
    )
    for each in snapshot.files.indexed():
        if each.member.id in wanted and same_example(each.member, wanted[each.member.id]):
            places[each.slot].append(each)
    for slot, examples in places.items():
        records = Records(snapshot)
        for each in examples:
            (payload,) = records.payloads(slot, [each.position], b"")
            yield each.member, snapshot.container.decode(payload) or {}


def _from_commit(dataset: Dataset, files: IndexFiles, commit: str, wanted: _Wanted) -> _Found:
    stems = {Path(key).stem for _, key in wanted}

    def is_needed(path: str) -> bool:
        return extension(path) not in IMAGE_EXTENSIONS or any(stem in Path(path).stem for stem in stems)

    written = (value for table in dataset.config.source for value in table.values() if isinstance(value, str))
    reaches = [locate(dataset.folder, each) for each in written if each.startswith("..")]
    with folder_at(commit, dataset.folder, reaches, is_needed) as folder:
        then = Dataset.load(folder)
        yield from _from_sources(Dataset(dataset.name, folder, then.config, then.sources, dataset.paths), files, wanted)


def _from_sources(whole: Dataset, files: IndexFiles, wanted: _Wanted) -> _Found:
    """Reads the annotations, but checks only the wanted files."""
    keys = defaultdict[str, set[str]](set)
    for source, key in wanted:
        keys[source] |= {key, key.partition("#")[0]}  # equal rows are numbered after the filter
    sources = [
        each if each.override or each.copies_records else replace(each, include=(_NO_KEY, *sorted(keys[each.title])))
        for each in whole.sources
    ]
    dataset = Dataset(whole.name, whole.folder, whole.config, sources, whole.paths)
    encoder = RecordEncoder(Encoding.of(files.require()))
    with closing(Store(None)) as store, closing(create_executor()) as executor:
        scan = read_sources(dataset, files, store, executor, Listener())
        check_files(scan, executor, Listener())
        if scan.inputs.pending:  # such an example merely has the member that the index lists
            return
        for member, found in zip(wanted.values(), scan.inputs.get(list(wanted)), strict=True):
            if found and same_example(found.member, member) and not unpack_copied(content := found.read_content()):
                try:
                    pieces = encode_record(dataset.file_system, Encode(member, found.root, content), encoder)
                except TfbuildError:  # such as a Git LFS pointer
                    continue
                yield member, _decoded(b"".join(pieces), encoder.container.plain or encoder.container)


def _decoded(record: bytes, plain: Container) -> Features:
    reader = plain.open(FileBytes("", len(record), lambda start, end: record[start:end]))
    (payload,) = reader.read(*reader.marks()) or []
    return plain.decode(payload) or {}
