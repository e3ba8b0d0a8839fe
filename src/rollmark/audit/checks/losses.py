"""What hung or ended a worker is played again on a spare one, while the search goes on."""

import time
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace

from rollmark.audit.checks.faults import NOT_ALONE, said, trigger
from rollmark.audit.findings import Finding
from rollmark.audit.outcome import Allowance, Answer, PlayOutcome
from rollmark.audit.plans import Case, Plan
from rollmark.audit.player import PlanPlayer
from rollmark.audit.shrink import sent_in
from rollmark.audit.workers import AnyWorker, PlayJob, Workers
from rollmark.envs.ends import End

MAX_LOSSES = 12
MIN_HANG_SECONDS = 4  # where the budget ends before the timeout does
SPARE_SECONDS = 0.6  # of the time left, to see the hang and end it


class Losses:
    def __init__(self, spare: AnyWorker, workers: Workers, timeout: float) -> None:
        """`timeout` is the spec's, for a step. It is waited out if the budget allows."""
        self._spare, self._workers, self._timeout = spare, workers, timeout
        self._thread = ThreadPoolExecutor(1)
        self._trials: list[tuple[PlayOutcome, Future[Finding | str | None]]] = []
        self._confirmed: dict[str, Finding] = {}

    def add(self, lost: PlayOutcome, banned: frozenset[str]) -> None:
        if len(self._trials) < MAX_LOSSES:
            self._trials.append((lost, self._thread.submit(self._try, lost, banned)))

    def wait(self, seconds: float | None) -> None:
        wait([trial for _, trial in self._trials], seconds)

    def results(self) -> list[Finding | str]:
        """Waits for them. A text is a note."""
        return [result for _, trial in self._trials if (result := trial.result())]

    def unsettled(self) -> list[str]:
        """Those that there was no time to play again."""
        return [trigger(lost) for lost, trial in self._trials if not trial.result()]

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)
        self._spare.stop()

    def _try(self, lost: PlayOutcome, banned: frozenset[str]) -> Finding | str | None:
        naming = self._ask(PlayJob(_name_of, (lost,)), self._timeout)
        if not (name := "reset" if naming.lost_in else naming.result):
            return None
        kind, detail = ("hang", name) if lost.end == End.TIMEOUT else ("crash", f"process:{name}")
        if known := self._confirmed.get(f"{kind}:{detail}"):
            return known
        plan = sent_in(lost)
        for attempt in [plan[-1:], plan] if plan[1:] else [plan]:
            patience, began = self._patience(), time.monotonic()
            answer = self._play(lost.case, attempt, patience)
            if again := answer.lost_in:
                break
            if answer.is_cut_short:
                return None
        else:
            if lost.end != End.TIMEOUT:
                text = f"{NOT_ALONE}: {said(lost)}"
                return Finding(kind, detail, text, None, [self._proof(lost)])
            self._workers.pardon(banned, time.monotonic() - began)
            return f"The search stopped waiting for {trigger(lost)}, but the env answered the next time."
        long_enough = min(max(MIN_HANG_SECONDS, 2 * self._workers.slow_step), self._timeout)
        if again.end == End.TIMEOUT and patience < long_enough:
            return None
        if again.end == End.TIMEOUT:
            text = f"The env hangs on {trigger(again)}: it gave no answer in {patience:.0f} s."
        else:
            text = f"The env crashes on {trigger(again)}: {said(again)}"
        finding = Finding(kind, detail, text, None, [self._proof(again)])
        self._confirmed[finding.id] = finding
        return finding

    def _patience(self) -> float:
        """It leaves time for the next."""
        left = self._workers.deadline.left - SPARE_SECONDS
        return min(self._timeout, left, max(left / 2, 1.5 * MIN_HANG_SECONDS))

    def _proof(self, lost: PlayOutcome) -> PlayOutcome:
        """With the replies that were lost with the worker."""
        has_started = lost.failed_action is not None
        before = self._play(lost.case, lost.actions, self._timeout).result if has_started else None
        proof = before or PlayOutcome(lost.case)
        return replace(proof, end=lost.end, error=lost.error, failed_action=lost.failed_action)

    def _play(self, case: Case, plan: Plan, patience: float) -> Answer:
        return self._ask(PlayJob(PlanPlayer.play, (case, plan)), patience)

    def _ask(self, job: PlayJob, patience: float) -> Answer:
        if self._workers.deadline.passed:
            return Answer(is_cut_short=True)
        setting = replace(self._workers.setting, step_seconds=patience, reset_seconds=patience)
        setting = replace(setting, banned=frozenset(), quick=None, slow_step=0)
        answer = self._spare.run(job, setting, Allowance(limit=self._workers.deadline.left))
        return Answer(is_cut_short=True) if answer.error else answer


def _name_of(player: PlanPlayer, lost: PlayOutcome) -> str:
    if lost.failed_action is not None:
        return player.shapes.name_of(lost.failed_action)
    player.play(lost.case._replace(seed=lost.case.seed + 1), [])  # since a first reset is given longer
    return "reset"
