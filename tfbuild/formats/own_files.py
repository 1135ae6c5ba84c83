"""Gives each example the files that `[features]` names, and a key if its source has none. This is for every format."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from tfbuild.formats.base import Part, Source, refuse_url
from tfbuild.formats.blocks import key_of
from tfbuild.formats.context import SourceContext
from tfbuild.fs.file_system import MAX_BYTES, join_path, locate
from tfbuild.kinds.files import KINDS
from tfbuild.kinds.layouts import Role
from tfbuild.model.examples import Example
from tfbuild.model.names import STEM, extension
from tfbuild.model.problems import BadExample, Reason
from tfbuild.text import nfc, some

_KEY_LENGTH = 16


class _Pattern(NamedTuple):
    """A `path` such as depth/{stem}_d.png. The subfolders of a stem are repeated in the folder."""

    folder: str
    before: str
    after: str  # if it ends in .*, any extension fits

    def path_of(self, stem: str) -> str:
        folders, slash, name = stem.rpartition("/")
        return f"{self.folder}/{folders}{slash}{self.before}{name}{self.after}"


class OwnFiles:
    def __init__(self, source: Source, part: Part, context: SourceContext) -> None:
        self._source, self._root, self._context, layout = source, str(part.root), context, context.layout
        self._roles = [role for role in layout.roles if role.field and not role.path]
        self._patterns = {role: _pattern(context.files.locate(role.path)) for role in layout.roles if role.path}
        self._texts = [feature.field for feature in layout.features if feature.is_text]
        self.has_companions = bool(self._patterns) and not source.names_its_images  # among the files that it lists
        self._by_stem = cache(self._list_by_stem)

    def complete(self, example: Example) -> None:
        """Raises BadExample."""
        if example.is_keyless:
            example.key = self._key_of(example)
        if example.encoded is not None and (main := self._context.layout.main):
            example.encoded = self._file(main, example.encoded, (example.fields or {}).get(f"{main.name}/rate"))
        if not (self._roles or self._patterns):
            return
        example.fields = fields = dict(example.fields or {})
        for role in self._roles:
            if (value := fields.get(role.field)) not in (None, ""):
                rate = fields.get(f"{role.field}/rate")
                fields[role.field] = self._path(value) if isinstance(value, str) else self._file(role, value, rate)
        for role, pattern in self._patterns.items():
            fields[role.field] = self._companion(role, pattern, example)

    def _key_of(self, example: Example) -> str:
        """The path of its first file, or else a hash of its texts. A new label is then no new example."""
        fields = example.fields or {}
        first = example.encoded or example.path
        for role in self._roles:
            first = first or fields.get(role.field, "")
        if first and isinstance(first, str):
            path = first.removeprefix(f"{self._root}/")
            return posixpath.basename(path) if path.startswith("/") else path
        texts = list(map(fields.get, self._texts))
        if self._context.config.step:  # which may return the texts that the source lacks
            texts = [each for each in texts if each is not None]
        return key_of(first or (texts if any(texts) else sorted(fields.items())))[:_KEY_LENGTH]

    def _path(self, written: str) -> str:
        try:
            refuse_url("file", written)
        except ValueError as error:
            raise BadExample(f"its {error}") from None
        if "\0" in written:
            raise BadExample("its file name has a NUL in it. Correct it", Reason.INVALID_TEXT)
        is_elsewhere = "://" in written or written.startswith("~")
        return str(locate(self._context.folder, written)) if is_elsewhere else os.path.normpath(written)

    def _file(self, role: Role, value: Any, rate: Any) -> bytes:
        try:
            if len(data := KINDS[role.kind].as_file(value, rate)) >= MAX_BYTES:
                raise BadExample("is over the limit of 512 MiB for a file. Divide it", Reason.TOO_LARGE)
        except BadExample as error:
            text, reason, setting = role.explained(error.problem)
            raise BadExample(
                f"its {role.name} {text.replace('NAME', role.field or role.name)}", reason, setting
            ) from None
        return data

    # Files that are found by the example's name

    def _companion(self, role: Role, pattern: _Pattern, example: Example) -> str:
        name = example.path if self._source.keys_are_ids and example.path else example.key
        is_file_name = extension(name) and (example.is_keyless or extension(name) == extension(example.path))
        path = pattern.path_of(name.rpartition(".")[0] if is_file_name else name)
        own = join_path(self._root, example.path)
        if "\0" in path:
            raise BadExample("its name has a NUL in it. Correct it", Reason.INVALID_TEXT)
        if path.endswith(".*"):
            fits = [each for each in self._files_named(path.removesuffix(".*")) if each != own]
            if len(fits) > 1:
                names = some([posixpath.basename(each) for each in fits])
                raise BadExample(f"several files could be its {role.name} ({names}). Keep one", Reason.AMBIGUOUS_NAME)
            path = fits[0] if fits else path
        if path == own:
            raise BadExample(f"would be its own {role.name}. Add the file that it belongs to, or remove it")
        return path

    def is_companion(self, example: Example) -> bool:
        """Whether a file that a source has found by listing belongs to the example beside it, and is none itself."""
        return any(self._has_owner(pattern, join_path(self._root, example.path)) for pattern in self._patterns.values())

    def _has_owner(self, pattern: _Pattern, path: str) -> bool:
        below = path.removeprefix(f"{pattern.folder}/")
        folders, slash, name = below.rpartition("/")
        after = pattern.after.replace(".*", f".{name.rpartition('.')[2]}")
        if below == path or not (name.startswith(pattern.before) and name.endswith(after)):
            return False
        stem = name[len(pattern.before) : len(name) - len(after)]
        tops = {pattern.folder, str(self._context.files.glob_base(self._source.path))}
        named = (Path(each) for top in tops for each in self._files_named(f"{top}/{folders}{slash}{stem}"))
        return any(str(each) != path and self._context.files.is_image(each.parent, each.name) for each in named)

    def _files_named(self, stem: str) -> Iterator[str]:
        """Yields the files whose path is this one and an extension."""
        self._context.blocks.read_every_time()
        folder, _, name = stem.rpartition("/")
        return (f"{folder}/{each}" for each in self._by_stem(folder).get(nfc(name), ()))

    def _list_by_stem(self, folder: str) -> dict[str, list[str]]:
        files, found = self._context.files, defaultdict(list)
        for name in files.listing(Path(folder)).files if files.is_folder(Path(folder)) else ():
            found[nfc(name.rpartition(".")[0])].append(name)
        return found


def _pattern(path: Path) -> _Pattern:
    start, _, after = str(path).rpartition(STEM)
    folder, _, before = start.rpartition("/")
    return _Pattern(folder, before, after)
