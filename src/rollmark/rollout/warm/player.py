"""What a warm actor runs: the episodes of any number of calls, each with its own policy."""

import pickle
import threading
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import ray

from rollmark.envs.ends import RETRIED, End
from rollmark.envs.spec import EnvSpec, Json, Placement
from rollmark.errors import RollmarkError, UsageError
from rollmark.rollout.actors.player import AttemptResult
from rollmark.rollout.env_player import SessionPlayer, start_limit
from rollmark.rollout.extras import records
from rollmark.rollout.policies import Act, Start
from rollmark.system.deadline import Deadline
from rollmark.system.secrets import mask
from rollmark.trajectories.batch import EpisodeRow, pack
from rollmark.trajectories.faults import FailedAttempt
from rollmark.trajectories.trajectory import Steps, Trajectory, seed_of

MAX_EPISODES = 2**40  # of one call. The engine knows an episode as `call * MAX_EPISODES + number`.


class Request(NamedTuple):
    """One call of `play`. Its policy, and any tasks of its own, are pickled in Ray's object store."""

    call: int
    group_size: int
    first_task: int
    first_seed: int
    first_policy_seed: int
    payload: "ray.ObjectRef[bytes]"

    def task_and_seed(self, tasks: Sequence[Json], number: int) -> tuple[Json, int]:
        group = number // self.group_size
        task = tasks[(self.first_task + group) % len(tasks)] if tasks else {}
        return task, seed_of(task, self.first_seed + group)


class News(NamedTuple):
    begun: list[Request]
    ended: list[int]


class PackedEpisode(NamedTuple):
    row: EpisodeRow
    pieces: int  # how many of the batch's are its own
    tail: Steps
    extras: dict[int, list[bytes]]  # by step


class PoolBatch(NamedTuple):
    episodes: list[PackedEpisode]
    pieces: list[Steps]
    failures: list[tuple[int, RollmarkError]]  # by call


@dataclass
class _OpenCall:
    request: Request
    loading: threading.Lock = field(default_factory=threading.Lock)
    start: Start | None = None
    tasks: Sequence[Json] = ()
    ended: bool = False


class _CallEnded(Exception):
    """Nobody waits for this episode any more."""


class WarmPlayer(SessionPlayer):
    holds_cpus = False  # they are idle while the trainer works, and a second pool must be able to start

    def __init__(self, spec: EnvSpec, placement: Placement | None) -> None:
        super().__init__(spec, placement)
        # Others may be waiting for a URL's sessions, and give up after `reset_timeout`.
        self.rest_after = spec.reset_timeout / 2 if spec.url else None
        self._calls: dict[int, _OpenCall] = {}
        self._loading: dict[int, Deadline] = {}  # by episode
        self._failures: deque[tuple[int, RollmarkError]] = deque()

    def receive(self, news: News) -> None:
        self._calls.update((request.call, _OpenCall(request)) for request in news.begun)
        for number in news.ended:
            self._calls.pop(number).ended = True

    def play(self, episode: int, attempt: int) -> AttemptResult:
        call_number, number = divmod(episode, MAX_EPISODES)
        if (call := self._calls.get(call_number)) is None or call.ended:
            return AttemptResult(None)
        extras: dict[int, list[bytes]] = {}
        try:
            start = _recording(call, call.start or self._load(call, episode), extras)
            trajectory = Trajectory(episode, *call.request.task_and_seed(call.tasks, number), attempt)
            self._play(trajectory, start, call.request.first_policy_seed + number)
        except _CallEnded:
            return AttemptResult(None)
        except RollmarkError as error:
            self._fail(call_number, error)
            return AttemptResult(None)
        return AttemptResult((trajectory, extras), retry=trajectory.end in RETRIED)

    def hung(self) -> list[int]:
        stuck: dict[int, RollmarkError] = {**self._hung_policies()}
        for episode, deadline in list(self._loading.items()):
            if deadline.passed:
                stuck[episode] = RollmarkError(start_limit(self._spec, "the policy did not load").message)
        for episode, error in stuck.items():
            self._fail(episode // MAX_EPISODES, error)
        return [*stuck, *super().hung()]

    def pack(self, results: list[Any]) -> PoolBatch:
        batch = PoolBatch([], [], [self._failures.popleft() for _ in range(len(self._failures))])
        for trajectory, extras in filter(None, results):
            [row], pieces, tail = pack([trajectory])
            batch.episodes.append(PackedEpisode(row, len(pieces), tail, extras))
            batch.pieces.extend(pieces)
        return batch

    def fault_of(self, result: Any) -> FailedAttempt:
        trajectory, _ = result
        return FailedAttempt(str(trajectory.end), mask(trajectory.error or ""), trajectory.episode)

    def give_up(self, episode: int, attempts: int, end: End, cause: str) -> Any:
        if episode in self._timed_out:
            return self._timed_out.pop(episode), {}
        trajectory = Trajectory(episode, {}, 0, attempts)  # the driver has the task
        trajectory.end, trajectory.error = end, mask(cause)
        return trajectory, {}

    def close(self) -> None:
        for call in self._calls.values():
            call.ended = True
        super().close()

    def _load(self, call: _OpenCall, episode: int) -> Start:
        self._loading[episode] = Deadline(self._spec.start_timeout)
        try:
            with call.loading:
                if call.ended:
                    raise _CallEnded
                if call.start is None:
                    tasks, policy = _unpickled(call.request.payload)
                    call.tasks = tasks or self._spec.all_tasks
                    call.start = self._load_policy(policy)
                return call.start
        finally:
            del self._loading[episode]

    def _fail(self, number: int, error: RollmarkError) -> None:
        if (call := self._calls.get(number)) and not call.ended:
            call.ended = True
            self._failures.append((number, error))


def _unpickled(payload: "ray.ObjectRef[bytes]") -> Any:
    try:
        return pickle.loads(ray.get(payload))
    except BaseException as error:
        raise UsageError(f"an actor cannot load the policy: {type(error).__name__}: {error}") from None


def _recording(call: _OpenCall, start: Start, extras: dict[int, list[bytes]]) -> Start:
    def start_recording(seed: int, task: Json) -> Act:
        kept: list[bytes] = []
        records.set(kept)
        act, step = start(seed, task), 0

        def act_and_record(observation: Json) -> Json | bytes:
            nonlocal step
            if call.ended:
                raise _CallEnded
            action = act(observation)
            if kept:
                extras[step] = kept.copy()
                kept.clear()
            step += 1
            return action

        return act_and_record

    return start_recording
