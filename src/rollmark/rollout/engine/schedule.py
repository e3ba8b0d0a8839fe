"""Which episodes are still to be played, and how often each may yet be tried."""

from collections import deque
from collections.abc import Collection, Iterable
from itertools import islice
from typing import NamedTuple

SHARED_DEATHS = 2  # after that many, an episode plays alone, which shows whether it is the cause


class Job(NamedTuple):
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
        self._fresh = (Job(episode, 1, attempts - 1) for episode in episodes)
        self._waiting: deque[Job] = deque()
        self._suspects: deque[Job] = deque()

    def count(self, up_to: int) -> int:
        self._waiting.extend(islice(self._fresh, max(0, up_to - len(self._waiting))))
        return min(up_to, len(self._waiting) + len(self._suspects))

    def take(self, room: int, held: Collection[Job]) -> list[Job]:
        """For an actor that holds `held`, and could hold `room` more."""
        if len(held) == 1 and next(iter(held)).plays_alone:
            return []
        if self._suspects and not held:
            return [self._suspects.popleft()]
        self.count(room)
        return [self._waiting.popleft() for _ in range(min(room, len(self._waiting)))]

    def put_back(self, job: Job) -> None:
        (self._suspects if job.plays_alone else self._waiting).appendleft(job)

    def retry(self, job: Job) -> None:
        self.put_back(job._replace(attempt=job.attempt + 1, retries_left=job.retries_left - 1))

    def after_death(self, held: Collection[Job]) -> list[Job]:
        """Queues what a dead actor held, and returns what is given up."""
        if len(held) == 1:
            [job] = held
            if not job.retries_left:
                return [job]
            self.retry(job)
        else:
            for job in sorted(held, reverse=True):
                self.put_back(job._replace(attempt=job.attempt + 1, shared_deaths=job.shared_deaths + 1))
        return []
