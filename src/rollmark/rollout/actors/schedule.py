"""Which episodes are still to be played, and how often each may yet be tried."""

from collections import deque
from collections.abc import Callable, Iterable
from itertools import filterfalse, islice
from typing import Any, NamedTuple

SHARED_DEATHS = 2  # after that many, an episode plays alone, which shows whether it is the cause


class PendingAttempt(NamedTuple):
    number: int
    retries_left: int
    shared_deaths: int = 0  # actors that died holding it among others; they use up no retry
    ended_actor: bool = False  # one died holding it alone

    @property
    def plays_alone(self) -> bool:
        return self.shared_deaths >= SHARED_DEATHS


# By episode. All first attempts are one object, so that the driver builds nothing for each episode.
Assignments = dict[int, PendingAttempt]


class Schedule:
    """Reads `episodes` lazily, so that its memory does not grow with the run."""

    def __init__(self, episodes: Iterable[int], attempts: int) -> None:
        self._fresh, self._first = iter(episodes), PendingAttempt(1, attempts - 1)
        self._waiting: deque[int] = deque()
        self._suspects: deque[int] = deque()
        self._put_back: Assignments = {}

    def count(self, up_to: int) -> int:
        self._waiting.extend(self.draw(max(0, up_to - len(self._waiting))))
        return min(up_to, len(self._waiting) + len(self._suspects))

    def is_spent(self) -> bool:
        """Whether only a fault could bring more work."""
        return not self.count(up_to=1)

    def draw(self, count: int) -> Iterable[int]:
        """At most that many episodes which no actor has had."""
        return islice(self._fresh, count)

    def news(self, known: set[int], assignments: Assignments) -> Any:
        """What a player must `receive` before it plays these. `known` is kept for each actor."""

    def take(self, room: int, held: Assignments) -> Assignments:
        """For an actor that holds `held`, and could hold `room` more."""
        if len(held) == 1 and next(iter(held.values())).plays_alone:
            return {}
        source = self._suspects if self._suspects and not held else self._waiting
        self.count(room)
        count = 1 if source is self._suspects else min(room, len(source))
        taken = {source.popleft(): self._first for _ in range(count)}
        for episode in self._put_back.keys() & taken.keys():
            taken[episode] = self._put_back.pop(episode)
        return taken

    def put_back(self, episode: int, attempt: PendingAttempt) -> None:
        (self._suspects if attempt.plays_alone else self._waiting).appendleft(episode)
        self._put_back[episode] = attempt

    def retry(self, episode: int, failed: PendingAttempt) -> None:
        self.put_back(
            episode, failed._replace(number=failed.number + 1, retries_left=failed.retries_left - 1)
        )

    def drop(self, is_unwanted: Callable[[int], bool]) -> None:
        self._waiting = deque(filterfalse(is_unwanted, self._waiting))
        self._suspects = deque(filterfalse(is_unwanted, self._suspects))
        self._put_back = {episode: one for episode, one in self._put_back.items() if not is_unwanted(episode)}

    def after_death(self, held: Assignments) -> Assignments:
        """Queues what a dead actor held, and returns what is given up."""
        if len(held) == 1:
            [(episode, attempt)] = held.items()
            if not attempt.retries_left:
                return held
            self.retry(episode, attempt._replace(ended_actor=True))
        else:
            for episode, one in sorted(held.items(), reverse=True):
                self.put_back(
                    episode, PendingAttempt(one.number + 1, one.retries_left, one.shared_deaths + 1)
                )
        return {}
