"""How imported metrics are read: as the file says, else as the store says, else by a guess that is told."""

import re
from typing import Any

from rollmark.history.importing.rows import Row
from rollmark.history.record import MetricRule
from rollmark.history.run import Run
from rollmark.history.units import convert, parse_unit
from rollmark.metrics import Direction

_RATE = re.compile(r"\b(per (s|sec|second|min|minute|hour)|throughput|speed|speedup|(f|io|o|q|r|s|t)ps)\b")
_COST = re.compile(
    r"\b(latency|time|duration|elapsed|seconds|secs|[mnu]s|memory|rss|bytes|loss|errors?|failures?|p\d\d)\b"
)


class ImportRules:
    """For one test's rows of one file."""

    def __init__(self, test: str, rows: list[Row], stored: list[Run]) -> None:
        self.test = test
        self.stored = {metric: run.rules.get(metric, {}) for run in stored for metric in run.metrics}
        self.directions = {row.metric: row.direction for row in rows if row.direction}
        self.units = {row.metric: row.unit for row in rows if row.unit}
        self.guesses: dict[str, tuple[Direction, str]] = {}
        self._rules: dict[tuple[str, str | None, str | None], MetricRule] = {}

    def of(self, row: Row) -> MetricRule:
        """Each row keeps its own unit, and its series converts it."""
        said = row.metric, row.unit, row.direction or self.directions.get(row.metric)
        if said not in self._rules:
            self._rules[said] = self._rule(*said)
        return self._rules[said]

    def _rule(self, metric: str, unit: str | None, direction: str | None) -> MetricRule:
        fields: dict[str, Any] = dict(self.stored.get(metric, {}))
        for bound in ("min", "max"):
            fields[bound] = fields.get(bound) and convert(fields[bound], fields.get("unit"), unit)
        if direction:
            fields["direction"] = None if direction == "none" else direction
        elif metric not in self.stored or not convert(1, fields.get("unit"), unit):
            self.guesses[metric] = guess_direction(metric, unit or self.units.get(metric))
            fields["direction"] = self.guesses[metric][0]
        return MetricRule.model_validate(fields | {"unit": unit})

    def notes(self, added: list[Row]) -> list[str]:
        """What whoever imports should know, once every added row has been given its rule."""
        notes = [
            f"{self.test}: {metric}: took {direction} as better ({grounds})."
            for metric, (direction, grounds) in self.guesses.items()
        ]
        units = {metric: rule.get("unit") for metric, rule in self.stored.items()}
        for metric, unit in dict.fromkeys((row.metric, row.unit) for row in added if row.unit):
            if (earlier := units.get(metric)) and earlier != unit:
                fate = (
                    "are converted"
                    if convert(1, earlier, unit)
                    else "cannot be converted, and are kept apart"
                )
                notes.append(f"{self.test}: {metric}: the units {earlier} and {unit} {fate}.")
            units[metric] = unit
        changed = {row.metric for row in added}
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
