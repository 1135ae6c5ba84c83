"""Input formats. Each module here is one `format` of `[[source]]`, and names its class as `SOURCE`."""

import importlib
import os
from collections import Counter
from typing import Any

from tfbuild.config import parse_table
from tfbuild.errors import ConfigError
from tfbuild.sources.common.source import Source
from tfbuild.text import suggestion


def formats() -> list[str]:
    names = (os.path.splitext(name) for name in os.listdir(os.path.dirname(__file__)))
    return sorted(stem for stem, extension in names if extension == ".py" and not stem.startswith("_"))


def parse_sources(tables: tuple[dict[str, Any], ...]) -> list[Source]:
    sources = [
        _parse(table, f"[[source]] {at}" if len(tables) > 1 else "[[source]]") for at, table in enumerate(tables, 1)
    ]
    for name, count in Counter(source.title for source in sources).items():
        if count > 1:
            raise ConfigError(f'{count} sources are called "{name}". Give each its own name = "...".')
    return sources


def _parse(table: dict[str, Any], where: str) -> Source:
    name = table.get("format")
    if name is None:
        misspelt = [key for key in table if suggestion(key, ["format"]).startswith("Did")]
        cause = f'{misspelt[0]} is not a setting. Did you mean "format"?' if misspelt else "needs a format."
        raise ConfigError(f"{where} {cause} The formats are: {', '.join(formats())}.")
    if name not in formats():
        raise ConfigError(f'{where} format cannot be "{name}". {suggestion(str(name), formats())}')
    source: Source = parse_table(table, importlib.import_module(f"{__name__}.{name}").SOURCE, where)
    return source
