"""Tells the reader and the runner what came of the experiments."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from rollmark.files.logs import printable
from rollmark.learning.measures import EVALUATION, FAULT_RATE, RATES, RETURN, STEPS
from rollmark.learning.results import ExperimentResult
from rollmark.metrics import (
    Curve,
    Line,
    Metric,
    comparison_pair,
    editing_result,
    report_curve,
    report_floor,
    report_metrics,
    report_note,
    report_skip,
    report_stand_in,
)
from rollmark.phrasing import amount, one_line


def note(text: str) -> None:
    print(f"note: {one_line(text)}", flush=True)
    report_note(text)


def report_results(results: Sequence[ExperimentResult]) -> None:
    for result in results:
        print(printable("\n".join(_describe(result))), flush=True)
        if result.status == "skipped":
            report_skip(result.reasons[0], part=result.name)
            continue
        if result.on_cpus:  # a pass on CPUs must not stand for the GPU path
            report_skip(f"it {result.on_cpus}, so it trained on CPUs", part=f"{result.name} on GPUs")
        if result.unenforced:
            report_skip(result.unenforced, part=f"the speed of {result.name}")
        if comparison_pair() is None:
            report_metrics({f"{result.name}/{name}": metric for name, metric in _metrics(result)})
        else:
            _report_for_comparison(result)
        _report_curve(result)
        _note_faults(result)
    failures = {
        one.name: "; ".join(one.reasons) for one in results if one.status in ("failed", "infra_error")
    }
    with editing_result() as written:
        written.setdefault("passed", []).extend(one.name for one in results if one.status == "passed")
        written.setdefault("not_passed", []).extend(failures)
        written.setdefault("failures", {}).update(failures)


def _note_faults(result: ExperimentResult) -> None:
    unscored, causes = Counter[str](), dict[str, str]()
    for trial in result.trials:
        unscored.update(trial.unscored)
        causes |= trial.causes
    if unscored:
        ends = "; ".join(f"{count:,} × {end}: {causes[end]}" for end, count in unscored.items())
        note(f"{result.name}: episodes that a fault ended count as their seed's lowest score ({ends})")


def _describe(result: ExperimentResult) -> Iterator[str]:
    yield f"{result.status.upper():<9} {one_line(result.name)}" + (" (on CPUs)" if result.on_cpus else "")
    for check in result.checks:
        seeds = ", ".join(f"{one.measures.get(check.measure, math.nan):.5g}" for one in result.trials)
        yield (
            f"  {check.measure} {check.value:.5g}, needs {check.threshold:.5g}, "
            f"margin {check.margin:+.4g} (median of seeds: {seeds})"
        )
    judged = {check.measure for check in result.checks}
    others = {name: result.median(name) for name in (_return_of(result), STEPS, *RATES) if name not in judged}
    if shown := [f"{name} {amount(value)}" for name, value in others.items() if math.isfinite(value)]:
        yield f"  {', '.join(shown)}"
    yield from (f"  {reason}" for reason in result.reasons)


def _return_of(result: ExperimentResult) -> str:
    on_evaluation = any(check.measure == EVALUATION + RETURN for check in result.checks)
    sampled = any(RETURN in trial.measures for trial in result.trials)
    return RETURN if sampled and not on_evaluation else EVALUATION + RETURN


def _metrics(result: ExperimentResult) -> Iterator[tuple[str, Metric]]:
    """A trial that stops at its threshold always ends near it. What drifts is how long that takes."""
    stops_early = any(check.measure not in RATES for check in result.checks)
    if math.isfinite(mean := result.median(_return_of(result))):
        yield _return_of(result), Metric(mean, direction=None if stops_early else "higher")
    for name in RATES:
        if math.isfinite(rate := result.median(name)):
            yield name, Metric(rate, "steps/s", "higher")
    if any(trial.unscored for trial in result.trials):
        yield FAULT_RATE, Metric(max(trial.measures.get(FAULT_RATE, 0.0) for trial in result.trials))
    for check in result.checks:
        if check.measure not in (_return_of(result), *RATES):
            yield check.measure, Metric(check.value)
        yield f"{check.measure}_margin", Metric(check.margin)
    if stops_early and result.status == "passed":
        yield "steps_to_pass", Metric(result.median(STEPS), "steps", "lower")


def _report_for_comparison(result: ExperimentResult) -> None:
    compared = result.compared
    metrics = {name: replace(metric, direction=None) for name, metric in _metrics(result)} | compared.metrics
    metrics.pop("steps_to_pass", None)  # it would be the whole budget
    report_metrics({f"{result.name}/{name}": metric for name, metric in metrics.items()})
    for name, floor in compared.floors.items():
        report_floor(f"{result.name}/{name}", floor)
        for nightly in (_return_of(result), "steps_to_pass"):
            report_stand_in(f"{result.name}/{nightly}", f"{result.name}/{name}")
    for text in compared.notes:
        note(f"{result.name}: {text}")
    if compared.skipped:  # or equal speeds alone would make the test "same"
        report_skip("it cannot be compared", part=compared.skipped)


def _report_curve(result: ExperimentResult) -> None:
    lines = [Line(f"seed {one.seed}", *zip(*one.curve, strict=True)) for one in result.trials if one.curve]
    charted = _return_of(result)
    threshold = next((check.threshold for check in result.checks if check.measure == charted), None)
    if lines:
        report_curve(Curve(result.name, "learning", "steps", charted, lines, threshold))
