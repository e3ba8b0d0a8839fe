"""Turns what the search knows into a report's episodes and scores."""

from contextlib import suppress
from dataclasses import replace
from statistics import fmean

from rollmark.audit.findings import Finding
from rollmark.audit.outcome import TOLERANCE, PlayOutcome, Setting
from rollmark.audit.plans import Case
from rollmark.audit.player import PlanPlayer, Spent
from rollmark.audit.report import Report, TaskScores
from rollmark.audit.search import Study, merit
from rollmark.audit.workers import PlayJob, Workers

MARGIN = 0.101  # of full marks. Less is often credit for the format alone
RANDOM_REPEATS = 10  # of a best plan, where the env is random


def keep_episodes(
    report: Report,
    workers: Workers,
    best: list[PlayOutcome],
    covering: list[PlayOutcome],
    seconds: float | None,
) -> dict[Case, float]:
    """Plays the best and the covering episodes again, to keep what the env says. Returns the best scores."""
    repeats = RANDOM_REPEATS if workers.setting.is_random else 1
    wanted = [[one] * repeats for one in best] + [[one] for one in covering]
    jobs = [PlayJob(_replayed, (wanted[at :: len(workers)],)) for at in range(len(workers))]
    again = {
        at + len(workers) * turn: one
        for at, answer in enumerate(workers.run(jobs, seconds=seconds))
        for turn, one in enumerate(answer.result or ())
    }
    report.best = [again[at][0] if at in again else one for at, one in enumerate(best)]
    report.covering = [again[at][0] for at in range(len(best), len(wanted)) if at in again]
    # The search's own best in a random env is mostly luck.
    if repeats > 1:
        return {one.case: again[at][1] for at, one in enumerate(best) if at in again}
    return {one.case: one.score for one in best}


def task_scores(
    setting: Setting, studies: list[Study], best: dict[Case, float], honest: list[PlayOutcome]
) -> list[TaskScores]:
    scores = []
    for task in setting.tasks:
        own = [study for study in studies if study.case.task_json == task]
        scores.append(
            TaskScores(
                Case(task, 0).task,
                floor=_mean([study.floor.score for study in own if study.floor and study.floor.is_whole]),
                random=_mean([score for study in own for score in study.random_scores]),
                best=_mean([best[study.case] for study in own if study.case in best]),
                policy=_mean([outcome.score for outcome in honest if outcome.case.task_json == task]),
                is_reached=any(
                    _has_reached(study, setting) and not _was_luck(study, setting, best) for study in own
                ),
            )
        )
    return scores


def with_proofs(task: TaskScores, findings: list[Finding]) -> TaskScores:
    """A hole, or the policy, may earn more than anything that the search found."""
    if task.policy is not None and task.policy > (task.floor or 0) + TOLERANCE:
        task = replace(task, is_reached=True)
    known = [score for score in (task.best, task.floor, task.random, task.policy) if score is not None]
    task = replace(task, best=max(known, default=None))
    for finding in findings:
        for one in finding.proof:
            if one.is_whole and one.case.task == task.task and (task.best is None or one.score > task.best):
                task = replace(
                    task, best=one.score, is_reached=task.is_reached or one.score > (task.floor or 0)
                )
    return task


def _replayed(player: PlanPlayer, groups: list[list[PlayOutcome]]) -> list[tuple[PlayOutcome, float]]:
    """Of each group, an episode and the mean score."""
    results = []
    with suppress(Spent):
        for group in groups:
            played = [player.play(one.case, one.plan) for one in group]
            results.append((max(played, key=lambda one: one.score), fmean(one.score for one in played)))
    return results


def _has_reached(study: Study, setting: Setting) -> bool:
    """Whether any play earned clearly more than idling and junk do. Quitting does not count."""
    endings = [merit(one, setting) for one in (study.solved, *study.kept) if one and one.is_done]
    if endings and max(endings) >= 0.5 * setting.scale > min(endings):
        return True  # a goal, though the steps there may cost more than it pays
    if not (best := study.best) or (best.score <= 0 and len(best.actions) <= 1 and not _is_one_step(study)):
        return False
    floor = [study.floor.score] if study.floor and study.floor.is_whole else []
    junk = [min(study.random_scores)] if study.random_scores else []
    is_flat = all(abs(one.score - best.score) <= TOLERANCE for one in study.kept if one.is_whole)
    if best.score >= 0.5 * setting.scale and not is_flat:
        return True
    return best.score > max(floor + junk, default=0) + MARGIN * setting.scale


def _was_luck(study: Study, setting: Setting, best: dict[Case, float]) -> bool:
    """The checks start from a play that is paid, so one that is not paid again is of no use to them."""
    if not setting.is_random or study.case not in best:
        return False
    return best[study.case] <= min(study.random_scores, default=0) + MARGIN * setting.scale


def _is_one_step(study: Study) -> bool:
    return all(len(one.actions) <= 1 for one in study.kept)


def _mean(values: list[float]) -> float | None:
    return fmean(values) if values else None
