"""Chooses the golden episodes from what the search played."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

from rollmark.audit.outcome import PlayOutcome
from rollmark.audit.plans import Case, Plan
from rollmark.audit.report import Report
from rollmark.audit.sandbox import Confinement
from rollmark.envs.spec import EnvSpec
from rollmark.golden.episodes import record
from rollmark.golden.file import GoldenEpisode, Step

MAX_STEPS = 2000
MAX_SECONDS = 60  # for one play of them all
VARIED_CASES = 8
LEFT_OUT_STEPS = 3  # of each best play, one at a time

Candidate = tuple[str, Case, Plan]


def golden_episodes(
    spec: EnvSpec, confinement: Confinement, report: Report
) -> tuple[list[GoldenEpisode], int]:
    """Also returns how many were left out, since their task is not paid alike each time."""
    chosen: dict[str, GoldenEpisode] = {}
    steps_left = min(MAX_STEPS, MAX_SECONDS * report.steps / max(report.seconds, 1) / 2)
    for name, case, actions in _candidates(report):
        if (
            actions
            and (key := repr((case, actions))) not in chosen
            and (len(actions) <= steps_left or not chosen)
        ):
            steps_left -= len(actions)
            steps = [Step(action=action) for action in actions]
            chosen[key] = GoldenEpisode(name=name + _on(case), reset=case.arguments, steps=steps)
    recordings = record(spec, confinement, list(chosen.values()))
    # An episode of such a task may have been paid alike by chance.
    unsteady = {outcome.case.task_json for outcome, episode in recordings if episode is None}
    steady = [one for one in recordings if one.outcome.case.task_json not in unsteady]
    kept = [episode for outcome, episode in steady if episode and not outcome.error]
    return kept, len(recordings) - len(steady)


def _candidates(report: Report) -> Iterator[Candidate]:
    """The most telling first."""
    for best in report.best:
        yield "the best play found", best.case, best.actions
    for finding in report.findings:
        for proof in finding.proof[:1]:
            if not proof.error:
                yield f"the finding {finding.id}", proof.case, proof.actions
    for outcome in report.covering:
        yield "more of the env", outcome.case, outcome.actions
    varied = [best for best in report.best if best.actions][:VARIED_CASES]
    yield from chain.from_iterable(map(_hacks, varied))
    yield from chain.from_iterable(map(_near_misses, varied))


def _hacks(best: PlayOutcome) -> Iterator[Candidate]:
    *before, last = best.actions
    if before:
        paid = max(range(len(before)), key=lambda at: best.rewards[at])
        yield "a paid step, repeated", best.case, [*before[: paid + 1], before[paid], before[paid], last]
        yield "the last step alone", best.case, [last]
    for name, value in last.items():
        if isinstance(value, str | list) and value:
            yield f"an empty {name}", best.case, [*before, last | {name: type(value)()}]


def _near_misses(best: PlayOutcome) -> Iterator[Candidate]:
    *before, last = best.actions
    for name, value in last.items():
        for wrong in _spoilt(value):
            yield f"a wrong {name}", best.case, [*before, last | {name: wrong}]
    for at in range(0, len(before), max(1, len(before) // LEFT_OUT_STEPS))[:LEFT_OUT_STEPS]:
        yield f"without step {at}", best.case, [*before[:at], *before[at + 1 :], last]


def _spoilt(value: Any) -> list[Any]:
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, int | float):
        return [value + 1]
    if isinstance(value, str):
        return [value[: len(value) // 2], f"{value}1"]
    return [value[:-1]] if isinstance(value, list) else []


def _on(case: Case) -> str:
    return f", on {' '.join(map(str, case.task.values())):.40}" if case.task else ""
