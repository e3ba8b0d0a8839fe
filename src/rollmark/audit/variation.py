"""What differs when an episode is played again: chance, what the seed changes, or only clocks and ids."""

import zlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from rollmark.audit.outcome import PlayOutcome, Setting
from rollmark.audit.plans import TOKEN, dotted, get, leaves, shown
from rollmark.envs.exact_json import dumps
from rollmark.envs.volatile import Varying, without_clocks_and_ids
from rollmark.rounding import is_alike

MAX_ARRAY = 64
MAX_DRAWN_DIGITS = 5  # a longer number that differs may be an id

Pairs = Sequence[tuple[PlayOutcome, PlayOutcome]]


def with_variation(setting: Setting, again: Pairs, reseeded: Pairs) -> Setting:
    """Each pair has the same actions: `again` with the same seed, and `reseeded` with another."""
    again = [(one, other) for one, other in again if not (one.error or other.error)]
    is_random = setting.is_random or any(shows_chance(*pair) for pair in again)
    varying = {name for pair in again for name in differing(*pair)}
    beyond_clocks = {name for pair in again for name in differing(*pair, without_clocks=True)}
    by_seed = {name for pair in reseeded for name in differing(*pair, without_clocks=True)}
    unrepeated = [(one.case, one.actions) for one, other in again if one.rewards != other.rewards]
    return replace(
        setting,
        unrepeated=(*setting.unrepeated, *unrepeated)[:2],
        seeds_matter=setting.seeds_matter or bool(by_seed - varying - setting.unsteady),
        is_random=is_random,
        unsteady=setting.unsteady | (varying - beyond_clocks if is_random else varying),
    )


def fields_of(outcome: PlayOutcome, *, without_clocks: bool = False) -> dict[str, list[Any]]:
    """Each field's values over the episode."""
    trace = defaultdict(list)
    for reply in _digested(outcome.replies):
        for path, value in leaves(without_clocks_and_ids(reply) if without_clocks else reply):
            trace[dotted(path)].append(value if value == value else "NaN")
    return trace


def differing(one: PlayOutcome, other: PlayOutcome, *, without_clocks: bool = False) -> list[str]:
    first, second = (fields_of(outcome, without_clocks=without_clocks) for outcome in (one, other))
    return [name for name in {**first, **second} if first.get(name) != second.get(name)]


def start_of(outcome: PlayOutcome, setting: Setting, at: int = 0) -> int:
    """Equal for episodes that start alike, or whose replies at that place are alike."""
    given = outcome.case.arguments.values()
    first = shown(without_clocks_and_ids(_digested(outcome.replies[at]))) if outcome.replies else ()
    return hash(
        repr([value for path, value in first if dotted(path) not in setting.unsteady and value not in given])
    )


def starts_by_chance(earlier: Any, later: Any) -> bool:
    """Of two replies to the same reset. Counters and clocks only rise, so a number that falls was drawn."""
    earlier, later, varying = _digested(earlier), _digested(later), Varying()
    varying.learn(earlier, later, "")
    return bool(varying.by_chance) or any(
        after < before
        for path, value in shown(without_clocks_and_ids(earlier))
        for before, after in zip(_whole_numbers(value), _whole_numbers(_at(later, path)), strict=False)
    )


def shows_chance(one: PlayOutcome, other: PlayOutcome) -> bool:
    varying = Varying()
    varying.learn(_digested(one.replies), _digested(other.replies), "")
    is_paid_alike = is_alike([one.rewards, one.scores], [other.rewards, other.scores])
    return bool(varying.by_chance) or not is_paid_alike or starts_by_chance(one.replies[0], other.replies[0])


def _digested(value: Any) -> Any:
    """With a checksum for each long array of numbers, such as an image, which would be slow to walk."""
    if isinstance(value, dict):
        return {key: _digested(item) for key, item in value.items()}
    if not isinstance(value, list):
        return value
    if len(value) > MAX_ARRAY and isinstance(value[0], int | float | list):
        return [zlib.crc32(dumps(value)) % 2**24]
    return list(map(_digested, value))


def _at(reply: Any, path: tuple[str | int, ...]) -> Any:
    return without_clocks_and_ids(get(reply, path))


def _whole_numbers(value: Any) -> list[int]:
    words = TOKEN.findall(str(value))
    return [int(word) for word in words if word.isdecimal() and len(word) <= MAX_DRAWN_DIGITS]
