"""The file of golden episodes, which people read in diffs and add known answers to."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import BeforeValidator, Field

from rollmark.envs.spec import Arguments, Json
from rollmark.envs.volatile import WHOLE
from rollmark.errors import UsageError
from rollmark.files.atomic import write_atomically
from rollmark.files.models import FileModel, Text, parse_model
from rollmark.files.yaml_file import EXPONENT, parse_yaml, read_yaml

GOLDEN = "golden.yaml"
KNOWN_ANSWER = "- {name: NAME, reset: RESET, steps: [{action: ACTION}], score: 1}"
_HEADER = f"""\
# Golden episodes. `rollmark replay` on this folder fails if the env plays one of them otherwise, and
# `--update` accepts a change that was meant. A step's `observation` has only the fields that it changed.
# An episode with `digests` in place of its observations is checked just as closely.
#
# To add a known answer, put a line like this at the end. `--update` never changes what it expects.
# {KNOWN_ANSWER}
"""


class GoldenStep(FileModel):
    action: Arguments
    reward: float | None = None  # None where it was null, or is left open
    observation: Arguments = Field(default_factory=dict)


class Digests(FileModel):
    """Of an episode's observations. One says when they changed, and the other what did."""

    steps: Text
    fields: dict[str, Text] = Field(default_factory=dict)  # those that a step changes


class GoldenEpisode(FileModel):
    name: Text = ""
    reset: Arguments = Field(default_factory=dict)
    observation: Arguments | None = None
    steps: list[GoldenStep] = Field(default_factory=list)
    end: Text | None = None
    score: float | None = None
    digests: Digests | None = None

    @property
    def actions(self) -> list[Json]:
        return [step.action for step in self.steps]

    @property
    def is_recorded(self) -> bool:
        """Then all that the env says is compared. Otherwise only what is written is."""
        return self.observation is not None or self.digests is not None

    @property
    def is_known_answer(self) -> bool:
        expects_steps = any(step.reward is not None or step.observation for step in self.steps)
        return not self.is_recorded and (self.score is not None or bool(self.end) or expects_steps)


def _checked_masks(masks: Any) -> Any:
    """They are those of `Varying`."""
    for field, mask in masks.items() if isinstance(masks, dict) else ():
        if not str(field).startswith("observation."):
            raise ValueError(f"{field!r} is no field of the observation; write observation.{field}")
        if mask != WHOLE and not isinstance(mask, list):
            raise ValueError(f"{field} takes `all`, or a list of the texts before its words that vary")
    return masks


class Golden(FileModel):
    env: Text | None = None  # from the file's folder. Without it, that of the rollout in the folder
    confine: Literal["all", "files", "none"] = "all"
    needs_known_answer: bool = False  # since no recorded episode reached the grader
    varies: Annotated[dict[str, Literal["all"] | list[Text]], BeforeValidator(_checked_masks)] = Field(
        default_factory=dict
    )
    episodes: list[GoldenEpisode] = Field(default_factory=list)


class _GoldenDumper(yaml.SafeDumper):
    """Only a first observation is shared between episodes, so that each task is spelt out once."""

    def ignore_aliases(self, data: Any) -> bool:
        return not isinstance(data, _FirstObservation)

    def represent_text(self, text: str) -> yaml.Node:
        """Line breaks are escaped, so that each field has one line."""
        return self.represent_scalar("tag:yaml.org,2002:str", text, None if text.isprintable() else '"')

    def represent_inline_mapping(self, mapping: Json) -> yaml.Node:
        return self.represent_mapping("tag:yaml.org,2002:map", mapping, flow_style=True)

    def represent_inline_list(self, items: tuple[Any, ...]) -> yaml.Node:
        return self.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=True)


class _FirstObservation(dict[str, Any]):
    pass


class _Inline(dict[str, Any]):
    pass


_GoldenDumper.add_representer(str, _GoldenDumper.represent_text)
_GoldenDumper.add_representer(_FirstObservation, _GoldenDumper.represent_dict)
_GoldenDumper.add_representer(_Inline, _GoldenDumper.represent_inline_mapping)
_GoldenDumper.add_representer(tuple, _GoldenDumper.represent_inline_list)
_GoldenDumper.add_implicit_resolver("tag:yaml.org,2002:float", EXPONENT, list("-+0123456789"))


def read_golden(folder: Path) -> Golden:
    return parse_model(Golden, read_yaml(folder / GOLDEN), folder / GOLDEN)


def write_golden(folder: Path, golden: Golden) -> None:
    try:
        write_atomically(folder / GOLDEN, golden_text(golden).encode())
    except OSError as error:
        raise UsageError(f"{folder / GOLDEN}: cannot be written: {error.strerror}") from None


def golden_text(golden: Golden) -> str:
    """Raises UsageError if it is more than `read_golden` would take."""
    firsts: dict[str, _FirstObservation] = {}
    document = golden.model_dump(exclude={"episodes"}, exclude_defaults=True)
    if golden.varies:
        document["varies"] = _with_inline_lists(golden.varies)
    document["episodes"] = [_as_written(episode, firsts) for episode in golden.episodes]
    text = yaml.dump(document, Dumper=_GoldenDumper, sort_keys=False, allow_unicode=True, width=math.inf)
    parse_yaml(text, GOLDEN)
    return _HEADER + text.replace("\n- ", "\n\n- ").replace("episodes: []\n", "episodes:\n")


def _as_written(episode: GoldenEpisode, firsts: dict[str, _FirstObservation]) -> Json:
    first = episode.observation
    if first is not None:
        first = firsts.setdefault(repr(first), _FirstObservation(_with_inline_lists(first)))
    steps = [
        _without_nulls(
            action=_Inline(step.action),
            reward=step.reward,
            observation=_with_inline_lists(step.observation) or None,
        )
        for step in episode.steps
    ]
    return _without_nulls(
        name=episode.name or None,
        reset=_Inline(episode.reset),
        observation=first,
        steps=list(map(_Inline, steps)) if episode.digests else steps,
        end=episode.end,
        score=episode.score,
        digests=_Inline(episode.digests.model_dump(exclude_defaults=True)) if episode.digests else None,
    )


def _with_inline_lists(fields: Json) -> Json:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}


def _without_nulls(**keys: Any) -> Json:
    return {key: value for key, value in keys.items() if value is not None}
