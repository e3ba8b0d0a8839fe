"""An audit's budget: seconds, or a count of episodes, with which it repeats exactly."""

import math
import time

from rollmark.system.deadline import Deadline

GRACE_SECONDS = 2  # after the budget, for a step in progress
MIN_PATIENCE = 6


class Budget:
    def __init__(self, seconds: float, episodes: int | None) -> None:
        self.seconds, self.episodes = seconds, episodes
        self._began = time.monotonic()

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._began

    @property
    def spent(self) -> float:
        """The share that is gone."""
        return self.elapsed / self.seconds

    @property
    def patience(self) -> float:
        """The most seconds that the search waits for a step."""
        return max(MIN_PATIENCE, self.seconds / 5)

    def until(self, share: float) -> float | None:
        """The seconds left until that share is spent. None if the budget is a count."""
        return None if self.episodes else max(0.0, share * self.seconds - self.elapsed)

    def part(self, share: float) -> float | None:
        """That share in seconds, or what is left if that is less."""
        return self.until(min(1, self.spent + share))

    def is_past(self, share: float) -> bool:
        return self.until(share) == 0

    def leave_out(self, seconds: float) -> None:
        self._began += seconds

    def deadline(self) -> Deadline:
        return Deadline(math.inf if self.episodes else self.seconds + GRACE_SECONDS - self.elapsed)
