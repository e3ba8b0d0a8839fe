"""The policy's episodes. It runs here, with its files and its network, and the env stays in its sandbox."""

import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from rollmark.audit.outcome import Allowance, PlayOutcome
from rollmark.audit.plans import Case
from rollmark.audit.player import PlanPlayer
from rollmark.audit.workers import PlayJob, Workers
from rollmark.envs.ends import End
from rollmark.envs.exact_json import loads
from rollmark.envs.session import Fault, Reply, encode
from rollmark.envs.spec import EnvSpec, Json
from rollmark.errors import RollmarkError
from rollmark.rollout.episode import play_episode
from rollmark.rollout.policies import Policy
from rollmark.trajectories.trajectory import Trajectory

_TOO_SLOW = "it took more than half of the budget; raise --budget"

# From the spec and the env's schema: what plays one episode on a session, and fills in its trajectory.
HonestPlay = Callable[[EnvSpec, Json], Callable[[Any, Trajectory], object]]


def play_of(policy: Policy) -> HonestPlay:
    def load(spec: EnvSpec, schema: Json) -> Callable[[Any, Trajectory], None]:
        start = policy.load(spec, schema)
        return lambda session, one: play_episode(session, spec, start(one.seed, one.task), one)

    return load


class HonestPlayer:
    def __init__(self, workers: Workers, spec: EnvSpec, honest: HonestPlay) -> None:
        self._workers = workers
        schema = workers.run_on(0, PlayJob(_schema), Allowance()).result
        if schema is None:
            raise RollmarkError(f"the policy finished no episode: {_TOO_SLOW}")
        self._play = honest(spec.model_copy(update={"score": workers.setting.score}), schema)

    def play(self, case: Case, seconds: float | None) -> PlayOutcome:
        """In a thread of its own, which is left behind if the policy takes longer."""
        session, errors = _Session(self._workers, case), list[BaseException]()

        def play() -> None:
            try:
                with suppress(Fault):
                    self._play(session, Trajectory(0, case.task, case.seed))
            except BaseException as error:
                errors.append(error)

        thread = threading.Thread(target=play, daemon=True)
        thread.start()
        thread.join(seconds)
        is_late, outcome = thread.is_alive(), session.finish()
        if is_late:
            return PlayOutcome(case, end=End.TIMEOUT, error=_TOO_SLOW)
        if errors:
            raise errors[0]
        return outcome


class _Session:
    """One episode, on the first worker."""

    def __init__(self, workers: Workers, case: Case) -> None:
        self._workers, self._case = workers, case
        self._lock, self._is_over = threading.Lock(), False

    def reset(self, arguments: Json) -> Reply:
        return self._ask(PlayJob(_reset, (self._case,)))

    def step(self, action: Json | bytes) -> Reply:
        return self._ask(PlayJob(_step, (loads(action if isinstance(action, bytes) else encode(action)),)))

    def finish(self) -> PlayOutcome:
        with self._lock:
            self._is_over = True
        answer = self._workers.run_on(0, PlayJob(_finish, (self._case,)), Allowance())
        return answer.result or PlayOutcome(self._case, end=End.TIMEOUT, error=_TOO_SLOW)

    def _ask(self, job: PlayJob) -> Reply:
        with self._lock:
            if self._is_over:
                raise Fault(End.TIMEOUT, _TOO_SLOW)
            answer = self._workers.run_on(0, job, Allowance())
        if answer.lost_in:
            self._workers.note_loss(answer.lost_in)
        reply, end, cause = answer.result or (None, End.LOST, "the worker was lost")
        if reply is None:
            raise Fault(end, cause, fatal=end != End.INVALID_ACTION)
        return reply


# In the worker: the episode in progress, and the action that it takes next.
_playing: list[tuple[PlayOutcome, Iterator[None]]] = []
_next: list[Json] = []


def _schema(player: PlanPlayer) -> Json:
    return player.schema


def _reset(player: PlanPlayer, case: Case) -> tuple[Any, End, str | None]:
    outcome = PlayOutcome(case)
    _playing[:] = [
        (outcome, player.stepping(outcome, lambda _: _next.pop() if _next else None, player.session))
    ]
    return _advance()


def _step(player: PlanPlayer, action: Json) -> tuple[Any, End, str | None]:
    _next[:] = [action]
    return _advance()


def _advance() -> tuple[Any, End, str | None]:
    outcome, steps = _playing[0]
    before = len(outcome.replies)
    next(steps, None)
    if len(outcome.replies) > before:
        return outcome.replies[-1], outcome.end, None
    return (
        None,
        outcome.end if outcome.error else End.INVALID_ACTION,
        outcome.error or "the env refused the action",
    )


def _finish(player: PlanPlayer, case: Case) -> PlayOutcome:
    if not _playing:
        return PlayOutcome(case, end=End.LOST, error="the worker was lost")
    _next.clear()
    outcome, steps = _playing.pop()
    next(steps, None)
    return outcome.light()
