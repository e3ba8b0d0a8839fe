"""Which episodes are still to be played, and how often each may yet be tried."""

from collections import deque
from collections.abc import Collection, Iterable
from itertools import islice
from typing import Any, NamedTuple

SHARED_DEATHS = 2  # after that many, an episode plays alone, which shows whether it is the cause


class Assignment(NamedTuple):
    """One attempt at an episode, as it is handed to an actor."""

    episode: int
    attempt: int
    retries_left: int
    shared_deaths: int = 0  # actors that died holding it among others; they use up no retry

    @property
    def plays_alone(self) -> bool:
        return self.shared_deaths >= SHARED_DEATHS


class Schedule:
    """Reads `episodes` lazily, so that its memory does not grow with the run."""

    def __init__(self, episodes: Iterable[int], attempts: int) -> None:
        self._fresh = (Assignment(episode, 1, attempts - 1) for episode in episodes)
        self._waiting: deque[Assignment] = deque()
        self._suspects: deque[Assignment] = deque()

    def count(self, up_to: int) -> int:
        self._waiting.extend(self.draw(max(0, up_to - len(self._waiting))))
        return min(up_to, len(self._waiting) + len(self._suspects))

    def draw(self, count: int) -> Iterable[Assignment]:
        """At most that many episodes which no actor has had."""
        return islice(self._fresh, count)

    def news(self, known: set[int], assignments: list[Assignment]) -> Any:
        """What a player must `receive` before it plays these. `known` is kept for each actor."""

    def take(self, room: int, held: Collection[Assignment]) -> list[Assignment]:
        """For an actor that holds `held`, and could hold `room` more."""
        if len(held) == 1 and next(iter(held)).plays_alone:
            return []
        if self._suspects and not held:
            return [self._suspects.popleft()]
        self.count(room)
        return [self._waiting.popleft() for _ in range(min(room, len(self._waiting)))]

    def put_back(self, assignment: Assignment) -> None:
        (self._suspects if assignment.plays_alone else self._waiting).appendleft(assignment)

    def retry(self, failed: Assignment) -> None:
        self.put_back(failed._replace(attempt=failed.attempt + 1, retries_left=failed.retries_left - 1))

    def after_death(self, held: Collection[Assignment]) -> list[Assignment]:
        """Queues what a dead actor held, and returns what is given up."""
        if len(held) == 1:
            [assignment] = held
            if not assignment.retries_left:
                return [assignment]
            self.retry(assignment)
        else:
            for one in sorted(held, reverse=True):
                self.put_back(one._replace(attempt=one.attempt + 1, shared_deaths=one.shared_deaths + 1))
        return []
