"""How long a search through commits still needs."""

import math
import time

from rollmark.phrasing import count, duration

WORTH_TELLING = 60  # seconds


class Pace:
    """Make it as the search begins to reproduce the change. Verifying will take about as long as that."""

    def __init__(self) -> None:
        self._began = time.monotonic()
        self._step_starts: list[float] = []

    def trying(self, commit: str, suspects: int) -> str:
        """The line that announces a step."""
        line = f"trying {commit[:8]}, with {count(suspects, 'suspect')} left"
        steps_done = len(self._step_starts)
        self._step_starts.append(time.monotonic())
        if not steps_done:
            return line
        first, now = self._step_starts[0], self._step_starts[-1]
        seconds = (now - first) / steps_done * math.log2(suspects) + first - self._began
        return f"{line}; about {duration(seconds)} to go" if seconds >= WORTH_TELLING else line
