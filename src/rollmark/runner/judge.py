"""Decides an attempt's status from how its steps ended and what its script wrote."""

import json
import signal
from dataclasses import dataclass, field, replace
from typing import Any

from rollmark.files.logs import shortened
from rollmark.files.text import MIB
from rollmark.history.causes import with_cause
from rollmark.history.record import FAILING, MetricRule, Status
from rollmark.history.series import matches
from rollmark.metrics import OWN_KEY, json_safe, non_numbers, read_metrics, read_own
from rollmark.phrasing import some
from rollmark.rounding import is_below
from rollmark.runner.node.protocol import DISK_IS_FULL, MAX_RESULT_BYTES, JobState
from rollmark.suite.plan import Heartbeat, PlannedTest

MAX_RESULT_DEPTH = 64
MAX_BREACHES = 10  # in a reason; the rest are counted
_STEP_NAMES = {"prepare": "prepare step", "script": "script"}


@dataclass(frozen=True)
class Judgement:
    status: Status
    reason: str | None = None
    result: dict[str, Any] | None = None
    metrics: dict[str, float | None] = field(default_factory=dict)
    rules: dict[str, MetricRule] = field(default_factory=dict)

    def reported(self, key: str, kind: type) -> Any:
        return read_own(self.result, key, kind)


def judge(test: PlannedTest, state: JobState, written: bytes | None, log_end: str = "") -> Judgement:
    judgement = _judge(test, state, written)
    if judgement.status not in FAILING:
        return judgement
    reason = with_cause(judgement.reason, judgement.result, log_end if state.exit_code else "")
    if state.disk_was_full:
        return replace(judgement, status="infra_error", reason=f"{DISK_IS_FULL}, and then: {reason}")
    return replace(judgement, reason=reason)


def _judge(test: PlannedTest, state: JobState, written: bytes | None) -> Judgement:
    read = _read(test, written)

    def because(status: Status, reason: str) -> Judgement:
        return replace(read, status=status, reason=reason)

    limit = test.timeout if state.phase == "script" else test.prepare_timeout
    if state.end == "stopped":
        return because("cancelled", "it was stopped")
    if state.fault:
        return because("infra_error", state.fault)
    if state.phase == "install":
        how = f"took over {test.setup_timeout:g} s" if state.end == "timeout" else "failed; the log says why"
        return because("infra_error", read.reported("infra_error", str) or f"installing on the nodes {how}")
    if state.end == "timeout" and not (test.heartbeat and state.phase == "script"):
        return because("timeout", f"the {_STEP_NAMES[state.phase]} ran past its limit of {limit:g} s")
    if state.exit_code:
        if fault := read.reported("infra_error", str):
            return because("infra_error", fault)
        return because("failed", f"the {_STEP_NAMES[state.phase]} {_how_it_exited(state.exit_code)}")
    if read.status == "failed":
        return read
    if state.end == "timeout" and test.heartbeat and (stale := _staleness(test.heartbeat, read, state)):
        return because("timeout", f"it reached its {limit:g} s, but {stale}")
    own = (read.result or {}).get(OWN_KEY)
    if isinstance(own, dict) and own.get("skipped") not in (None, False):
        return because("skipped", read.reported("skipped", str) or "the script gave no reason")
    if state.end == "exited" and test.heartbeat and (early := _early_exit(test, test.heartbeat, read, state)):
        return because("failed", early)
    if breaches := _breaches(test, read):
        return because("failed", some(breaches, "; ", MAX_BREACHES))
    return read


