"""Finds the shard files on disk and moves them into place. A file is matched by its content, whatever its name."""

import os
import re
import string
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct

from tfbuild.containers import container_named_by
from tfbuild.containers.base import Container
from tfbuild.containers.tfrecord import detect_compression
from tfbuild.errors import TfbuildError
from tfbuild.fs import disk
from tfbuild.model.index import Index, Shard
from tfbuild.model.settings import DatasetPaths
from tfbuild.publish.ownership import Ledger, Ownership
from tfbuild.text import shown, some

_STAGED = re.compile(r"([0-9a-f]{32})?\.([0-9a-f]{32})\.\w+")


class ShardFile(Struct, frozen=True):
    path: Path
    xxh3: str
    recipe: str  # blank if unknown


def staged_path(staging: Path, recipe: str, xxh3: str) -> Path:
    """Returns a path for a finished, synced shard. The random ending keeps identical empty shards apart."""
    return staging / f"{recipe}.{xxh3}.{os.urandom(6).hex()}"


def shard_pattern(template: str, dataset: str, splits: Iterable[str], any_split: bool) -> re.Pattern[str]:
    """Returns a pattern for the names that `[shards] name` can give. `any_split` allows other splits than these."""
    numbered = any(field == "index" for _, field, _, _ in string.Formatter().parse(template))
    return re.compile("".join(_regex_parts(template, dataset, r"[^.].*" if any_split and numbered else _any(splits))))


def shard_prefix(template: str, dataset: str, splits: Iterable[str]) -> re.Pattern[str]:
    """Returns a pattern for the start of a trainer's glob: a split, or the template up to and including its split."""
    parts = _regex_parts(template, dataset, split := _any(splits))
    return re.compile(f"{split}|{''.join(parts[: parts.index(split) + 1])}" if split in parts else split)


def _any(words: Iterable[str]) -> str:
    return f"(?:{'|'.join(map(re.escape, words))})"


def _regex_parts(template: str, dataset: str, split: str) -> list[str]:
    fields = {None: "", "split": split, "dataset": re.escape(dataset), "index": r"\d+", "count": r"\d+"}
    parsed = string.Formatter().parse(template)
    return [part for literal, field, _, _ in parsed for part in (re.escape(literal), fields[field])]


def _holds_records(path: Path, container: Container | None) -> bool:
    if container and container is container_named_by(path.name):
        return True
    return path.is_file() and path.stat().st_size > 0 and detect_compression(str(path)) is not None


class ShardInventory:
    """Our shard files, published or staged, and the names of the foreign files that a trainer would read with them."""

    def __init__(self, paths: DatasetPaths, ledger: Ledger, ownership: Ownership) -> None:
        self._paths, self._ledger, self._ownership = paths, ledger, ownership
        self.published: dict[str, ShardFile] = {}
        self.staged: list[ShardFile] = []
        self.foreign: list[str] = []

    def add_files_on_disk(
        self, pattern: re.Pattern[str], prefix: re.Pattern[str] | None, container: Container | None
    ) -> None:
        """A trainer would read any file whose name matches `pattern`, and a record file that starts with `prefix`.

        `container` is that of the shards, if their names show it.
        """
        paths, ledger, ownership = self._paths, self._ledger, self._ownership
        for name in disk.names_in(paths.output):
            path = paths.output / name
            if hash := ownership.shard_hash(path):
                self.published[name] = ShardFile(path, hash, ownership.recipes.get(hash, ""))
            elif (
                name in ownership.listed_shards
                or pattern.fullmatch(name)
                or (prefix and prefix.match(name) and _holds_records(path, container))
            ):
                self.foreign.append(name)
        for name in disk.names_in(paths.staging):
            if (match := _STAGED.fullmatch(name)) and ledger.hash_of(paths.staging / name) == match[2]:
                self.staged.append(ShardFile(paths.staging / name, match[2], match[1] or ""))

    def remove_left_behind(self) -> None:
        """Removes the shards that were published in `records/` before `output` was set."""
        records = self._paths.records
        for name in disk.names_in(records) if self._paths.mirrored else ():
            if self._ownership.shard_hash(records / name):
                disk.remove(records / name)

    def add(self, file: ShardFile) -> None:
        """Adds a shard that was just staged."""
        self._ledger.remember(file.path, file.xxh3)
        self.staged.append(file)

    def by_hash(self) -> dict[str, ShardFile]:
        return {file.xxh3: file for file in (*self.staged, *self.published.values())}

    def match(self, shards: Iterable[Shard]) -> dict[str, ShardFile]:
        """Returns a file for each shard that has one, matched by hash or, if that is not known yet, by recipe."""

        def fits(shard: Shard, file: ShardFile) -> bool:
            return file.xxh3 == shard.xxh3 if shard.xxh3 else file.recipe == shard.recipe

        shards = list(shards)
        matched = {s.name: file for s in shards if (file := self.published.get(s.name)) and fits(s, file)}
        spare: dict[str, list[ShardFile]] = defaultdict(list)
        for file in (*self.staged, *(file for name, file in self.published.items() if name not in matched)):
            spare[file.xxh3].append(file)
            spare[file.recipe].append(file)
        used = set()
        for shard in shards:
            candidates = spare[shard.xxh3 or shard.recipe]
            while shard.name not in matched and candidates:
                if (file := candidates.pop()) not in used:
                    used.add(file)
                    matched[shard.name] = file
        return matched

    def refuse_foreign(self, wanted: Iterable[str]) -> None:
        """Raises if a foreign file looks like a shard, or has one of the `wanted` names."""
        output = self._paths.output
        in_the_way = (name for name in wanted if name not in self.published and os.path.lexists(output / name))
        if foreign := sorted({*self.foreign, *in_the_way}):
            raise TfbuildError(
                f"{shown(output)} holds what looks like shards, but tfbuild cannot prove that it wrote them: "
                f"{some(foreign, 20)}. A trainer would read them along with the rest. Move them away, or delete them."
            )

    def arrange(self, index: Index) -> None:
        """Gives each file its name in the index, and removes our other shards. It is safe to repeat."""
        output, matched = self._paths.output, self.match(shard for _, shard in index.shards())
        moves = {name: file for name, file in matched.items() if file.path != output / name}
        for name, file in moves.items():
            if file.path.parent == output and file.path.name in moves:  # another shard needs its name
                disk.make_folder(self._paths.staging)
                temporary = staged_path(self._paths.staging, file.recipe, file.xxh3)
                self._rename(file, temporary)
                moves[name] = ShardFile(temporary, file.xxh3, file.recipe)
        if any(file is not matched[name] for name, file in moves.items()):
            disk.sync_folder(self._paths.staging)
        for name, file in moves.items():
            self._rename(file, output / name)
        obsolete = [file for name, file in self.published.items() if name not in matched]
        if moves:
            disk.sync_folder(output)
        for file in obsolete:
            self._ledger.forget(file.path)
            disk.remove(file.path)
        if obsolete:
            disk.sync_folder(output)
        self.published = {name: ShardFile(output / name, file.xxh3, file.recipe) for name, file in matched.items()}
        self.staged = []

    def _rename(self, file: ShardFile, target: Path) -> None:
        disk.rename(file.path, target)
        self._ledger.forget(file.path)
        self._ledger.remember(target, file.xxh3)
