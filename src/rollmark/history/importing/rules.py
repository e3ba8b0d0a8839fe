"""How imported metrics are read: as the file says, else as the store says, else by a guess that is told."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from rollmark.history.importing.rows import Quantity
from rollmark.history.units import convert, parse_unit
from rollmark.metrics import Direction

_RATE = re.compile(r"\b(per (s|sec|second|min|minute|hour)|throughput|speed|speedup|(f|io|o|q|r|s|t)ps)\b")
_COST = re.compile(
    r"\b(latency|time|duration|elapsed|seconds|secs|[mnu]s|memory|rss|bytes|loss|errors?|failures?|p\d\d)\b"
)


class ImportRules:
    """For one test's rows of one file. `stored` has each metric's latest rule, after its time."""

    def __init__(
        self, test: str, quantities: Iterable[Quantity], stored: Mapping[str, tuple[float, dict[str, Any]]]
    ) -> None:
        self.test = test
        said = dict.fromkeys(quantities)
        self.stored = {one.metric: stored[one.metric][1] for one in said if one.metric in stored}
        self.directions = {one.metric: one.direction for one in said if one.direction}
        self.units = {one.metric: one.unit for one in said if one.unit}
        self.guesses: dict[str, tuple[Direction, str]] = {}
        self._rules: dict[Quantity, dict[str, Any]] = {}

    def of(self, quantity: Quantity) -> dict[str, Any]:
        """The fields of a MetricRule that are set. Each row keeps its unit, and its series converts it."""
        if quantity not in self._rules:
            metric, unit, direction = quantity
            self._rules[quantity] = self._rule(metric, unit, direction or self.directions.get(metric))
        return self._rules[quantity]

    def _rule(self, metric: str, unit: str | None, direction: str | None) -> dict[str, Any]:
        fields: dict[str, Any] = dict(self.stored.get(metric, {}))
        for bound in ("min", "max"):
            fields[bound] = fields.get(bound) and convert(fields[bound], fields.get("unit"), unit)
        if direction:
            fields["direction"] = None if direction == "none" else direction
        elif metric not in self.stored or not convert(1, fields.get("unit"), unit):
            self.guesses[metric] = guess_direction(metric, unit or self.units.get(metric))
            fields["direction"] = self.guesses[metric][0]
        return {name: value for name, value in (fields | {"unit": unit}).items() if value is not None}

    def notes(self, added: list[Quantity]) -> list[str]:
        """What whoever imports should know, once every added row has been given its rule."""
        notes = [
            f"{self.test}: {metric}: took {direction} as better ({grounds})."
            for metric, (direction, grounds) in self.guesses.items()
        ]
        units = {metric: rule.get("unit") for metric, rule in self.stored.items()}
        for metric, unit in dict.fromkeys((one.metric, one.unit) for one in added if one.unit):
            if (earlier := units.get(metric)) and earlier != unit:
                fate = (
                    "are converted"
                    if convert(1, earlier, unit)
                    else "cannot be converted, and are kept apart"
                )
                notes.append(f"{self.test}: {metric}: the units {earlier} and {unit} {fate}.")
            units[metric] = unit
        changed = {one.metric for one in added}
        for metric, direction in self.directions.items():
            kept = self.stored.get(metric, {}).get("direction") or "none"
            if metric in self.stored and metric not in changed and kept != direction:
                notes.append(f"{self.test}: {metric}: no value is new, so its direction is still {kept}.")
        return notes


def guess_direction(metric: str, unit: str | None) -> tuple[Direction, str]:
    """The direction, and the grounds for it in a few words."""
    kind = parse_unit(unit)[0] if unit else ("",)
    if "second" in kind[1:]:
        return "higher", "its unit is a rate"
    if kind[0] in ("second", "byte"):
        return "lower", f"its unit is a {'time' if kind[0] == 'second' else 'size'}"
    words = re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", metric).lower()
    if _RATE.search(words):
        return "higher", "by its name"
    return ("lower", "by its name") if _COST.search(words) else ("higher", "the default")
