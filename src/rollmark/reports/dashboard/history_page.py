"""The data of a test's page: every run's numbers, every series, and what `bisect` found."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from itertools import permutations
from typing import Any

import orjson

from rollmark.history.detection.alarms import Assessment
from rollmark.history.loads import depends_on_load
from rollmark.history.run import Run
from rollmark.history.series import History, Series, night_of
from rollmark.history.units import convert
from rollmark.reports import wording
from rollmark.reports.dashboard.marks import Mark
from rollmark.reports.text.bisection import bisection_lines
from rollmark.rounding import is_below

_RUN_FIELDS = (
    *("id", "time", "status", "reason", "smoke", "hardware", "machines", "branch"),
    *("commit", "dirty", "versions", "seconds", "attempts", "metrics"),
)

Rules = dict[str, dict[str, Any]]


def history_page(
    history: History,
    assessments: list[Assessment],
    retired: Collection[Series],
    marks: Mapping[str, Mark],
    additions: Mapping[str, dict[str, Any]],
    store: str,
) -> dict[str, Any]:
    """`additions` holds, by a run's id, the names of its other files and what only those tell."""
    positions = {run.id: position for position, run in enumerate(history.runs)}
    rule_sets, rule_positions = _distinct_rules(history.runs)
    runs = []
    for run, rules, batch in zip(history.runs, rule_positions, _batches(history.runs), strict=True):
        fields = {name: getattr(run, name) for name in _RUN_FIELDS}
        fields |= {"lane": str(run.key), "rules": rules, "batch": batch, **additions.get(run.id, {})}
        fields["mark"], fields["remark"] = marks[run.id]
        if run.levels:
            fields |= {"load": run.load, "levels": run.levels}
        fields["failedOn"] = failed_metrics(run) or None
        runs.append({name: value for name, value in fields.items() if value is not None})
    last = next((run for run in reversed(history.runs) if run.status), history.runs[-1])
    return {
        "name": history.test,
        "team": last.team,
        "runs": runs,
        "rules": rule_sets,
        "byLoad": sorted(filter(depends_on_load, {one.series.metric for one in assessments})),
        "conversions": _conversions(rule_sets),
        "series": [_series(one, one.series in retired, positions, store) for one in assessments],
        "bisections": [
            {"time": one.at.timestamp(), "metric": one.metric, "lines": bisection_lines(one)}
            for one in reversed(history.bisections)
        ],
    }


def failed_metrics(run: Run) -> list[str]:
    """Of a run that failed: those that are NaN, out of bounds, or short of a learning test's threshold."""
    if run.status != "failed":
        return []
    found = []
    for metric, value in run.metrics.items():
        rule = run.rules.get(metric, {})
        low, high = rule.get("min"), rule.get("max")
        if value is None:
            is_amiss = bool(rule)
        else:
            is_amiss = (low is not None and is_below(value, low)) or (
                high is not None and is_below(high, value)
            )
        if is_amiss or (run.metrics.get(f"{metric}_margin") or 0) < 0:
            found.append(metric)
    return found


def _batches(runs: list[Run]) -> list[int | None]:
    """A number that the repeats of one night share, as they share a point. None for a run that is alone."""
    nights = [(night_of(run), run.smoke, run.branch) for run in runs]
    numbers = {night: number for number, (night, size) in enumerate(Counter(nights).items()) if size > 1}
    return [numbers.get(night) for night in nights]


def _distinct_rules(runs: list[Run]) -> tuple[list[Rules], list[int]]:
    """Each set of rules once, and each run's position among them."""
    known: dict[bytes, int] = {}
    positions = [known.setdefault(orjson.dumps(run.rules), len(known)) for run in runs]
    return [orjson.loads(rules) for rules in known], positions


def _conversions(rule_sets: list[Rules]) -> list[tuple[str, str, float]]:
    """The factors between the units that one metric has had."""
    units = defaultdict(set)
    for rules in rule_sets:
        for metric, rule in rules.items():
            if rule.get("unit"):
                units[metric].add(rule["unit"])
    pairs = {pair for own in units.values() for pair in permutations(own, 2)}
    return [(unit, to, factor) for unit, to in sorted(pairs) if (factor := convert(1, unit, to))]


def _series(assessment: Assessment, retired: bool, positions: dict[str, int], store: str) -> dict[str, Any]:
    series = assessment.series
    as_measured = series.values == [run.metrics[series.metric] for run in series.runs]
    return {
        "metric": series.metric,
        "lane": str(series.key),
        "load": series.load,
        **series.rule.model_dump(),
        "state": assessment.state,
        "ended": retired or series.superseded,
        "runs": [positions[run.id] for run in series.runs],
        "values": None if as_measured else series.values,
        "baselines": [
            (at, float(f"{level:.7g}"), float(f"{noise:.3g}"))
            for at, (level, noise) in sorted(assessment.findings.baselines.items())
        ],
        "changes": [
            {
                "kind": change.shift.kind,
                "first": change.shift.first,
                "last": change.shift.last,
                "good": positions[change.bounds[0].id],
                "bad": positions[change.bounds[1].id],
                "open": change.is_open and not retired,
                "size": wording.size(change),
                "details": wording.alarm_details(change),
                "outcome": "never closed" if change.is_open and retired else wording.outcome(change),
            }
            for change in assessment.changes
        ],
        "accept": wording.accept_command(series, store) if assessment.open_alarm else None,
    }
