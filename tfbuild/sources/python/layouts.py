"""The layout that a script's fields call for, if `dataset.toml` names none."""

from collections.abc import Iterable
from pathlib import Path

from tfbuild.config.settings import Config
from tfbuild.errors import ConfigError
from tfbuild.text import shown

# The layout that is made for each field.
LAYOUTS = {
    "label": "classification",
    "labels": "multilabel",
    "boxes": "detection",
    "mask": "segmentation",
    "target": "regression",
    "caption": "caption",
}


def deciding_field(script: Path, examples: Iterable[object], config: Config) -> str | None:
    """Returns the one of those fields that the examples have, not counting any that `[features]` takes."""
    given = {name for each in examples if isinstance(each, dict) for name in LAYOUTS if each.get(name) is not None}
    given -= {feature.origin for feature in config.features.values()} - {"label"}
    if "labels" in given:
        given.discard("label")
    if len(fields := [name for name in LAYOUTS if name in given]) > 1:
        choices = " or ".join(f'layout = "{LAYOUTS[name]}"' for name in fields)
        raise ConfigError(f"{shown(script)} yields {' and '.join(fields)}, so the layout is unclear. Set {choices}.")
    return fields[0] if fields else None


def layout_error(script: Path, field: str, layout: str) -> ConfigError:
    return ConfigError(
        f'{shown(script)} yields "{field}", but the dataset has the {layout} layout. '
        f'Set layout = "{LAYOUTS[field]}" to change that, or layout = "{layout}" to keep it.'
    )
