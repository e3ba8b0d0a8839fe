"""What the adapters do about a fault, so that a learner gains nothing by it and its user hears of it."""

from collections.abc import Sequence

from rollmark.phrasing import count
from rollmark.system.notes import note

EPISODES_TO_TRUST = 100
MAX_STEPS_CHARGED = 1000


class FaultPenalty:
    """A reward for the step that faults: lower than playing on could have come to, by the rewards seen."""

    def __init__(self, max_steps: int) -> None:
        self._steps_charged = min(max_steps, MAX_STEPS_CHARGED)
        self._finished = 0
        self._largest_reward = 0.0  # in size
        self.largest_loss = 0.0  # over any run of steps within an episode

    def observe(self, rewards: Sequence[float], *, finished: bool) -> None:
        """Takes the rewards of one episode, or of its start."""
        loss = 0.0
        for reward in rewards:
            loss = loss - reward if loss > reward else 0.0
            if loss > self.largest_loss:
                self.largest_loss = loss
        self._largest_reward = max(self._largest_reward, max(map(abs, rewards), default=0.0))
        self._finished += finished

    @property
    def reward(self) -> float:
        margin, loss = self._largest_reward or 1.0, self.largest_loss
        if self._finished < EPISODES_TO_TRUST:  # the costliest episodes may not have been played yet
            loss = max(loss, self._steps_charged * margin)
        return -(loss + margin)


class FaultCounter:
    """Prints a note at the first fault, and again whenever their number has doubled."""

    def __init__(self, env_name: str) -> None:
        self._env_name = env_name
        self._episodes = self._faults = 0
        self._next_note = 1
        self.in_a_row = 0

    def add_scored(self) -> None:
        self._episodes += 1
        self.in_a_row = 0

    def add_fault(self, cause: str) -> None:
        self._episodes += 1
        self._faults += 1
        self.in_a_row += 1
        if self._faults == self._next_note:
            self._next_note *= 2
            share = f"{self._faults:,} of {count(self._episodes, 'episode')}"
            note(f"{self._env_name}: {share} ended in a fault; the last: {cause}")
