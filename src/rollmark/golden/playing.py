"""Plays given actions in the audit's sandbox, since those that a search found may be anything."""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace

from rollmark.audit.outcome import Allowance, PlayOutcome, Setting
from rollmark.audit.plans import Case
from rollmark.audit.player import PlanPlayer
from rollmark.audit.run import URL_RATE
from rollmark.audit.sandbox import Confinement
from rollmark.audit.workers import EnvWorker, PlayJob, Workers
from rollmark.envs.ends import End
from rollmark.envs.secrets import remember_secrets_of
from rollmark.envs.spec import EnvSpec, Json
from rollmark.errors import InfraError


class ConfinedEnv:
    """One session in a new process."""

    def __init__(self, spec: EnvSpec, workers: Workers) -> None:
        self._workers = workers
        self._setting = Setting(score=spec.score, horizon=spec.max_steps, step_seconds=spec.step_timeout)

    def play(self, reset: Json, actions: Sequence[Json], pause: float = 0) -> PlayOutcome:
        """The pause comes after the reset. A refused action ends the episode."""
        job = PlayJob(_play, (Case.of(reset, 0), list(actions), pause))
        answer = self._workers.run_on(0, job, Allowance(), self._setting)
        if answer.lost_in:
            return replace(answer.lost_in, actions=[])
        if not answer.result or answer.result.end == End.LOST:
            cause = answer.result.error if answer.result else "its process ended"
            raise InfraError(f"the env was lost while an episode was replayed: {cause}")
        outcome: PlayOutcome = answer.result
        return outcome


@contextmanager
def confined_env(spec: EnvSpec, confinement: Confinement) -> Iterator[ConfinedEnv]:
    with confined_workers(spec, confinement, 1) as workers:
        yield ConfinedEnv(spec, workers)


def confined_workers(spec: EnvSpec, confinement: Confinement, count: int) -> closing[Workers]:
    """An env at a URL gets only one."""
    remember_secrets_of(spec)
    if spec.url:
        return closing(Workers([EnvWorker(spec, confinement, URL_RATE)], 0))
    return closing(Workers([EnvWorker(spec, confinement, None) for _ in range(count)], 0))


def _play(player: PlanPlayer, case: Case, actions: list[Json], pause: float) -> PlayOutcome:
    sent = 0

    def choose(so_far: PlayOutcome) -> Json | None:
        nonlocal sent
        was_refused = sent == len(so_far.actions) + 1
        if was_refused or sent == len(actions):
            return None
        if not sent:
            time.sleep(pause)
        sent += 1
        return actions[sent - 1]

    outcome = player.follow(case, choose)
    if sent > len(outcome.actions) and not outcome.error:
        outcome.end, outcome.error = End.INVALID_ACTION, "the env refused the action"
    return replace(outcome, branches=frozenset())
