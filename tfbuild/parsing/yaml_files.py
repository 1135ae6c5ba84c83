"""YAML as text, lists and tables. No object is built, `no` and `007` stay text, and an alias is never copied."""

from pathlib import Path
from typing import Any

import yaml

from tfbuild.errors import TfbuildError
from tfbuild.parsing.json_files import MAX_DEPTH
from tfbuild.text import shown

_PLAIN_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "null", "seq", "map")}


class _Loader(yaml.BaseLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen: dict[str, object] = {}
        for key, value in node.value:
            text = value.value if isinstance(value, yaml.ScalarNode) else value
            if not isinstance(key, yaml.ScalarNode) or key.value == "<<":
                raise yaml.MarkedYAMLError(problem="a key is no plain name", problem_mark=key.start_mark)
            if seen.setdefault(key.value, text) != text:
                raise yaml.MarkedYAMLError(problem=f'"{key.value}" is given twice', problem_mark=key.start_mark)
        return super().construct_mapping(node, deep)


def parse_yaml(text: str, path: Path) -> Any:
    """Parses YAML. Aliases share their value, so the result is no larger than the text until a caller walks it."""
    try:
        depth = 0
        for event in yaml.parse(text, _Loader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH:
                raise TfbuildError(f"{shown(path)} is nested more than {MAX_DEPTH} deep. Flatten it.")
            if (tag := getattr(event, "tag", None)) and tag not in _PLAIN_TAGS:
                raise TfbuildError(
                    f"{shown(path)} has the YAML tag {tag.replace('tag:yaml.org,2002:', '!!')}, and tags are never "
                    "expanded. Write plain values."
                )
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise TfbuildError(f"{shown(path)}{line}: this YAML cannot be read ({error.problem}). Correct it.") from None
    except yaml.YAMLError:
        raise TfbuildError(f"{shown(path)} has a control character in it. Save it as plain text.") from None
