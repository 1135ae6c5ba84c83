"""Input formats. Each module here is one `format` of `[[source]]`, and names its class as `SOURCE`."""

import importlib
from collections import Counter
from typing import Any

from tfbuild.config.reading import parse_table
from tfbuild.errors import ConfigError
from tfbuild.sources.base import Source
from tfbuild.text import suggestion

_MODULES = {name: f"{name}.source" for name in "coco dataset folders manifest pickle records table voc yolo".split()}  # noqa: SIM905
_MODULES["imagenet"] = "folders.imagenet"


def formats() -> list[str]:
    return sorted(_MODULES)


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
    source: Source = parse_table(table, importlib.import_module(f"{__name__}.{_MODULES[name]}").SOURCE, where)
    return source
