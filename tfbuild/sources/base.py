"""What every source has: the common keys of `[[source]]`, and the methods that a format fills in."""

import fnmatch
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import ClassVar

from msgspec import Struct

from tfbuild.config.settings import Settings
from tfbuild.fs.source_files import SourceFiles
from tfbuild.model.examples import Example, Input, Rejected
from tfbuild.model.index import RecordSpec
from tfbuild.model.names import split_problem
from tfbuild.model.problems import BadExample
from tfbuild.sources.context import SourceContext
from tfbuild.text import nfc


class Part(Struct, frozen=True):
    """A piece of a source that is read, or skipped as unchanged, as a whole. No two parts share a key."""

    name: str
    root: Path  # what its examples' paths are relative to
    label: str | None = None
    split: str | None = None


class Source(Settings, frozen=True, kw_only=True):
    format: str
    path: str
    name: str | None = None
    split: str | None = None
    include: str | tuple[str, ...] = ()
    exclude: str | tuple[str, ...] = ()
    labelled: bool = True

    layout: ClassVar[str] = "classification"
    filters_its_files: ClassVar[bool] = False  # else `include` and `exclude` are tried on each example

    def __post_init__(self) -> None:
        refuse_url("path", self.path)
        if not self.path or re.search(r"[\x00-\x1f]", self.path):
            raise ValueError(f"path = {self.path!r} is empty or has a control character. Write / between folders")
        if self.split is not None and (problem := split_problem(self.split)):
            raise ValueError(f'split = "{self.split}" {problem}')

    @property
    def title(self) -> str:
        """The name that the index knows it by."""
        return nfc(self.name or self.split or re.split(r"[/\\]", self.path.rstrip("/\\"))[-1])

    @property
    def last_duplicate_wins(self) -> bool:
        return False

    def default_layout(self, files: SourceFiles) -> str:
        """`folder` is the dataset's. This runs on every build, so it reads little."""
        return self.layout

    def finished_spec(self, folder: Path) -> RecordSpec | None:
        """For a source of finished records, what shaped them."""
        return None

    def upstream(self, folder: Path) -> Path | None:
        """The folder of a dataset that must be built first."""
        return None

    def parts(self, context: SourceContext) -> Iterable[Part]:
        """This runs on every build, so it reads little."""
        return [Part("", context.folder)]

    def read(self, part: Part, context: SourceContext) -> Iterator[Input]:
        """Every file is reached through `reader`, which notes what this part depends on."""
        raise NotImplementedError


def annotated(found: Example | Rejected, annotate: Callable[[Example], None]) -> Example | Rejected:
    """Lets `annotate` fill in the example, and rejects it if that raises BadExample. An earlier problem is kept."""
    example = found.example if isinstance(found, Rejected) else found
    try:
        annotate(example)
    except BadExample as error:
        return found if isinstance(found, Rejected) else Rejected(example, error.problem)
    return found


def refuse_url(key: str, path: str) -> None:
    if re.match(r"[A-Za-z][\w+.-]+://", path):
        raise ValueError(f'{key} = "{path}" is a URL. Sources are local: download or mount the data first')


def glob_matcher(patterns: str | tuple[str, ...]) -> Callable[[str], object] | None:
    """Matches a path, a folder above it or, as in `.gitignore`, a pattern without a slash at any depth."""
    expressions = []
    for pattern in (patterns,) if isinstance(patterns, str) else patterns:
        pattern = nfc(pattern).replace("\\", "/").removeprefix("./").rstrip("/")
        spellings = {pattern, pattern.replace("**/", ""), pattern.replace("[", "[[]")}
        starts = ("",) if "/" in pattern else ("", "*/")
        expressions += [fnmatch.translate(f"{a}{each}{z}") for each in spellings for a in starts for z in ("", "/*")]
    return re.compile("|".join(expressions)).match if expressions else None
