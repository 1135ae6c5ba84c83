"""The shard files that are at hand, published or staged. They are known by their content, whatever their names."""

import os
import re
import string
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct

from tfbuild.config.paths import DatasetPaths, Vouchers
from tfbuild.errors import TfbuildError
from tfbuild.fs import disk
from tfbuild.model.index import Index, Shard
from tfbuild.publish.ledger import Ledger
from tfbuild.records.compression import detect_compression
from tfbuild.text import shown, some

_STAGED = re.compile(r"([0-9a-f]{32})?\.([0-9a-f]{32})\.\w+")


class ShardFile(Struct, frozen=True):
    path: Path
    xxh3: str
    recipe: str  # blank if unknown


def staged_path(staging: Path, recipe: str, xxh3: str) -> Path:
    """Only a whole, synced shard gets such a name. Empty shards are all alike, hence the random end."""
    return staging / f"{recipe}.{xxh3}.{os.urandom(6).hex()}"


def shard_pattern(template: str, dataset: str, splits: Iterable[str], any_split: bool) -> re.Pattern[str]:
    """Matches what a trainer's glob would take for a shard."""
    parts = list(string.Formatter().parse(template))
    numbered = any(field == "index" for _, field, _, _ in parts)
    split = r"[^.].*" if any_split and numbered else f"(?:{'|'.join(map(re.escape, splits))})"
    fields = {None: "", "split": split, "dataset": re.escape(dataset), "index": r"\d+", "count": r"\d+"}
    return re.compile("".join(re.escape(literal) + fields[field] for literal, field, _, _ in parts))


def _holds_records(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0 and detect_compression(str(path)) is not None


class ShardInventory:
    def __init__(
        self, paths: DatasetPaths, ledger: Ledger, vouchers: Vouchers, pattern: re.Pattern[str], splits: tuple[str, ...]
    ) -> None:
        """Sorts the files that look like shards into ours and strays.

        Those are the matches of `pattern`, and the record files that a glob for one of the `splits` would read.
        """
        self._paths, self._ledger = paths, ledger
        shards = [shard for index in (*vouchers.records, *vouchers.output) for _, shard in index.shards()]
        self._names = {shard.name for shard in shards} | ledger.names
        self._recipes = {shard.xxh3: shard.recipe for shard in shards} | ledger.published
        self._sizes = {shard.bytes for shard in shards} | ledger.sizes
        listed = {shard.name for index in vouchers.output for _, shard in index.shards()}
        # A file that this machine published here, and that the index still lists, is replaced even if it is damaged.
        replaceable = listed & ledger.names if ledger.folder in (None, paths.output_id) else set()
        self.published: dict[str, ShardFile] = {}
        self.staged: list[ShardFile] = []
        self.strays: list[str] = []
        for name in disk.names_in(paths.output):
            path = paths.output / name
            if hash := ledger.hash_of(path) if name in replaceable else self._proven_hash(path):
                self.published[name] = ShardFile(path, hash, self._recipes.get(hash, ""))
            elif name in listed or pattern.fullmatch(name) or (name.startswith(splits) and _holds_records(path)):
                self.strays.append(name)
        for name in disk.names_in(paths.staging):
            if (match := _STAGED.fullmatch(name)) and ledger.hash_of(paths.staging / name) == match[2]:
                self.staged.append(ShardFile(paths.staging / name, match[2], match[1] or ""))

    def _proven_hash(self, path: Path) -> str | None:
        """The hash of a file that has both a name that tfbuild gave and the bytes of a shard that it wrote."""
        # The size comes first, since someone else's file may be huge.
        if path.name in self._names and path.is_file() and path.stat().st_size in self._sizes:
            hash = self._ledger.hash_of(path)
            return hash if hash in self._recipes else None
        return None

    def remove_left_behind(self) -> None:
        """Shards from before `output` was set would lie beside an index that has moved on."""
        records = self._paths.records
        for name in disk.names_in(records) if self._paths.mirrored else ():
            if self._proven_hash(records / name):
                disk.remove(records / name)

    def add(self, file: ShardFile) -> None:
        """Takes in a shard that was just staged."""
        self._ledger.note(file.path, file.xxh3)
        self.staged.append(file)

    def by_hash(self) -> dict[str, ShardFile]:
        return {file.xxh3: file for file in (*self.staged, *self.published.values())}

    def match(self, shards: Iterable[Shard]) -> dict[str, ShardFile]:
        """A file for each shard that has one, by its hash or, where that is not known yet, its recipe."""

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

    def refuse_strays(self, wanted: Iterable[str] = ()) -> None:
        """`wanted` are names about to be written."""
        output = self._paths.output
        in_the_way = (name for name in wanted if name not in self.published and os.path.lexists(output / name))
        if strays := sorted({*self.strays, *in_the_way}):
            raise TfbuildError(
                f"{shown(output)} holds what looks like shards, but tfbuild cannot prove that it wrote them: "
                f"{some(strays, 20)}. A trainer would read them along with the rest. Move them away, or delete them."
            )

    def arrange(self, index: Index) -> None:
        """Gives each file at hand its name in the index, and removes our other shards. Safe to repeat."""
        output, matched = self._paths.output, self.match(shard for _, shard in index.shards())
        moves = {name: file for name, file in matched.items() if file.path != output / name}
        for name, file in moves.items():
            if file.path.parent == output and file.path.name in moves:  # another shard needs its name
                disk.make_folder(self._paths.staging)
                parked = staged_path(self._paths.staging, file.recipe, file.xxh3)
                self._rename(file, parked)
                moves[name] = ShardFile(parked, file.xxh3, file.recipe)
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
        self._ledger.note(target, file.xxh3)
