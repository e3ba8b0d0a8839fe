"""An env spec as the YAML that a person would write."""

import math
import textwrap
from typing import Any

import yaml

from rollmark.envs.spec import Json
from rollmark.files.scalars import Written
from rollmark.files.yaml_file import EXPONENT, PlacedDict

WIDTH = 108


class _SpecDumper(yaml.SafeDumper):
    """What was read from a spec keeps its spelling, and text that our reader takes for a number is quoted."""

    def as_written(self, written: Written) -> yaml.Node:
        return self.represent_scalar(self.resolve(yaml.ScalarNode, written.text, (True, False)), written.text)

    def ignore_aliases(self, data: Any) -> bool:
        return True  # each key is dumped alone, and so would use the same names for its anchors


_SpecDumper.add_multi_representer(Written, _SpecDumper.as_written)
_SpecDumper.add_representer(PlacedDict, _SpecDumper.represent_dict)
_SpecDumper.add_implicit_resolver("tag:yaml.org,2002:float", EXPONENT, list("-+0123456789"))


def spec_text(keys: Json, comments: dict[str, str]) -> str:
    blocks = [_comment(comments.get(key, "")) + _entry(key, value) for key, value in keys.items()]
    return "".join(blocks).strip("\n")


def _comment(text: str) -> str:
    """It may quote the env, whose line breaks must not end the comment."""
    lines = textwrap.wrap("".join(char if char.isprintable() else " " for char in text), WIDTH)
    return "\n" + "".join(f"# {line}\n" for line in lines) if lines else ""


def _entry(key: str, value: Any) -> str:
    if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
        return f"{key}:\n" + "".join(f"  - {_flow(item)}\n" for item in value)
    return f"{key}: {_flow(value)}\n"


def _flow(value: Any) -> str:
    """In a list, since PyYAML ends a lone scalar with a document marker."""
    text = yaml.dump(
        [value],
        Dumper=_SpecDumper,
        default_flow_style=True,
        sort_keys=False,
        allow_unicode=True,
        width=math.inf,
    )
    return text.strip()[1:-1]
