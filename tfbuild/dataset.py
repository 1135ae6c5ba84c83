"""A dataset: its settings, its sources, and where its files are."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from msgspec.structs import asdict, replace

from tfbuild.errors import ConfigError, explained
from tfbuild.formats import parse_sources
from tfbuild.formats.base import Source, glob_matcher
from tfbuild.formats.blocks import inputs_of
from tfbuild.formats.context import Indexed, SourceContext
from tfbuild.fs.disk import names_in
from tfbuild.fs.file_system import LOCAL_DISK, FileSystem, leads_into_store, locate
from tfbuild.fs.source_files import SourceFiles
from tfbuild.hashing import digest_of
from tfbuild.index.files import IndexFiles
from tfbuild.kinds.base import Rules
from tfbuild.kinds.files import own_extensions
from tfbuild.kinds.layouts import (
    Layout,
    check_container,
    check_copies,
    layout_of,
    record_spec_of,
    spec_of_copies,
    with_box_masks,
)
from tfbuild.labels.vocabulary import Vocabulary, read_vocabulary
from tfbuild.model.examples import Declared
from tfbuild.model.index import FORMAT, MINOR, BuildSettings, Index, RecordSpec
from tfbuild.model.names import IMAGE_EXTENSIONS, extension
from tfbuild.model.settings import FILE_NAME, Config, DatasetPaths, ImageSettings
from tfbuild.model.settings_file import read_config
from tfbuild.publish.output import Output
from tfbuild.text import nfc, shown

_PATHS = ("path", "images", "masks", "list", "classes", "file", "names")  # the settings that name inputs


class Dataset:
    def __init__(
        self,
        name: str,
        folder: Path,
        config: Config,
        sources: list[Source],
        paths: DatasetPaths,
        reshard_all: bool = False,
    ) -> None:
        """Paths in the settings are relative to `folder`. `reshard_all` reshards after every change."""
        self.name, self.folder, self.config, self.sources, self.paths = name, folder, config, sources, paths
        self.reshard_all = reshard_all
        self.file_system = self._file_system()  # where the sources are read
        self.index_files: IndexFiles | None = None  # the index that the sources are read against

    def _file_system(self) -> FileSystem:
        tables = (*self.config.source, asdict(self.config.labels), *map(asdict, self.config.features.values()))
        roots = [
            (str(locate(self.folder, value)), table.get("encoding"))
            for table in tables
            for key, value in table.items()
            if key in _PATHS and isinstance(value, str) and leads_into_store(value)
        ]
        if not roots and not any(source.reaches_anywhere for source in self.sources):
            return LOCAL_DISK
        from tfbuild.fs.mounts import Mounts

        anywhere = [("", source.encoding) for source in self.sources if source.reaches_anywhere]
        encodings = [(root, encoding) for root, encoding in roots + anywhere if encoding]
        return Mounts([root for root, _ in roots], self.paths.source_copies, self.paths.store, encodings)

    @classmethod
    def load(cls, folder: Path) -> "Dataset":
        folder = locate(Path.cwd(), str(folder))
        if not (folder / FILE_NAME).is_file():
            raise ConfigError(f"{shown(folder)} has no {FILE_NAME}. Give a dataset's folder.")
        config = read_config(folder / FILE_NAME)
        records = folder / "records"
        with _naming(folder / FILE_NAME):
            sources = parse_sources(config.source)
            output = records if config.output is None else _output_folder(folder, config.output, sources)
        return cls(nfc(folder.name), folder, config, sources, DatasetPaths(records, output))

    @property
    def has_settings_file(self) -> bool:
        """False for the commands that need no `dataset.toml`. Their messages must not advise a setting."""
        return not self.paths.is_drop_in

    @property
    def originals(self) -> list[Source]:
        """The sources that give examples, and not corrections."""
        return [source for source in self.sources if not source.override]

    @property
    def has_corrections(self) -> bool:
        return any(source.override for source in self.sources)

    def output(self, trust_stamps: bool = True) -> Output:
        return Output(self.paths, self.name, self.config.shards.template, trust_stamps)

    def upstream(self) -> list[Path]:
        """The datasets that it copies from, and that are built first."""
        return [folder for source in self.sources if (folder := source.upstream(self.folder))]

    @contextmanager
    def naming_settings_file(self) -> Iterator[None]:
        """Puts the name of `dataset.toml` in front of errors about settings that prove wrong only against the data."""
        with _naming(None if self.paths.is_drop_in else self.folder / FILE_NAME):
            yield

    @cached_property
    def spec(self) -> RecordSpec:
        config = self.config
        finished = {source.title: source.finished_spec(self.folder) for source in self.originals}
        first = next(iter(finished.values()))
        if config.step and (copying := [name for name, theirs in finished.items() if theirs]):
            raise ConfigError(
                f'[[step]] cannot change the records that the source "{copying[0]}" copies. '
                "Give the step to the dataset that makes them."
            )
        if first and all(finished.values()):
            spec = spec_of_copies(first, config)
        else:
            layout = config.layout or (first.layout if first else self._default_layout())
            spec = record_spec_of(self._with_box_masks(layout, finished), config)
        for name, theirs in finished.items():
            if theirs:
                check_copies(name, theirs, spec, config.layout, only_copies=all(finished.values()))
        check_container(spec, config.shards.format)
        return spec

    def _default_layout(self) -> str:
        index = self.index_files.index if self.index_files else None
        first, built = self.originals[0], index.spec.layout if index else None
        return first.choose_layout(self._files(first), self.config, built)

    def _with_box_masks(self, layout: str, finished: dict[str, RecordSpec | None]) -> str:
        """Returns the layout with a mask for each box, if the sources ask for that."""
        if not (asking := next((source for source in self.sources if source.has_box_masks), None)):
            return layout
        layout = with_box_masks(layout, asking.title)
        for source in self.sources:
            if source.labelled and not source.has_box_masks and not finished.get(source.title):
                raise ConfigError(
                    f'the source "{asking.title}" has masks = true, and "{source.title}" has not. '
                    "Trainers need a mask for every box, so set it on both or on neither."
                )
        return layout

    @cached_property
    def copying_sources(self) -> list[str]:
        """The names of the sources that copy finished records."""
        return [source.title for source in self.sources if source.copies_records]

    @cached_property
    def converts_copies(self) -> bool:
        """Whether `[images]` applies to other datasets' records. Beside sources of images, it is only theirs."""
        images = replace(self.config.images, flatten=False)  # which changes no record
        return images != ImageSettings() and len(self.copying_sources) == len(self.originals)

    @cached_property
    def layout(self) -> Layout:
        return layout_of(self.spec)

    @property
    def uses_zlib(self) -> bool:
        """Whether the shards hold zlib's output, which may differ between its versions."""
        return self.config.shards.compression == "gzip" or self.layout.makes_pngs

    @cached_property
    def vocabulary(self) -> Vocabulary:
        index = self.index_files.index if self.index_files else None
        indexed = {label.name for label in index.labels} if index else set()
        layout = self.layout
        vocabulary = read_vocabulary(
            self.config.labels,
            self.folder,
            layout.first_id,
            boxes=layout.has_boxes,
            indexed=indexed,
            system=self.file_system,
        )
        layout.check_ids([vocabulary.first_id, *(vocabulary.ids or {}).values()])
        return vocabulary

    def rules(self, declared: Declared) -> Rules:
        vocabulary = self.vocabulary
        return Rules(
            config=self.config,
            spec=self.spec,
            layout=self.layout,
            texts=declared.texts,
            legends=declared.legends,
            resolve=vocabulary.resolve,
            renames=bool(vocabulary.rename or vocabulary.texts),
            converts_copies=self.converts_copies,
            has_classes=declared.has_classes,
            folder=str(self.folder),
        )

    def context(self, source: Source) -> SourceContext:
        """What a source is read through. Each reading needs a new one, since it records what was read."""

        def new() -> SourceContext:
            files = self._files(source)
            return SourceContext(files, config=self.config, layout=self.layout, vocabulary=self.vocabulary)

        def read_keys() -> set[str]:
            readings = ((part, new()) for part in source.parts(new()))
            return {nfc(each.key) for part, own in readings for each in inputs_of(source.read(part, own), own.files)}

        context = new()
        context.indexed = Indexed(self.index_files, source.title, [each.title for each in self.originals], read_keys)
        return context

    def _files(self, source: Source) -> SourceFiles:
        excluded, encoding = glob_matcher(source.exclude), source.encoding
        files = SourceFiles(self.folder, self.file_system, outputs=self._outputs, excluded=excluded, encoding=encoding)
        files.extensions = own_extensions(self.config)
        return files

    @cached_property
    def _outputs(self) -> tuple[Path, ...]:
        # A drop-in command owns only its own prefix in the output folder.
        return () if self.paths.is_drop_in else (self.paths.records.resolve(), self.paths.output.resolve())

    def blank_index(self) -> Index:
        """Today's settings, and no examples."""
        config, spec = self.config, self.spec
        settings = BuildSettings(
            seed=config.seed,
            shuffle=config.shards.shuffle,
            ratios=config.splits.ratios,
            group=config.splits.group,
            compression=config.shards.compression,
            check=config.images.check,
            first_id=self.vocabulary.first_id,
            renumber=config.labels.renumber,
            offsets=config.shards.offsets,
            container=config.shards.format,
        )
        # Unset values are left out, so that a setting added in a later release makes nothing stale.
        images = {key: value for key, value in spec.images.items() if value is not None}
        own = {key: {k: v for k, v in feature.items() if v is not None} for key, feature in spec.own_features.items()}
        spec_hash = digest_of(spec.layout, spec.revision, images, own)
        return Index(FORMAT, self.name, "", spec, spec_hash, settings, {}, {}, {}, [], [], "", "", {}, MINOR)


def _output_folder(folder: Path, written: str, sources: list[Source]) -> Path:
    if "://" in written or "\0" in written:
        raise ConfigError("output is a URL, or no path. Build into a local folder, and push to a [remote].")
    output = locate(folder, written)
    real = os.path.realpath(output)
    if real == os.path.realpath(folder / "records"):
        return folder / "records"
    if os.path.lexists(output) and not output.is_dir():
        raise ConfigError(f'output = "{written}" is not a folder. Choose another, or mount its disk.')
    with explained(output):
        has_images = any(extension(name) in IMAGE_EXTENSIONS for name in names_in(output))
    if has_images or any(real == os.path.realpath(locate(folder, source.path)) for source in sources):
        raise ConfigError(f'output = "{written}" is a source, or holds images. Give the shards a folder of their own.')
    return output


@contextmanager
def _naming(path: Path | None) -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        if path is None or f"{FILE_NAME}: " in str(error):
            raise
        raise ConfigError(f"{shown(path)}: {error}") from None
