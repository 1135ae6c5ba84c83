"""The base class of every input format.

A format is a subclass of `Source`. Its fields are the keys of its `[[source]]` table, and it must implement `read`.
The scan then applies `include`, `exclude`, `split` and `[labels]`, checks the images, and caches the result.
A format whose files name their images starts from `annotation_files.py` and `named_images.py`.
"""

import fnmatch
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import ClassVar

from msgspec import Struct

from tfbuild.errors import ConfigError
from tfbuild.formats.blocks import Reading
from tfbuild.formats.context import SourceContext
from tfbuild.fs.file_system import BUCKET_SCHEMES, leads_into_store
from tfbuild.fs.source_files import SourceFiles
from tfbuild.model.examples import Example, Rejected
from tfbuild.model.index import RecordSpec
from tfbuild.model.names import split_problem
from tfbuild.model.problems import BadExample
from tfbuild.model.settings import Config, Settings
from tfbuild.text import nfc


class Part(Struct, frozen=True):
    """A piece of a source that is read, or skipped as unchanged, as a whole. No key is in two parts."""

    name: str  # unique within the source
    root: Path  # what its examples' paths are relative to
    label: str | None = None  # the class and the split of all its examples, if the part decides them
    split: str | None = None


class Source(Settings, frozen=True, kw_only=True):
    """One `[[source]]` table of `dataset.toml`, and the code that reads its data."""

    format: str
    path: str
    name: str | None = None
    split: str | None = None
    include: str | tuple[str, ...] = ()
    exclude: str | tuple[str, ...] = ()
    labelled: bool = True
    lfs: bool = False
    encoding: str | None = None  # of its text files and of the names in its zips, unless they say what they are
    resplit: bool = False  # its files and folders are not held out, although they are named so
    override: bool = False  # its examples are corrections, which replace the labels of other sources' examples

    layout: ClassVar[str] = "classification"  # of the records, unless the dataset sets one
    filters_its_files: ClassVar[bool] = False  # else `include` and `exclude` are tried on each example
    copies_records: ClassVar[bool] = False  # it yields finished records, and has a `finished_spec`
    reaches_anywhere: ClassVar[bool] = False  # its images may be in an archive or a bucket that no setting names
    names_its_images: ClassVar[bool] = False  # an example then depends on whether its image exists
    keys_are_ids: ClassVar[bool] = False  # so companion files go by the path of the example's own file

    def __post_init__(self) -> None:
        refuse_url("path", self.path)
        if not self.path or re.search(r"[\x00-\x1f]", self.path):
            raise ValueError(f"path = {self.path!r} is empty or has a control character. Write / between folders")
        if self.split is not None and (problem := split_problem(self.split)):
            raise ValueError(f'split = "{self.split}" {problem}')
        if self.override and (self.copies_records or not self.labelled):
            raise ValueError("override takes labels from annotations, and this source has none. Remove it")

    @property
    def title(self) -> str:
        """The source's name in the index and in messages."""
        return nfc(self.name or self.split or re.split(r"[/\\]", self.path.rstrip("/\\"))[-1])

    @property
    def last_duplicate_wins(self) -> bool:
        """Whether a key that comes twice keeps its last input. Otherwise differing inputs are rejected."""
        return False

    @property
    def is_stored(self) -> bool:
        """Whether its path leads into an archive or a bucket."""
        return leads_into_store(self.path)

    @property
    def has_box_masks(self) -> bool:
        """Whether its boxes come with outlines, which the records are to hold as masks."""
        return False

    def default_layout(self, files: SourceFiles) -> str:
        """Returns `layout`, unless the data decides it. This runs on every build, so it must read little."""
        return self.layout

    def choose_layout(self, files: SourceFiles, config: Config, built: str | None) -> str:
        """Returns `default_layout`. A source that cannot tell quickly may go by `built`, which is the index's."""
        return self.default_layout(files)

    def finished_spec(self, folder: Path) -> RecordSpec | None:
        """Returns how the records were made, if the source copies finished ones. `folder` is the dataset's."""
        return None

    def upstream(self, folder: Path) -> Path | None:
        """Returns the folder of a dataset that must be built first."""
        return None

    def parts(self, context: SourceContext) -> Iterable[Part]:
        """Divides the source into parts; by default there is one. This runs on every build, so it must read little."""
        return [Part("", context.folder)]

    def read(self, part: Part, context: SourceContext) -> Reading:
        """Yields the part's inputs. It is called again only after a change to what it read through `context.files`.

        Yield `Rejected` for one bad example, and raise TfbuildError for a file that cannot be read at all.
        Yield `Block`s in place of the inputs to have only the changed ones read again.
        """
        raise NotImplementedError

    def wanted(self) -> Callable[..., bool]:
        """Returns a test of whether `include` and `exclude` keep the example with this key and path."""
        included, excluded = glob_matcher(self.include), glob_matcher(self.exclude)

        def is_wanted(*names: str) -> bool:
            if excluded and any(excluded(nfc(name)) for name in names):
                return False
            return not included or any(included(nfc(name)) for name in names)

        return is_wanted

    def excluded(self) -> Callable[[str], object]:
        """Returns a test of whether `exclude` matches a path."""
        matches = glob_matcher(self.exclude)
        return lambda path: matches and matches(nfc(path))

    def require_layout(self, context: SourceContext, what: str, layout: str, *, fits: bool) -> None:
        """Raises ConfigError unless the dataset's layout `fits` what the source has. `layout` names one that does."""
        if self.labelled and not fits:
            raise ConfigError(
                f'the source "{self.title}" has {what}, which the {context.layout.name} layout cannot hold. '
                f'Set layout = "{layout}".'
            )


def example_of(found: Example | Rejected) -> Example:
    return found.example if isinstance(found, Rejected) else found


def annotated(found: Example | Rejected, annotate: Callable[[Example], None]) -> Example | Rejected:
    """Lets `annotate` fill in the example, and rejects it if that raises BadExample. An earlier problem is kept."""
    example = example_of(found)
    try:
        annotate(example)
    except BadExample as error:
        return found if isinstance(found, Rejected) else Rejected(example, error.problem)
    return found


def refuse_url(key: str, path: str) -> None:
    """Raises ValueError, as `__post_init__` must, if the setting `key` is a URL, unless it is a bucket's."""
    if path.startswith(BUCKET_SCHEMES):
        if not re.match(r"..://[\w.-]+(/|$)", path, re.ASCII):  # it is not quoted, since it may hold a secret
            raise ValueError(f'{key} has no usable bucket. Write it like "s3://bucket/prefix", without credentials')
    elif re.match(r"[A-Za-z][\w+.-]+://", path):
        raise ValueError(f"{key} is a URL, but not of s3:// or gs://. Download or mount the data first")


def glob_matcher(patterns: str | tuple[str, ...]) -> Callable[[str], object] | None:
    """Returns a test for paths, or None if there are no patterns. As in `.gitignore`, a pattern also matches
    everything below a folder, and one without a slash matches at any depth.
    """
    expressions = []
    for pattern in (patterns,) if isinstance(patterns, str) else patterns:
        pattern = nfc(pattern).replace("\\", "/").removeprefix("./").rstrip("/")
        spellings = {pattern, pattern.replace("**/", ""), pattern.replace("[", "[[]")}
        starts = ("",) if "/" in pattern else ("", "*/")
        expressions += [fnmatch.translate(f"{a}{each}{z}") for each in spellings for a in starts for z in ("", "/*")]
    return re.compile("|".join(expressions)).match if expressions else None
