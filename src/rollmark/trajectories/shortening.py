"""Cuts an episode down to what a record's sample can hold, so that the viewer can still lay it out."""

import base64
import gzip
import json
import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from rollmark.envs.spec import Json
from rollmark.system.secrets import mask

MAX_EPISODE_CHARACTERS = 32_000
MAX_TEXT_CHARACTERS = 4000
MAX_JSON_CHARACTERS = 2 * MAX_TEXT_CHARACTERS  # an observation or an action may hold several texts
MAX_RETRIED = 2  # attempts of one episode
# Base64, or a list of numbers. Other text is never compressed, so that it can be searched for secrets.
_ENCODED = re.compile(r"((?<![A-Za-z0-9+/])[A-Za-z0-9+/]{1000,}=*|(?<![\d\[\],.-])[\d\[\],.-]{1000,})")

Item = TypeVar("Item")


def shortened_episode(details: Json) -> Json:
    """Its first and its last steps and turns, as far as they fit."""
    room = MAX_EPISODE_CHARACTERS // 2 if details["actions"] and details["turns"] else MAX_EPISODE_CHARACTERS

    def step_at(step: int) -> Json:
        return {
            "observations": _short_observation(details["observations"][step]),
            "actions": _short_json(details["actions"][step]),
            "env_rewards": _short_json(details["env_rewards"][step]),
            "rewards": details["rewards"][step],
        }

    def turn_at(turn: int) -> tuple[str, str | None]:
        role, text = details["turns"][turn]
        return role, _short_json(text)

    first_steps, last_steps = _both_ends(range(len(details["actions"])), step_at, room)
    first_turns, last_turns = _both_ends(range(len(details["turns"])), turn_at, room)
    step_lists = ("observations", "actions", "env_rewards", "rewards")
    return {
        **details,
        **{name: [step[name] for step in first_steps + last_steps] for name in step_lists},
        "first_step_left_out": len(first_steps),
        "turns": first_turns + last_turns,
        "first_turn_left_out": len(first_turns),
        "turns_left_out": len(details["turns"]) - len(first_turns) - len(last_turns),
        "task": short_text(details["task"]),
        "error": short_text(details["error"]),
        "final_observation": _short_observation(details["final_observation"]),
        "failed_action": _short_json(details["failed_action"]),
        "retried": [_shortened_attempt(attempt) for attempt in details["retried"][:MAX_RETRIED]],
    }


def short_text(text: str | None) -> str | None:
    """Secrets are masked first, since half of one would not be recognised."""
    return None if text is None else _cut(mask(text), MAX_TEXT_CHARACTERS)


def _both_ends(
    places: Sequence[int], item_at: Callable[[int], Item], room: int
) -> tuple[list[Item], list[Item]]:
    first = _fitting(places, item_at, room // 2)
    last = _fitting(places[len(first) :][::-1], item_at, room // 2)
    return first, last[::-1]


def _fitting(places: Sequence[int], item_at: Callable[[int], Item], room: int) -> list[Item]:
    kept = []
    for place in places:
        kept.append(item_at(place))
        room -= len(str(kept[-1]))
        if room < 0:
            break
    return kept


def _shortened_attempt(attempt: Json) -> Json:
    actions = attempt["actions"]
    latest_first = range(len(actions))[::-1]
    kept = _fitting(latest_first, lambda step: _short_json(actions[step]), MAX_TEXT_CHARACTERS)
    return {
        **attempt,
        "task": short_text(attempt["task"]),
        "error": short_text(attempt["error"]),
        "observation": _short_json(attempt["observation"]),
        "failed_action": _short_json(attempt["failed_action"]),
        "actions": kept[::-1],
        "actions_left_out": len(actions) - len(kept),
    }


def _short_observation(text: str | None) -> str | list[str | Json] | None:
    """One that fits once its pictures are compressed becomes a list of plain and compressed parts."""
    if text is None or len(text) <= MAX_JSON_CHARACTERS:
        return _short_json(text)
    parts = [_compressed(part) if _ENCODED.fullmatch(part) else part for part in _ENCODED.split(mask(text))]
    return parts if len(str(parts)) <= MAX_JSON_CHARACTERS else _short_json(text)


def _compressed(text: str) -> Json:
    return {"gzip": base64.b64encode(gzip.compress(text.encode(), compresslevel=6, mtime=0)).decode()}


def _short_json(text: str | None) -> str | None:
    """It cuts the long values inside, so that the other fields stay. What is no JSON is cut as a text."""
    if text is None or len(text) <= MAX_TEXT_CHARACTERS:
        return short_text(text)
    masked = mask(text)
    try:
        value = json.loads(masked)
        for most in (MAX_TEXT_CHARACTERS, 1000, 200):
            short = json.dumps(_short_value(value, most), ensure_ascii=False, separators=(",", ":"))
            if len(short) <= MAX_JSON_CHARACTERS:
                return short
    except (ValueError, RecursionError):
        pass
    return _cut(masked, MAX_TEXT_CHARACTERS)


def _short_value(value: Any, most: int) -> Any:
    if isinstance(value, dict):
        return {key: _short_value(item, most) for key, item in value.items()}
    if not isinstance(value, str | list):
        return value
    text = value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
    if len(text) <= most:
        return value
    if len(_ENCODED.sub("", text)) < 100:
        return f"({len(text):,} characters of encoded data, which the sample leaves out)"
    if isinstance(value, str):
        return _cut(value, most)
    items = _fitting(range(len(value)), lambda at: _short_value(value[at], most), most)
    left_out = len(value) - len(items)
    return [*items, f"(and {left_out:,} more, which the sample leaves out)"] if left_out else items


def _cut(text: str, most: int) -> str:
    """The end stays too, since that is where a log has its error."""
    if len(text) <= most:
        return text
    head, tail = text[: most * 3 // 4], text[-most // 4 :]
    return f"{head}\n… {len(text) - len(head) - len(tail):,} characters that the sample leaves out …\n{tail}"
