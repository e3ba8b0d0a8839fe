"""Plays the episodes and single steps that the probes ask for, on one session."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Any, TypeVar, cast

from rollmark.diagnostics.check.repeats import steady_fields
from rollmark.envs.actions import Actions, only_lists_tools
from rollmark.envs.ends import End
from rollmark.envs.episode import Episode
from rollmark.envs.hosts.host import EnvHost
from rollmark.envs.reported_errors import failed_reset, failed_step, reported_error
from rollmark.envs.session import Fault, Reply
from rollmark.envs.spec import EnvSpec, Json, Score
from rollmark.envs.splits import find_split
from rollmark.system.deadline import Deadline

EPISODE_SECONDS = 15
KEPT_OBSERVATIONS = 24
MAX_DEPTH = 5

T = TypeVar("T")
Choose = Callable[[Random], Callable[[Json], Json]]  # starts a policy for one episode
Seen = dict[str, str]  # each field of a reply that is no clock or id, as text


@dataclass
class ProbedEpisode:
    task: int
    end: End | None = None  # none if it outlasted our patience
    error: str = ""  # of a fault
    actions: list[Json] = field(default_factory=list)
    replies: list[Reply] = field(default_factory=list)  # with their single numbers alone
    complaints: list[str] = field(default_factory=list)  # errors that replies reported
    reset_complaint: str | None = None  # which may be the task itself, such as a bug to mend
    has_worked: bool = False  # whether any step did something, and reported no error
    seconds: float = 0


class Prober:
    """`spec` grows as the probes find its keys."""

    def __init__(self, host: EnvHost) -> None:
        self.host = host
        self.spec: EnvSpec = host.spec
        self.schema = host.schema()
        self.observations: list[Json] = []
        self._session = host.session()
        self._unplayed = 0

    @property
    def actions(self) -> Actions:
        return Actions(self.spec, self.schema)

    @property
    def task_count(self) -> int:
        return len(self.spec.all_tasks) or 1

    def close(self) -> None:
        self._session.close()

    def adopt(self, key: str, value: Any) -> None:
        self.spec = self.spec.model_copy(
            update={key: Score.model_validate(value) if key == "score" else value}
        )
        if self.spec.has_uncounted_split:
            self.spec = self.spec.with_split(find_split(self.host, str(self.spec.split)))

    def reset(self, task: Json) -> Reply:
        return self._session.reset({"seed": 0, **task})

    def first_step(self, action: Json) -> Reply:
        self.reset(self.spec.task(0))
        return self._session.step(action)

    def rounds(self, episodes: int) -> int:
        """At least so many episodes, with every task played equally often."""
        return self.task_count * math.ceil(episodes / self.task_count)

    def whole_rounds(self, results: Sequence[T]) -> Sequence[T]:
        return results[: len(results) - len(results) % self.task_count]

    def play(
        self, choose: Choose, episodes: int, seconds: float, *, fresh: bool = False
    ) -> list[ProbedEpisode]:
        """Whole rounds of the tasks, as far as `seconds` allows. Unless `fresh`, a rollout's first seeds."""
        first = self._unplayed if fresh else 0
        numbers, deadline = range(first, first + self.rounds(episodes)), Deadline(seconds)
        self._unplayed = max(self._unplayed, numbers.stop)
        played: list[ProbedEpisode] = []
        for number in numbers:
            played.append(self._episode(choose(Random(f"init {number}")), number))
            if deadline.passed:
                break
        return played

    def _episode(self, act: Callable[[Json], Json], number: int) -> ProbedEpisode:
        played = ProbedEpisode(number % self.task_count)
        began = time.perf_counter()
        try:
            first = self._session.reset(self.spec.reset_arguments(number, 0))
            if error := failed_reset(first):
                raise Fault(End.ENV_ERROR, f"reset reports an error: {error}")
            episode, played.reset_complaint = Episode(self.spec, first, scored=False), reported_error(first)
            deadline = Deadline(EPISODE_SECONDS)  # a slow reset must not use it up
            while not (episode.end or deadline.passed):
                if len(self.observations) < KEPT_OBSERVATIONS:
                    self.observations.append(episode.observation)
                episode.advance(reply := self._session.step(action := act(episode.observation)))
                played.actions.append(action)
                played.replies.append(cast(Reply, _single_numbers(reply)))
                if complaint := failed_step(reply):
                    played.complaints.append(complaint)
                elif not played.has_worked:
                    played.has_worked = not only_lists_tools(action)
            played.end = episode.end
        except Fault as fault:
            played.end, played.error = fault.end, fault.cause
        played.seconds = time.perf_counter() - began
        return played


def seen_in(reply: Reply) -> Seen:
    return {name: str(value) for name, value in steady_fields(reply)}


def echoing(seen: Seen, nonsense: object, value: object) -> Seen:
    """What an env that answered `nonsense` so would answer to `value`, if it only repeats what it is sent."""
    return {name: text.replace(str(nonsense), str(value)) for name, text in seen.items()}


def differences(one: Seen, other: Seen) -> set[str]:
    return {name for name in one | other if one.get(name) != other.get(name)}


def _single_numbers(value: Any, depth: int = 0) -> Json:
    return {
        key: _single_numbers(item, depth + 1) if isinstance(item, dict) else item
        for key, item in value.items()
        if isinstance(item, int | float | None) or (isinstance(item, dict) and depth < MAX_DEPTH)
    }