def _read(test: PlannedTest, written: bytes | None) -> Judgement:
    if written is None:
        return Judgement("passed")
    if len(written) > MAX_RESULT_BYTES:
        return Judgement("failed", f"the result file is over the limit of {MAX_RESULT_BYTES // MIB} MiB")
    try:
        result = json.loads(written)
    except (ValueError, RecursionError) as error:
        return Judgement("failed", f"the result file is not valid JSON: {error}")
    if not isinstance(result, dict):
        return Judgement("failed", "the result file must hold a JSON object")
    if _is_too_deep(result):
        return Judgement("failed", f"the result file is nested past the limit of {MAX_RESULT_DEPTH} levels")
    metrics = {json_safe(name): metric for name, metric in read_metrics(result).items()}
    if test.heartbeat:
        metrics.pop(test.heartbeat.key, None)
    rules = {}
    for name, metric in metrics.items():
        rule: dict[str, Any] = {"unit": json_safe(metric.unit), "direction": metric.direction}
        for pattern, written_rule in test.metrics.items():
            if matches(name, pattern):
                rule |= written_rule
        rule |= test.metrics.get(name, {})  # an exact name wins over a glob
        if any(value is not None for value in rule.values()):
            rules[name] = MetricRule(**rule)
    values = {name: metric.value for name, metric in metrics.items()}
    return Judgement("passed", None, json_safe(result), values, rules)


def _breaches(test: PlannedTest, read: Judgement) -> list[str]:
    breaches = []
    others = non_numbers(read.result or {}) if test.metrics else {}
    for pattern, rule in test.metrics.items():
        matched = {name: value for name, value in read.metrics.items() if matches(name, pattern)}
        if "*" not in pattern.rpartition("/")[2]:  # `*/rate` means every rate, but `ppo/*` only the numbers
            matched = {name: None for name in others if matches(name, pattern)} | matched
        if not matched:
            breaches.append(
                f"the metric {pattern} is missing" + ("" if read.metrics else ": the script wrote none")
            )
        for name, value in matched.items():
            shown = shortened(name, 120)
            if value is None and others.get(name) is not None:
                breaches.append(
                    f"the metric {shown} is missing: {shortened(json.dumps(others[name]), 40)} is no number"
                )
            elif value is None:
                breaches.append(f"the metric {shown} is NaN or infinite")
            elif is_below(value, float(rule.get("min", value))):
                breaches.append(f"{shown} is {value:.10g}, below its minimum of {rule['min']:.10g}")
            elif is_below(float(rule.get("max", value)), value):
                breaches.append(f"{shown} is {value:.10g}, above its maximum of {rule['max']:.10g}")
    return list(dict.fromkeys(breaches))


def _early_exit(test: PlannedTest, heartbeat: Heartbeat, read: Judgement, state: JobState) -> str | None:
    """A script may end itself a little before its timeout: by no more than a heartbeat may be late."""
    ran = dict(state.phases).get("script", 0)
    if ran < max(test.timeout - heartbeat.max_age, test.timeout / 2):
        return f"it is long_running, but exited after {ran:.0f} s of its {test.timeout:g} s"
    stale = _staleness(heartbeat, read, state)
    return stale and f"it exited after {ran:.0f} s, but {stale}"


def _staleness(heartbeat: Heartbeat, read: Judgement, state: JobState) -> str | None:
    beat = (read.result or {}).get(heartbeat.key)
    if isinstance(beat, bool) or not isinstance(beat, int | float):
        return f"its result has no heartbeat in {heartbeat.key!r}"
    if not 0 < beat < state.ended_at + heartbeat.max_age:
        return f"its heartbeat {heartbeat.key!r} is not a time in epoch seconds"
    age = state.ended_at - beat
    if age > heartbeat.max_age:
        return f"its heartbeat was {age:.0f} s old (limit {heartbeat.max_age:g} s)"
    return None


def _how_it_exited(code: int) -> str:
    if code > 0:
        return f"exited with code {code}"
    return f"was ended by signal {-code} ({signal.strsignal(-code)})"


def _is_too_deep(result: dict[str, Any]) -> bool:
    level: list[Any] = [result]
    for _ in range(MAX_RESULT_DEPTH):
        children = (item for one in level for item in (one.values() if isinstance(one, dict) else one))
        level = [child for child in children if isinstance(child, dict | list)]
    return bool(level)
