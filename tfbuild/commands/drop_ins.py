"""The commands that replace common scripts, and so need no `dataset.toml`: `create`, `imagenet` and `merge`."""

import operator
import os
import posixpath
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from tfbuild.commands.build import Build, BuildResult
from tfbuild.dataset import Dataset
from tfbuild.errors import ConfigError, explained
from tfbuild.executors import create_executor
from tfbuild.formats import parse_sources
from tfbuild.formats.base import Part, Source
from tfbuild.formats.context import SourceContext
from tfbuild.formats.manifest import Manifest, entry_key, entry_reader, known_names, with_classes, with_images
from tfbuild.formats.named_images import NamedImages
from tfbuild.formats.records import Records
from tfbuild.fs.file_system import locate
from tfbuild.listener import Listener
from tfbuild.model.examples import Input
from tfbuild.model.names import MAX_SHARDS, name_problem, split_problem
from tfbuild.model.settings import DatasetPaths
from tfbuild.model.settings_file import parse_config
from tfbuild.parsing.json_files import MAX_DEPTH
from tfbuild.readers.tensorflow_io import unconverted
from tfbuild.text import nfc, printable

Entry = TypeVar("Entry", bound=Mapping[str, Any])


def drop_in(
    name: str,
    output: str | Path,
    settings: dict[str, Any],
    *,
    sources: list[Source] | None = None,
    reshard_all: bool = False,
) -> Dataset:
    """Makes a dataset from what `dataset.toml` would say, with paths relative to the working folder.

    If `sources` are given, they replace those of `settings`.
    """
    if "://" in str(output):
        raise ConfigError(f"{output} is a URL. Build into a local folder, and upload the shards from there.")
    if problem := name_problem(name):
        raise ConfigError(f'"{name}" {problem}.')
    config, folder = parse_config(settings), Path.cwd()
    paths = DatasetPaths.of_drop_in(locate(folder, str(output)), name)
    return Dataset(name, folder, config, sources or parse_sources(config.source), paths, reshard_all)


def _limit_shards(shards: int, message: str) -> None:
    """The settings would refuse the count too, but in words about a `dataset.toml`."""
    if shards > MAX_SHARDS:
        raise ConfigError(message.format(shards=shards, most=MAX_SHARDS))


def build_drop_in(dataset: Dataset, listener: Listener, threads: int | None = None) -> BuildResult:
    with closing(create_executor(threads)) as executor:
        return Build(dataset, executor, listener).run()


# `tfbuild create` and `tfbuild.create`: shards from a manifest


class ManifestFile(Manifest, frozen=True):
    """A manifest whose file names are taken exactly, since the working folder may be too large to search."""

    def find(self, images: NamedImages, name: str, key: str) -> str:
        return _exactly(name, key)


class _InMemory(Source, frozen=True, kw_only=True):
    """A manifest whose entries are Python objects."""

    entries: list[Any]

    def read(self, part: Part, context: SourceContext) -> Iterator[Input]:
        context.files.never_cache()
        reader = entry_reader(context, self.labelled)
        survey = reader.survey(map(_plain, self.entries))
        reader = with_classes(reader, [survey], map(_plain, self.entries), context)
        reader = reader.only_for(survey, known_names(context.vocabulary))
        return with_images((reader.example(_plain(entry), "") for entry in self.entries), _exactly)


class _Warnings(Listener):
    def warn(self, text: str) -> None:
        print("warning:", "\n".join(map(printable, text.split("\n"))), file=sys.stderr)


@unconverted
def create(
    dataset: Iterable[Entry],
    dataset_name: str,
    output_directory: str | os.PathLike[str],
    num_shards: int,
    num_threads: int,
    shuffle: bool = True,
) -> list[Entry]:
    """Writes manifest entries to `DATASET_NAME-00000-of-0000N`, or brings those shards up to date.

    Returns the entries that were left out, and lists them on standard error. Raises TfbuildError.
    """
    if isinstance(dataset, str | bytes | Mapping) or not isinstance(dataset, Iterable):
        raise ConfigError(
            f"dataset is a {type(dataset).__name__}. Give a list of entries, each with a filename and id."
        )
    shards, threads = _count("num_shards", num_shards), _count("num_threads", num_threads)
    entries = list(dataset)
    source = _InMemory(format="manifest", path=".", split=checked_prefix(dataset_name), entries=entries)
    with explained():
        result = build_shards(
            source, os.fspath(output_directory), _Warnings(), shards=shards, threads=threads, shuffle=bool(shuffle)
        )
    left_out = set(result.skipped)
    keys = (nfc(entry_key(_plain(entry))) for entry in entries if left_out)
    return [entry for entry, key in zip(entries, keys, strict=False) if left_out & {key, printable(key)}]


