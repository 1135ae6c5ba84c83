"""Another dataset, read through its index. Its records are copied, with this dataset's ids put in."""

import contextlib
import glob
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

from tfbuild.containers import container_of
from tfbuild.errors import ConfigError, TfbuildError
from tfbuild.formats.base import Part, Source
from tfbuild.formats.context import SourceContext
from tfbuild.formats.discovery import FileTree, Proposal, ProposedSource
from tfbuild.fs.file_system import locate
from tfbuild.hashing import digest
from tfbuild.index.files import INDEX, Built, IndexFiles, find_built, open_index, output_of, require_index
from tfbuild.index.parts import topics_for_a_copy
from tfbuild.kinds.layouts import has_wide_ids
from tfbuild.kinds.schema import with_extensions_found
from tfbuild.model.examples import CopiedRecord, Input, ShardRecord
from tfbuild.model.index import Index, RecordSpec, add_features
from tfbuild.model.settings import FILE_NAME
from tfbuild.model.settings_file import parse_table
from tfbuild.text import nfc, shown, suggestion


class OtherDataset(Source, frozen=True):
    copies_records: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.labelled:
            raise ValueError("labelled = false cannot change records that are copied. Set it in the other dataset")
        if self.is_stored:
            raise ValueError("path must be a dataset in a folder. Unpack it, or fetch it with `tfbuild pull URL --to`")

    def upstream(self, folder: Path) -> Path | None:
        """Finds a dataset of this repo by its name or one of its folders. One from elsewhere is never built here."""
        siblings, path = _siblings(folder), locate(folder, self.path).resolve()
        by_path = (each for each in siblings.values() if path in _folders_of(each))
        return siblings.get(nfc(self.path.rstrip("/"))) or next(by_path, None)

    def _built(self, folder: Path) -> Built:
        path = self.upstream(folder) or locate(folder, self.path)
        if not path.exists() and glob.has_magic(self.path):
            raise ConfigError(f'path = "{self.path}" must name one dataset. Give each a [[source]] of its own.')
        if not path.exists() and "/" not in self.path:
            hint = suggestion(self.path, _siblings(folder).keys() - {nfc(folder.name)})
            raise ConfigError(f'there is no dataset or folder "{self.path}". {hint or "Correct the path."}')
        return find_built(path)

    def _indexes(self, folder: Path) -> list[Index]:
        return [open_index(each).require() for each in self._built(folder).indexes]

    def finished_spec(self, folder: Path) -> RecordSpec:
        first, *others = self._indexes(folder)
        for other in others:
            if (other.spec.layout, other.spec.own_features) != (first.spec.layout, first.spec.own_features):
                hidden = shown(self._built(folder).indexes[0])
                raise ConfigError(
                    f'"{first.name}" and "{other.name}" in {self.path} have unequal layouts. '
                    f"Choose one by the folder of its index, such as {hidden}."
                )
        return first.spec

    def parts(self, context: SourceContext) -> list[Part]:
        built = self._built(context.folder)
        if built.shards.resolve() in context.files.outputs:
            raise ConfigError(f'the source "{self.title}" is this dataset\'s own output, which is a cycle. Remove it.')
        self._refuse_unequal_box_ids(context)
        return [Part("/".join(each.name for each in built.indexes), built.shards)]

    def _refuse_unequal_box_ids(self, context: SourceContext) -> None:
        """Boxes that a manifest numbers apart from its classes keep their ids, so these cannot be joined by name."""
        ours = {(label.id, label.name) for index in self._indexes(context.folder) for label in index.box_labels}
        for table in context.config.source if ours else ():
            other = parse_table(table, OtherDataset, "") if table["format"] == self.format else self
            both = ours | {
                (each.id, each.name) for index in other._indexes(context.folder) for each in index.box_labels
            }
            if min(len({id for id, _ in both}), len({name for _, name in both})) < len(both):
                raise TfbuildError(
                    f"{self.path} and {other.path} number their boxes' classes differently, and those ids are copied. "
                    "Give both the same object.bbox.label for each object.bbox.text."
                )

    def read(self, part: Part, context: SourceContext) -> Iterator[Input]:
        indexes = [self._declare(folder, context) for folder in self._built(context.folder).indexes]
        keys = Counter(member.key for files in indexes for _, member in files.all_members())
        for files in indexes:
            index = files.require()
            prefix = f"{index.name}:" if len(indexes) > 1 else ""
            last, place, container = None, 0, container_of(index).name
            ids = {label.name: label.id for label in index.labels}
            depth = " 16 bits" if has_wide_ids(index.spec, index.labels) else ""
            for slot, member in files.all_members():
                last, place = slot, place + 1 if slot == last else 0
                shard, annotation = index.shard(slot), f"{index.spec_hash}{member.annotation}{depth}"
                path = str(part.root / shard.name)
                record = ShardRecord(
                    path,
                    place,
                    member.size,
                    member.hash,
                    shard_hash=shard.xxh3,
                    annotation=annotation,
                    container=container,
                )
                # Several sources of the other dataset can have one key, and here they are one source.
                key = member.key if keys[member.key] == 1 else f"{prefix}{member.source}:{member.key}"
                copied = CopiedRecord(
                    key, record, label=member.label, split=slot.split, box_labels=member.boxes, number=member.source_id
                )
                copied.signature = member.signature
                if context.layout.has_mask:
                    copied.mask_classes = {ids[name]: name for name in member.boxes}
                yield copied

    def _declare(self, folder: Path, context: SourceContext) -> IndexFiles:
        dependency = context.files.watch(folder / INDEX)  # it holds the hashes of its lists
        files = require_index(folder)
        dependency.value = digest(files.data or b"")
        index, declared = files.require(), context.declared
        for label in index.labels:
            context.declare(label.name, label.id)
            if label.text:
                declared.texts.setdefault(label.name, label.text)
        declared.box_classes |= {label.name: label.id for label in index.box_labels}
        shards = self._built(context.folder).shards
        add_features(declared.features, with_extensions_found(index, shards, context.config.shards.format))
        for topic, subject in topics_for_a_copy(files):
            context.indexed.record(topic, subject, "")
        return files


def _siblings(folder: Path) -> dict[str, Path]:
    return {nfc(file.parent.name): file.parent for file in folder.parent.glob(f"*/{FILE_NAME}")}


def _folders_of(dataset: Path) -> Iterator[Path]:
    yield from (dataset.resolve(), (dataset / "records").resolve())
    with contextlib.suppress(TfbuildError):  # its wrong settings are its own build's to report
        yield output_of(dataset).resolve()


SOURCE = OtherDataset


# Detects another tfbuild dataset. The match is certain if the path is that dataset, and doubtful if it holds one.


def detect(tree: FileTree) -> Proposal:
    may_be_dataset = tree.path == tree.root or tree.path.name in (FILE_NAME, INDEX)
    if may_be_dataset and (tree.system.is_file(tree.root / FILE_NAME) or tree.root in tree.root_tree.output_folders):
        return Proposal("dataset", [ProposedSource(tree.root)])
    return Proposal("dataset", [ProposedSource(folder) for folder in tree.output_folders], doubtful=True)
