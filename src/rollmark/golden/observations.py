"""An observation as golden episodes keep it: without what is no behaviour, by field, or as digests."""

import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from rollmark.envs.scoring import likely_total, score_at
from rollmark.envs.spec import Json
from rollmark.envs.volatile import VARIES
from rollmark.golden.file import Digests
from rollmark.rollout.replay import NO_FIELD
from rollmark.rounding import is_alike
from rollmark.system.secrets import redactor

ROOT = "observation"
MAX_CHARACTERS = 2000  # of a value that is spelt out

_FRAME = re.compile(r'^  File ".*", line \d+.*\n(?:    .*\n)*', re.MULTILINE)
_LONG_DECIMAL = re.compile(r"(?<![\d.])\d+\.\d{11,}")


def observation_in(reply: Json, folder: Path | None) -> Json:
    """All that a client can read in it, with secrets masked. OpenEnv may send the metadata twice."""
    beside = {"metadata": reply["metadata"]} if reply.get("metadata") else {}
    if not isinstance(reply["reward"], int | float | None):
        beside["reward_parts"] = reply["reward"]
    shown: Json = tidied(redactor().parsed(beside | reply["observation"]), folder)
    return shown


def reward_in(reply: Json) -> Any:
    """Of a mapping only its total, since its parts are among the observation's fields."""
    reward = reply["reward"]
    if isinstance(reward, dict):
        total = likely_total(reward)
        reward = score_at(reply, ["reward", total]) if total else None  # type: ignore[arg-type]
    return tidied(float(reward)) if isinstance(reward, int | float) else None


def tidied(value: Any, folder: Path | None = None, digits: int = 12) -> Any:
    """Without what a refactor or another checkout changes: last digits, a traceback's frames, the folder."""
    if isinstance(value, dict):
        return {key: tidied(item, folder, digits) for key, item in value.items()}
    if isinstance(value, list):
        return [tidied(item, folder, digits) for item in value]
    if isinstance(value, float) and not value.is_integer():
        return 0.0 if abs(value) < 1e-12 else float(f"{value:.{digits}g}")
    if isinstance(value, str):
        text = _LONG_DECIMAL.sub(lambda number: repr(tidied(float(number[0]))), _FRAME.sub("", value))
        return text.replace(str(folder), "<env>") if folder else text
    return value


def fields_of(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """A field for each value, so that a list of records which grows adds lines."""
    if isinstance(value, dict) and (value or not name):
        for key, item in value.items():
            yield from fields_of(item, f"{name}.{key}" if name else key)
    elif isinstance(value, list) and any(isinstance(item, dict) for item in value):
        for at, item in enumerate(value):
            yield from fields_of(item, f"{name}[{at}]")
    else:
        yield name, value


def shortened(value: Any) -> Any:
    if not isinstance(value, str | list):
        return value
    text = value if isinstance(value, str) else json.dumps(tidied(value, digits=9), ensure_ascii=False)
    if len(text) <= MAX_CHARACTERS:
        return value
    start = text[:200].replace(VARIES, "…")
    return f"{start}… (digest {_digest(value)})"


def changes_in(observations: Sequence[Json]) -> list[Json]:
    """The first, and then what each changed."""
    return [
        {name: value for name, value in now.items() if not is_alike(before.get(name, NO_FIELD), value)}
        | {name: NO_FIELD for name in before if name not in now}
        for before, now in pairwise([{}, *observations])
    ]


def digests_of(observations: Sequence[Json]) -> Digests:
    first, *later = changes_in(observations)
    names = dict.fromkeys(name for changes in later for name, value in changes.items() if value != NO_FIELD)
    return Digests(
        steps=" ".join(map(_digest, [first, *later])),
        fields={
            name: _digest([[at, changes[name]] for at, changes in enumerate(later) if name in changes])
            for name in names
        },
    )


def _digest(value: Any) -> str:
    """Equal for values that differ only in rounding, in the order of keys, or as 1 does from 1.0."""
    rounded = json.loads(json.dumps(tidied(value, digits=9)), parse_float=_as_int_if_whole)
    return hashlib.sha256(json.dumps(rounded, sort_keys=True).encode()).hexdigest()[:6]


def _as_int_if_whole(text: str) -> float:
    number = float(text)
    return int(number) if number.is_integer() else number