def checked_prefix(prefix: str) -> str:
    if problem := split_problem(prefix) if isinstance(prefix, str) else "is not text":
        raise ConfigError(f'the prefix "{prefix}" {problem}.')
    return prefix


def build_shards(
    source: Source, output: str, listener: Listener, *, shards: int, threads: int | None, shuffle: bool
) -> BuildResult:
    _limit_shards(shards, "{shards:,} shards are too many. Choose at most {most:,}.")
    settings = {
        "source": {"format": source.format, "path": source.path, "split": source.split},
        "layout": "annotated",
        "on_error": "skip",
        "shards": {"count": shards, "shuffle": shuffle},
    }
    return build_drop_in(drop_in(source.title, output, settings, sources=[source]), listener, threads)


def _count(name: str, value: Any) -> int:
    if not hasattr(value, "__index__") or operator.index(value) < 1:
        raise ConfigError(f"{name} is {value!r}. Give a whole number above 0.")
    return operator.index(value)


def _exactly(name: str, key: str) -> str:
    """Returns the image's path. The scan checks that the file exists, and notices when a missing one returns."""
    return name if "\\" not in name or os.path.exists(name) else posixpath.normpath(name.replace("\\", "/"))


def _plain(value: Any, depth: int = 0) -> Any:
    """Converts numpy values, tuples, paths and the like to the types of JSON, or to bytes."""
    if value is None or type(value) in (str, int, float, bool, bytes):
        return value
    if depth >= MAX_DEPTH:
        raise ConfigError(f"an entry is nested more than {MAX_DEPTH} deep, or holds itself. Flatten it.")
    if isinstance(value, Mapping):
        return {str(key): _plain(each, depth + 1) for key, each in value.items()}
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if hasattr(value, "tolist"):
        return _plain(value.tolist(), depth + 1)
    if isinstance(value, list | tuple | range):
        return [_plain(each, depth + 1) for each in value]
    for kind in (int, float):  # their subclasses, such as an IntEnum
        if isinstance(value, kind):
            return kind(value)
    return str.__str__(value) if isinstance(value, str) else str(value)


# `tfbuild merge`: any record files as a dataset, which is resharded evenly whenever they change


class _Inputs(Records, frozen=True, kw_only=True):
    output: Path  # the shards' folder, resolved, and the start of their names

    how_to_salvage: ClassVar[str] = "add --salvage"

    def report_clashes(self, clashes: list[str], context: SourceContext) -> None:
        """A merge is asked for a copy of these very payloads, whatever they mean."""
        for clash in clashes:
            context.warn(f"{clash}. Records are copied as they are, so those classes share an id")

    def is_output(self, path: Path, context: SourceContext) -> bool:
        """Goes by the name alone. Such a file that tfbuild did not write stops the build, so none is overwritten."""
        pattern = re.escape(str(self.output)) + r"-\d+-of-\d+"
        return bool(re.fullmatch(pattern, str(context.files.system.real_path(path))))


def merged_dataset(inputs: str, output_file: str, *, shards: int, shuffle: bool, salvage: bool) -> Dataset:
    folder, name = os.path.split(output_file)
    if name in ("", ".", ".."):
        example = os.path.join(output_file, "all")
        raise ConfigError(f'--output_file "{output_file}" is a folder. Add how the shards\' names start: {example}')
    _limit_shards(shards, "--num_shards is {shards:,}. Give at most {most:,}.")
    try:
        source = _Inputs(
            format="records",
            path=inputs,
            name="records",
            split="merged" if split_problem(name) else name,
            salvage=salvage,
            output=locate(Path.cwd(), folder).resolve() / name,
        )
    except ValueError as error:
        raise ConfigError(f"--path_to_records: {error}.") from None
    settings = {
        "source": {"format": "records", "path": inputs, "salvage": salvage},
        "shards": {"count": shards, "shuffle": shuffle, "name": "{dataset}-{index:05d}-of-{count:05d}"},
    }
    return drop_in(name, output_file if "://" in output_file else folder, settings, sources=[source], reshard_all=True)
