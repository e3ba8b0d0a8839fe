"""The data of a test's page: every run's numbers, and every series."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from itertools import permutations
from typing import Any

import orjson

from rollmark.history.detection.alarms import Assessment
from rollmark.history.run import Run
from rollmark.history.series import History, Series
from rollmark.history.units import convert
from rollmark.reports import wording

_RUN_FIELDS = (
    *("id", "time", "status", "reason", "flaky", "smoke", "hardware", "branch"),
    *("commit", "dirty", "versions", "seconds", "attempts", "metrics"),
)

Rules = dict[str, dict[str, Any]]


def history_page(
    history: History,
    assessments: list[Assessment],
    retired: Collection[Series],
    additions: Mapping[str, dict[str, Any]],
    store: str,
) -> dict[str, Any]:
    """`additions` holds, by a run's id, what is known only of the runs that have a page of details."""
    positions = {run.id: position for position, run in enumerate(history.runs)}
    sizes = Counter(run.run_id for run in history.runs if run.run_id)
    rule_sets, rule_positions = _distinct_rules(history.runs)
    runs = []
    for run, rules in zip(history.runs, rule_positions, strict=True):
        fields = {name: value for name in _RUN_FIELDS if (value := getattr(run, name)) is not None}
        fields |= {"lane": str(run.key), "rules": rules, **additions.get(run.id, {})}
        if decision := history.excluded.get(run.id):
            fields["excluded"] = f"Excluded by {decision.by}: {decision.reason}"
        if run.run_id and sizes[run.run_id] > 1:
            fields["batch"] = run.run_id
        runs.append(fields)
    last = next((run for run in reversed(history.runs) if run.status), history.runs[-1])
    return {
        "name": history.test,
        "team": last.team,
        "runs": runs,
        "rules": rule_sets,
        "conversions": _conversions(rule_sets),
        "series": [_series(one, one.series in retired, positions, store) for one in assessments],
    }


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
