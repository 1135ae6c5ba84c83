"""The input formats, one module or package for each. `registry.py` lists them."""

from collections import Counter
from typing import Any

from tfbuild.errors import ConfigError
from tfbuild.formats.base import Source
from tfbuild.formats.registry import FORMATS
from tfbuild.model.settings_file import parse_table
from tfbuild.text import suggestion


def formats() -> list[str]:
    return sorted(FORMATS)


def parse_sources(tables: tuple[dict[str, Any], ...]) -> list[Source]:
    sources = [
        _parse(table, f"[[source]] {at}" if len(tables) > 1 else "[[source]]") for at, table in enumerate(tables, 1)
    ]
    for name, count in Counter(source.title for source in sources).items():
        if count > 1:
            raise ConfigError(f'{count} sources are called "{name}". Give each its own name = "...".')
    if all(source.override for source in sources):
        raise ConfigError("every source has override = true, so there is nothing to correct. Remove it from one.")
    return sources


def _parse(table: dict[str, Any], where: str) -> Source:
    name = table.get("format")
    if name is None:
        from difflib import get_close_matches

        misspelt = [key for key in table if get_close_matches(key.casefold(), ["format"])]
        cause = f'{misspelt[0]} is not a setting. Did you mean "format"?' if misspelt else "needs a format."
        raise ConfigError(f"{where} {cause} The formats are: {', '.join(formats())}.")
    if name not in formats():
        raise ConfigError(f'{where} format cannot be "{name}". {suggestion(str(name), formats())}')
    if table.get("override") is True:  # a correction chooses no split, so it holds nothing out
        table = table | {"resplit": True}
    return parse_table(table, FORMATS[name].load_source(), where)
