"""An env spec as the YAML that a person would write."""

import math
import textwrap
from typing import Any

import yaml

from rollmark.envs.spec import Json

WIDTH = 108


def spec_text(keys: Json, comments: dict[str, str]) -> str:
    blocks = [_comment(comments.get(key, "")) + _entry(key, value) for key, value in keys.items()]
    return "".join(blocks).strip("\n")


def _comment(text: str) -> str:
    """It may quote the env, whose line breaks must not end the comment."""
    lines = textwrap.wrap("".join(char if char.isprintable() else " " for char in text), WIDTH)
    return "".join(["\n", *(f"# {line}\n" for line in lines)]) if lines else ""


def _entry(key: str, value: Any) -> str:
    if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
        return "".join([f"{key}:\n", *(f"  - {_flow(item)}\n" for item in value)])
    return f"{key}: {_flow(value)}\n"


def _flow(value: Any) -> str:
    """In a list, since PyYAML ends a lone scalar with a document marker."""
    text = yaml.safe_dump(
        [value], default_flow_style=True, sort_keys=False, allow_unicode=True, width=math.inf
    )
    return text.strip()[1:-1]
