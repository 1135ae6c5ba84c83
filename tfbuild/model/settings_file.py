"""Reads `dataset.toml`. An error names the key, and the nearest valid spelling."""

import re
import tomllib
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_origin

import msgspec

from tfbuild.errors import ConfigError, explained
from tfbuild.model.names import split_problem
from tfbuild.model.settings import Config, OwnFeature, StepSettings
from tfbuild.text import decode_text, find_encoding, nearest_spelling, shown, suggestion

_TYPE_NAMES = {
    "int": "a whole number",
    "float": "a number",
    "str": "text in quotes",
    "bool": "true or false",
    "array": "a [list]",
    "object": "a table",
}
_SPLIT_OPTIONS = ("group", "frozen", "similar")  # any other key in [splits] names a split
S = TypeVar("S", bound=msgspec.Struct)


def read_config(path: Path) -> Config:
    with explained(path):
        data = path.read_bytes()
    try:
        return parse_config(tomllib.loads(decode_text(data).replace("\r\n", "\n").replace("\r", "\n")))
    except UnicodeError:
        raise ConfigError(f"{shown(path)}: its encoding is not UTF-8, which TOML requires. Save it as UTF-8.") from None
    except RecursionError:
        raise ConfigError(f"{shown(path)}: it is nested too deeply. Flatten it.") from None
    except tomllib.TOMLDecodeError as error:
        if re.search(rb"(?m)^<{7} ", data):
            raise ConfigError(
                f"{shown(path)} has a merge conflict. Settle it by hand, then run `tfbuild resolve`."
            ) from None
        hint = "Text needs straight quotes, and text with a \\ in it needs 'single' ones."
        if "\xa0" in decode_text(data):
            hint += " Replace the file's non-breaking spaces with plain ones."
        raise ConfigError(f"{shown(path)}: this is not valid TOML: {error}. {hint}") from None
    except (ConfigError, ValueError) as error:
        raise ConfigError(f"{shown(path)}: {error}") from None


def parse_config(table: dict[str, Any]) -> Config:
    """Checks and converts the parsed TOML of a whole file."""
    table = {"source": [], **table}
    table |= {key: [table[key]] for key in ("source", "step") if isinstance(table.get(key), dict)}
    for step in table["step"] if isinstance(table.get("step"), list) else ():
        parse_table(step, StepSettings, "[[step]]")
    if isinstance(table.get("splits"), dict):
        table["splits"] = _parse_splits(table["splits"]) | {"has_parts": bool(table.get("step"))}
    if isinstance(table.get("features"), dict):
        for key, feature in table["features"].items():
            parse_table(feature, OwnFeature, f'[features] "{key}"')
    config = parse_table(table, Config, "")
    if not config.source:
        raise ConfigError('there is no source. Add [[source]] with, say, format = "folders" and path = "images".')
    return config


def parse_table(table: Any, kind: type[S], where: str) -> S:
    """Checks and converts a TOML table. `where` names the table in errors."""
    _check_spelling(table, kind, where)
    try:
        return msgspec.convert(table, kind)
    except msgspec.ValidationError as error:
        # msgspec gives the key's path only in its message. A check of a whole table is the error's cause.
        cause, _, path = str(error).partition(" - at `$.")
        section, _, key = path.rstrip("`").replace("[...]", "").partition(".")
        place = f"[{section}] {key}" if key or error.__cause__ else section
        place = f"{where} {place}".strip() if path else where
        raise ConfigError(f"{place}: {_in_plain_words(cause)}") from None


def _check_spelling(table: Any, kind: type[msgspec.Struct], where: str) -> None:
    if not isinstance(table, dict):
        return
    types = {field.encode_name: field.type for field in msgspec.structs.fields(kind)}
    for key, value in table.items():
        place = f"{where} {key}".strip()
        if key not in types:
            if where and key in ("layout", "seed", "on_error", "output"):
                raise ConfigError(f"{place} is a top-level setting. Move it above the first [table].")
            raise ConfigError(f"{place} is not a setting. {suggestion(key, types)}")
        if isinstance(types[key], type) and issubclass(types[key], msgspec.Struct):
            _check_spelling(value, types[key], f"{where} [{key}]".strip())
        elif (choices := _choices(types[key])) and value not in (*choices, None):
            raise ConfigError(f'{place} cannot be "{value}". {suggestion(str(value), choices)}')
        elif key == "encoding" and isinstance(value, str):
            try:
                find_encoding(value)
            except LookupError:
                raise ConfigError(f'{place} cannot be {value!r}. Give a name such as "cp1252" or "gbk".') from None


def _choices(annotation: Any) -> tuple[str, ...]:
    literals = [part for part in (annotation, *get_args(annotation)) if get_origin(part) is Literal]
    return get_args(literals[0]) if literals else ()


def _in_plain_words(cause: str) -> str:
    """Rewords a message of msgspec's with TOML's names for types."""

    def spell(match: re.Match[str]) -> str:
        return " or ".join(_TYPE_NAMES.get(name, name) for name in match[1].split(" | ") if name != "null")

    cause = cause.replace("Object missing required field", "add the key").replace("Expected", "expected")
    return re.sub("`([^`]*)`", spell, cause).replace(", got", ", found") + ("" if cause[-1] in ".?" else ".")


def _parse_splits(table: dict[str, Any]) -> dict[str, Any]:
    """Checks `[splits]`, and moves the keys that name splits into `ratios`."""
    options = {key: table[key] for key in _SPLIT_OPTIONS if key in table}
    ratios = {key: value for key, value in table.items() if key not in options}
    for name, ratio in ratios.items():
        if isinstance(ratio, bool) or not isinstance(ratio, int | float) or not 0 <= ratio < 1e9:
            nearest = nearest_spelling(name, _SPLIT_OPTIONS)
            remedy = f'Did you mean "{nearest}"?' if nearest else "Give a share between 0 and 1, without quotes."
            raise ConfigError(f"[splits] {name} = {ratio!r} is not a share. {remedy}")
        if problem := split_problem(name):
            raise ConfigError(f'[splits] "{name}" {problem}.')
    if ratios and not abs(sum(ratios.values()) - 1) <= 0.0101:
        raise ConfigError(f"[splits] add up to {sum(ratios.values()):g}. Give shares that add up to 1, like 0.8, 0.2.")
    if isinstance(options.get("group"), str):
        try:
            re.compile(options["group"])
        except (re.error, OverflowError) as error:
            raise ConfigError(f"[splits] group is not a regular expression: {error}.") from None
    return options | ({"ratios": dict(sorted(ratios.items()))} if ratios else {})
