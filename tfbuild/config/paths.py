"""Where a dataset's files are."""

import os
from pathlib import Path

from msgspec import Struct

from tfbuild.model.index import Index

STATE = ".tfbuild"
DROP_IN_PREFIX = ".tfbuild-"


class Vouchers(Struct, frozen=True):
    """What an index lists is tfbuild's to replace, but only in the folder that the index was published in."""

    records: list[Index]
    output: list[Index]  # the same, unless the shards lie apart


class DatasetPaths(Struct, frozen=True):
    records: Path  # the index and the label files
    output: Path  # the shards

    @classmethod
    def of_drop_in(cls, output: Path, name: str) -> "DatasetPaths":
        return cls(output / f"{DROP_IN_PREFIX}{name}", output)

    @property
    def is_drop_in(self) -> bool:
        return self.records.name.startswith(DROP_IN_PREFIX)

    @property
    def mirrored(self) -> bool:
        """Whether the shards lie apart, with a copy of the index and the label files."""
        return self.output != self.records and not self.is_drop_in

    @property
    def output_id(self) -> bytes:
        """Names the output folder in the ledger."""
        return os.fsencode(self.output) if self.mirrored else b""

    @property
    def state(self) -> Path:
        return self.records / STATE

    @property
    def output_state(self) -> Path:
        """On the shards' file system, since they are published by renaming."""
        return self.output / STATE if self.mirrored else self.state

    @property
    def staging(self) -> Path:
        return self.output_state / "staging"

    @property
    def scratch(self) -> Path:
        return self.output_state / "scratch"

    @property
    def cache(self) -> Path:
        return self.state / "cache"
