"""Keeps sessions busy on rollout actors until told to stop, and accounts for every episode."""

import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, Self

from rollmark.envs.spec import EnvSpec, Json
from rollmark.learning.chaos.faults import WorkerProcess
from rollmark.rollout.actors.pool import run_episodes
from rollmark.rollout.env_player import EnvPlayer
from rollmark.rollout.policies import Act, RandomPolicy, Start
from rollmark.trajectories.trajectory import Trajectory

THINKING_SECONDS = 0.05


class _ThinkingPolicy(RandomPolicy):
    """Takes a moment over each step, as a model does, so that many sessions stay open on few CPUs."""

    def load(self, spec: EnvSpec, schema: Json) -> Start:
        start = super().load(spec, schema)

        def start_slowly(seed: int, task: Json) -> Act:
            act = start(seed, task)

            def think(observation: Json) -> Any:
                time.sleep(THINKING_SECONDS)
                return act(observation)

            return think

        return start_slowly


class _EpisodeOutcome(NamedTuple):
    episode: int
    attempts: int
    scored: bool
    worker: WorkerProcess


class _TracedPlayer(EnvPlayer):
    def pack(self, results: list[Trajectory]) -> Any:
        here = WorkerProcess.this()
        return [_EpisodeOutcome(one.episode, one.attempts, one.score is not None, here) for one in results]


class SessionLoad:
    def __init__(self, spec: EnvSpec, sessions: int, actors: int) -> None:
        self.played: list[_EpisodeOutcome] = []
        self._handed_out = 0
        self._stopping = False
        player = _TracedPlayer(spec, _ThinkingPolicy(), "server", 0)
        self._pool = ThreadPoolExecutor(1)
        self._engine = self._pool.submit(
            run_episodes, player, self._episodes(), self.played.extend, concurrency=sessions, actors=actors
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        self._stopping = True
        self._pool.shutdown()
        self._engine.result()

    def workers(self, since: int = 0) -> list[WorkerProcess]:
        """The actors that have scored an episode, after the first `since`."""
        if self._engine.done():
            self._engine.result()
        return list(dict.fromkeys(one.worker for one in self.played[since:] if one.scored))

    def replayed(self) -> int:
        return sum(one.attempts > 1 for one in self.played)

    def miscounted(self) -> int:
        """After the end: how many episodes did not get exactly one score."""
        scores = Counter(one.episode for one in self.played if one.scored)
        return sum(scores[episode] != 1 for episode in range(self._handed_out))

    def _episodes(self) -> Iterator[int]:
        while not self._stopping:
            self._handed_out += 1
            yield self._handed_out - 1
