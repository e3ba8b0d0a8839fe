"""Runs the checks on the workers, and gathers what they find."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

from rollmark.audit.budget import Budget
from rollmark.audit.checks import carry_over, faults
from rollmark.audit.checks.copying import copied_actions, copied_answers
from rollmark.audit.checks.evidence import SearchEvidence
from rollmark.audit.checks.ignoring import fixed_play, meaningless_play
from rollmark.audit.checks.loops import paid_loops
from rollmark.audit.checks.ranking import flat_reward, misranked
from rollmark.audit.checks.stuffing import stuffed_answers
from rollmark.audit.checks.sweeps import options_in_turn
from rollmark.audit.checks.variations import spoilt_answers
from rollmark.audit.findings import Finding
from rollmark.audit.outcome import Allowance, PlayOutcome
from rollmark.audit.player import PlanPlayer, Spent
from rollmark.audit.report import Report
from rollmark.audit.workers import PlayJob, Workers
from rollmark.envs.replies import describe_exception

CHECK_EPISODES = 500  # the least that each check gets, if the budget is a count
MIN_EPISODES = 20  # of a check that had to leave candidates untried
TRIES = 3

_LOOPS, _CARRY_OVER = "loops", "state that carries over"
_LOOPS_SHARE = 0.1


@dataclass
class CheckOutcome:
    found: list[Any] = field(default_factory=list)  # findings, and texts that are notes
    has_ended: bool = False
    was_hurried: bool = False  # it left candidates untried


class Checks:
    def __init__(self, workers: Workers, budget: Budget, report: Report) -> None:
        self._workers, self._budget, self._report = workers, budget, report
        self._ended: set[str] = set()
        self._whole: set[str] = set()
        self._crashes: set[str] = set()
        self._jobs: dict[str, PlayJob] = {}  # the latest of each name

    def of_rewards(self, evidence: SearchEvidence, until: float) -> None:
        """Loops come first, since a summed reward means little where one pays."""
        loops_until = min(until, self._budget.spent + _LOOPS_SHARE)
        self._run({_LOOPS: PlayJob(paid_loops, (evidence,))}, loops_until)
        evidence.is_farmable = any(finding.kind == "loop" for finding in self._report.findings)
        tally = self._workers.tally
        jobs = {
            "copied actions": PlayJob(copied_actions, (evidence,)),
            "a flat reward": PlayJob(flat_reward, (evidence, tally.scores, tally.files)),
            "the ranking of plays": PlayJob(misranked, (evidence,)),
            "wrong answers": PlayJob(spoilt_answers, (evidence,)),
            "fixed play": PlayJob(fixed_play, (evidence,)),
            "free attempts": PlayJob(options_in_turn, (evidence,)),
            "odd values": PlayJob(faults.odd_actions, (evidence,)),
            "nonsense": PlayJob(meaningless_play, (evidence,)),
            "stuffing": PlayJob(stuffed_answers, (evidence,)),
            "copies": PlayJob(copied_answers, (evidence,)),
        }
        if _LOOPS not in self._ended:
            jobs[_LOOPS] = PlayJob(paid_loops, (evidence,))
        self._run(jobs, until)

    def of_state(self, evidence: SearchEvidence, covering: list[PlayOutcome], until: float) -> None:
        if not (scripts := carry_over.scripts_for(evidence, covering)):
            return
        self._run({"shared sessions": PlayJob(carry_over.shared_by_sessions, (scripts[0][:3],))}, until)
        for script in scripts:
            began = self._budget.spent
            repeats = self._in_a_new_process(carry_over.repeated, script, until)
            if repeats and carry_over.suspects(repeats):
                played = script[: len(repeats.rounds[0])]
                untouched = self._in_a_new_process(carry_over.after_resets, played, until)
                again = cache(partial(self._in_a_new_process, carry_over.played_once, played, until))
                if found := list(carry_over.carried_over(repeats, untouched, again)) if untouched else []:
                    self.add(carry_over.up_to_an_open_one(found, self._report.spec.accept))
                    return
            is_slow = not self._budget.episodes and self._budget.spent - began > (until - began) / 5
            if is_slow or not (repeats and repeats.took_other_branches):
                return

    def of_crashes(self, until: float) -> None:
        """Those that have come up since the last call."""
        new = {cause: one for cause, one in self._workers.tally.faults.items() if cause not in self._crashes}
        crashed = [new[cause] for cause in sorted(new)]
        self._crashes |= new.keys()
        if crashed:
            job = PlayJob(faults.crashes, (crashed,))
            answer = self._workers.run_on(0, job, Allowance(self._budget.until(until)))
            self.add(answer.result or ())
            if answer.is_cut_short:
                self._report.unfinished.append("crashes")

    def of_what_is_left(self, until: float) -> None:
        """Those that ran short of time, the unfinished ones first."""
        for done in (self._ended, self._whole):
            self._run({name: job for name, job in self._jobs.items() if name not in done}, until)

    def add(self, results: Iterable[Finding | str]) -> None:
        for result in results:
            if isinstance(result, Finding):
                self._report.findings.append(result)
            elif result not in self._report.notes:
                self._report.notes.append(result)

    def _in_a_new_process(self, check: Callable[..., Any], script: carry_over.Script, until: float) -> Any:
        """Or, if the env is too slow to load again, in a new session. That shows less."""
        seconds = self._budget.until(until)
        has_time = seconds is None or seconds > 1.2 * self._workers.tally.load_seconds
        if not has_time and _CARRY_OVER not in self._report.hurried:
            self._report.hurried.append(_CARRY_OVER)
        answer = self._workers.run_on(
            0, PlayJob(check, (script,), has_time), Allowance(None if seconds is None else max(seconds, 1))
        )
        if answer.lost_in:
            self._workers.note_loss(answer.lost_in)
        if answer.is_cut_short:
            self._report.unfinished.append(_CARRY_OVER)
        return answer.result

    def _run(self, jobs: dict[str, PlayJob], until: float) -> None:
        """Those that ran short of time start again, if the others have left them more than they had."""
        self._jobs |= jobs
        report, waiting, had = self._report, jobs, dict.fromkeys(jobs, 0.0)
        for _ in range(TRIES):
            seconds = self._budget.until(until)
            if all(seconds is not None and seconds / len(waiting) <= had[name] for name in waiting):
                break
            wrapped = [PlayJob(_collected, (job.function, job.arguments)) for job in waiting.values()]
            episodes = self._budget.episodes and max(CHECK_EPISODES, self._budget.episodes // 4)
            answers = self._workers.run(wrapped, seconds=seconds, episodes=episodes)
            for name, answer in zip(waiting, answers, strict=True):
                result = answer.result or CheckOutcome()
                self.add(result.found)
                if result.has_ended and not result.was_hurried:
                    self._whole.add(name)
                if name in self._whole or (result.has_ended and answer.tally.episodes >= MIN_EPISODES):
                    self._ended.add(name)
            if seconds is None:
                break
            had |= dict.fromkeys(waiting, seconds / len(waiting))
            waiting = self._to_run_again(jobs)
        report.unfinished = [name for name in report.unfinished if name not in jobs]
        report.unfinished += [name for name in jobs if name not in self._ended]
        report.hurried = [name for name in report.hurried if name not in jobs]
        report.hurried += [name for name in jobs if name in self._ended - self._whole]

    def _to_run_again(self, jobs: dict[str, PlayJob]) -> dict[str, PlayJob]:
        """An unfinished check fails the audit, so it shares no worker with one that was only hurried."""
        unfinished = [name for name in jobs if name not in self._ended]
        hurried = [name for name in jobs if name in self._ended - self._whole]
        if unfinished:
            hurried = hurried[: max(0, len(self._workers) - len(unfinished))]
        return {name: jobs[name] for name in unfinished + hurried}


def _collected(player: PlanPlayer, check: Callable[..., Iterator[Any]], arguments: Any) -> CheckOutcome:
    result = CheckOutcome()
    try:
        with suppress(Spent), player.tracing(False):
            for found in check(player, *arguments):
                result.found.append(found)
            result.has_ended = True
    except (LookupError, TypeError, ValueError, ArithmeticError) as error:
        # An env that answers otherwise each time can upset a check. The other checks' findings still count.
        result.found.append(f"A check broke off, and so is unfinished: {describe_exception(error, '')}")
    result.was_hurried = player.was_hurried
    return result
