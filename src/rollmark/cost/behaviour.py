"""Whether two commits of an env say the same in the same episodes. It runs nothing itself."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from rollmark.cost.player import Observed, Script
from rollmark.envs.exact_json import loads
from rollmark.envs.volatile import Varying
from rollmark.phrasing import count, some
from rollmark.rollout.replay import Difference, differences
from rollmark.system.secrets import mask

SideName = Literal["base", "head"]
_MAY_HOLD_CLOCKS = ("observation", "metadata")


@dataclass
class Behaviour:
    change: str = ""  # what differs
    unrepeated: list[str] = field(default_factory=list)  # what differs between two plays of one commit
    ignored: list[str] = field(default_factory=list)  # clocks and ids


def compare_behaviour(
    scripts: Sequence[Script],
    base: Sequence[Observed],
    head: Sequence[Observed],
    play_again: Callable[[SideName], Sequence[Observed]],
    score_field: str,
) -> Behaviour:
    """A side plays again only while something differs, to show what differs by itself."""
    varying, ignored = Varying(), set[str]()
    changed = _changed_episodes(base, head, varying)
    sides: dict[SideName, Sequence[Observed]] = {"base": base, "head": head}
    for name, first in sides.items():
        if not changed:
            break
        again = play_again(name)
        fields = {one.kind for found in _changed_episodes(first, again, Varying()).values() for one in found}
        for one, other in zip(first, again, strict=False):
            for reply, repeated in zip(loads(one.replies), loads(other.replies), strict=False):
                for key in _MAY_HOLD_CLOCKS:
                    varying.learn(reply.get(key), repeated.get(key), key)
        results = {one for one in fields if one == score_field or not one.startswith(_MAY_HOLD_CLOCKS)}
        if unrepeated := results | varying.by_chance:
            return Behaviour(unrepeated=sorted(unrepeated))
        ignored |= fields
        changed = _changed_episodes(base, head, varying)
    return Behaviour(_describe(changed, scripts) if changed else "", ignored=sorted(ignored))


def _changed_episodes(
    base: Sequence[Observed], head: Sequence[Observed], varying: Varying
) -> dict[int, list[Difference]]:
    changed = {}
    for number, (old, new) in enumerate(zip(base, head, strict=False)):
        if found := _differences(old, new, varying):
            changed[number] = found
    return changed


def _differences(base: Observed, head: Observed, varying: Varying) -> list[Difference]:
    if base.replies == head.replies and _end(base) == _end(head):
        return []
    found: list[Difference] = []
    step = 0
    for step, (old, new) in enumerate(zip(loads(base.replies), loads(head.replies), strict=False)):
        for key in old | new:
            if old.get(key) != new.get(key):
                found += differences(varying.masked(old.get(key), key), new.get(key), key, step)
    if _end(base) != _end(head):
        found.append(Difference(step, "end", _end(base), _end(head)))
    return found


def _end(observed: Observed) -> str:
    """A fault's own words may hold an address or an id."""
    return "a fault" if observed.timing.fault else f"after {count(observed.timing.steps, 'step')}"


def _describe(changed: dict[int, list[Difference]], scripts: Sequence[Script]) -> str:
    def shown(value: Any) -> str:
        return f"{mask(json.dumps(value, ensure_ascii=False)):.80}"

    fields = sorted({one.kind for found in changed.values() for one in found})
    number, [first, *_] = next(iter(changed.items()))
    return (
        f"{len(changed):,} of {count(len(scripts), 'episode')} changed, in {some(fields, most=5)}. "
        f"In {shown(scripts[number].reset)}, after {count(first.step, 'step')}, "
        f"{first.field} was {shown(first.recorded)} and is {shown(first.replayed)}"
    )
