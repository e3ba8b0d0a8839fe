"""An episode's score, paid out as rewards that add up to it."""

import math
import sys
from collections.abc import Sequence
from typing import Any

from rollmark.envs.ends import End
from rollmark.envs.paths import ABSENT, names_in, value_at
from rollmark.envs.session import Fault, Reply
from rollmark.envs.spec import Score
from rollmark.errors import UsageError, did_you_mean

ALL_PARTS = "*"  # as the last name in `score.from`: the sum of a mapping's numbers
_TOTALS = ("total", "total_reward", "total_score", "final_reward", "final_score", "score", "value", "reward")


class Tally:
    """One episode. A null counts as nothing earned, and a number that is not finite is a Fault."""

    __slots__ = ("_found", "_keys", "_latest", "_reduce", "_typo", "has_number", "score")

    def __init__(self, rule: Score) -> None:
        self._keys = names_in(rule.source)
        self._reduce = rule.reduce
        self._latest = 0.0
        self._found = self.has_number = False
        self._typo = ""
        self.score = 0.0

    def add(self, reply: Reply) -> float:
        """The reward for this step."""
        value = score_at(reply, self._keys)
        if value is ABSENT:
            self._note_absence(reply)
            return 0.0
        self._found = True
        if value is None:
            return 0.0
        if not isinstance(value, (float, int)):
            raise self._not_a_number(value)
        if not abs(value) <= sys.float_info.max:
            raise self._not_finite(f"is {value!r:.60}")
        self.has_number = True
        if self._reduce == "sum":
            self.score += value
            if math.isinf(self.score):
                raise self._not_finite(f"adds up to {self.score}")
            return float(value)
        self._latest = float(value)
        return self._pay() if self._reduce == "difference" else 0.0

    def add_at_reset(self, reply: Reply) -> bool:
        """For an episode that is over before its first step. Returns whether the reply scores it."""
        self.add(reply)
        return self.has_number

    def finish(self) -> float:
        """What is still to be added to the last step's reward."""
        if self._typo and not self._found:
            raise UsageError(f"score.from is {'.'.join(self._keys)}, but {self._typo}")
        return 0.0 if self._reduce == "sum" else self._pay()

    def _pay(self) -> float:
        owed, self.score = self._latest - self.score, self._latest
        return owed

    def _note_absence(self, reply: Reply) -> None:
        """A model's fields are always sent. A key of a free-form mapping may come only on success."""
        depth = max(n for n in range(len(self._keys)) if value_at(reply, self._keys[:n]) is not ABSENT)
        parent, key = value_at(reply, self._keys[:depth]), self._keys[depth]
        if parent is None or self._typo:
            return
        if not isinstance(parent, dict):
            self._typo = f"{parent!r:.60} has no field {key!r}"
        elif (hint := did_you_mean(key, parent)) or (len(self._keys) == 2 and self._keys[0] != "metadata"):
            self._typo = f"the env sends no {key!r}{hint or f' (it sends {list(parent)})'}"

    def _not_finite(self, what: str) -> Fault:
        return Fault(End.ENV_ERROR, f"{'.'.join(self._keys)} {what}, and a score must be finite", fatal=False)

    def _not_a_number(self, value: Any) -> UsageError:
        source = ".".join(self._keys)
        if isinstance(value, dict) and (field := likely_total(value)):
            return UsageError(
                f"{source} is a mapping, not a number; add to the spec: score: {{from: {source}.{field}}}"
            )
        return UsageError(f"{source} is {value!r:.60}, not a number; name one in the spec's score.from")


def score_at(reply: Reply, names: Sequence[str]) -> Any:
    """What `score.from` names in a reply, or ABSENT."""
    if names[-1] != ALL_PARTS:
        return value_at(reply, names)
    parts = value_at(reply, names[:-1])
    return sum_of_parts(parts) if isinstance(parts, dict) else ABSENT


def likely_total(parts: dict[str, Any]) -> str | None:
    """Where no name says that it is the total, one part must not stand in for the whole."""
    numbers = [name for name, value in parts.items() if isinstance(value, float | int)]
    if named := next((name for name in _TOTALS if name in numbers), None):
        return named
    return ALL_PARTS if len(numbers) > 1 else next(iter(numbers), None)


def sum_of_parts(parts: dict[str, Any]) -> float:
    return sum(value for value in parts.values() if type(value) in (int, float))
