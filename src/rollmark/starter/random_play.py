"""Plays an env on its server, as the suite's `rollout` and `learning` tests will."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from random import Random

from rollmark.envs.actions import Actions, only_lists_tools
from rollmark.envs.ends import End
from rollmark.envs.episode import Episode
from rollmark.envs.hosts.host import EnvHost
from rollmark.envs.reported_errors import failed_reset, failed_step, reported_error
from rollmark.envs.scoring import likely_total
from rollmark.envs.session import Fault
from rollmark.envs.spec import EnvSpec, Json, Score
from rollmark.errors import RollmarkError
from rollmark.files.logs import without_traceback
from rollmark.system.deadline import Deadline

EPISODE_SECONDS = 15
KEPT_OBSERVATIONS = 24
QUOTED_ERRORS = 3

Choose = Callable[[Random], Callable[[Json], Json]]  # starts a policy for one episode


@dataclass
class ServedEpisode:
    end: End | None = None  # none if it outlasted our patience
    error: str = ""  # of a fault
    steps: int = 0
    is_done: bool = False  # whether the env ended it
    score: float | None = None
    score_found: bool = False
    complaints: list[str] = field(default_factory=list)  # errors that replies reported
    reset_complaint: str | None = None  # which may be the task itself, such as a bug to mend
    has_worked: bool = False  # whether any step did something, and reported no error
    seconds: float = 0


class ServedEnv:
    """`spec` grows as its keys are found."""

    def __init__(self, host: EnvHost) -> None:
        self.host = host
        self.schema = host.schema()
        self.observations: list[Json] = []
        self.reward_total: str | None = None  # where the reward is a mapping
        self._session = host.session()

    @property
    def spec(self) -> EnvSpec:
        return self.host.spec

    @property
    def actions(self) -> Actions:
        return Actions(self.spec, self.schema)

    @property
    def task_count(self) -> int:
        return len(self.spec.all_tasks) or 1

    def close(self) -> None:
        self._session.close()

    def adopt(self, key: str, value: object) -> None:
        value = Score.model_validate(value) if key == "score" else value
        self.host.spec = self.spec.model_copy(update={key: value})
        self.host.count_split()

    def rounds(self, episodes: int) -> int:
        """At least so many episodes, with every task played equally often."""
        return self.task_count * math.ceil(episodes / self.task_count)

    def play_at_random(self, episodes: int, seconds: float, *, scored: bool = True) -> list[ServedEpisode]:
        """A rollout's first episodes, as far as `seconds` allows."""
        choose, deadline, played = self.actions.random_player, Deadline(seconds), []
        for number in range(episodes):
            played.append(self.play(choose, number, scored=scored))
            if deadline.passed:
                break
        return played

    def play(self, choose: Choose, number: int, *, scored: bool = True) -> ServedEpisode:
        result, act = ServedEpisode(), choose(Random(f"init {number}"))
        began = time.perf_counter()
        try:
            first = self._session.reset(self.spec.reset_arguments(number, 0))
            if error := failed_reset(first):
                raise Fault(End.ENV_ERROR, f"reset reports an error: {error}")
            episode, result.reset_complaint = Episode(self.spec, first, scored=scored), reported_error(first)
            deadline = Deadline(EPISODE_SECONDS)  # a slow reset must not use it up
            while not (episode.end or deadline.passed):
                if len(self.observations) < KEPT_OBSERVATIONS:
                    self.observations.append(episode.observation)
                action = act(episode.observation)
                reply = self._session.step(action)
                episode.advance(reply)
                result.steps, result.is_done = episode.steps, reply["done"]
                if isinstance(reply["reward"], dict):
                    self.reward_total = likely_total(reply["reward"])
                if complaint := failed_step(reply):
                    result.complaints.append(complaint)
                elif not result.has_worked:
                    result.has_worked = not only_lists_tools(action)
            result.end, result.score_found = episode.end, episode.score_found
            result.score = episode.score if episode.end else None
        except Fault as fault:
            result.end, result.error = fault.end, fault.cause
        result.seconds = time.perf_counter() - began
        return result


def require_play(played: Sequence[ServedEpisode]) -> None:
    """Raises if no step of the env was seen to work."""
    if all(episode.error for episode in played):
        raise RollmarkError(f"every episode ended in a fault: {played[0].error}")
    if not any(episode.steps for episode in played):
        raise RollmarkError("reset ended every episode, so no step was taken")
    complaints = [complaint for episode in played for complaint in episode.complaints]
    if complaints and not any(episode.has_worked for episode in played):
        first, *others = map(without_traceback, list(dict.fromkeys(complaints))[:QUOTED_ERRORS])
        # The first may be only a bad guess of ours, and another the env's lack of its service.
        first += "".join(f"\nAnother with: {other}" for other in dict.fromkeys(others) if other != first)
        if played[0].reset_complaint:
            first += f"\nBefore that, reset had said: {played[0].reset_complaint}"
        raise RollmarkError(f"every step was answered with an error, the first with: {first}")
