"""What an actor runs: one kind of episode."""

from typing import Any, NamedTuple

from rollmark.envs.ends import End
from rollmark.trajectories.faults import FailedAttempt

ATTEMPTS = 3


class AttemptResult(NamedTuple):
    result: Any
    retry: bool = False  # a fault: play it again if attempts remain, else keep this result


class TimeLimit(NamedTuple):
    seconds: float
    message: str  # the error that ends the run


class Player:
    """Pickled into every actor. `open`, `load`, `play` and `close` may be `async`, and then share one loop.

    A RollmarkError from any method ends the run with its message.
    """

    cpus: float = 1  # that Ray reserves for each actor
    holds_cpus = True  # if not, an actor still goes only where a CPU is free
    open_limit: TimeLimit | None = None
    load_limit: TimeLimit | None = None
    rest_after: float | None = 1  # seconds that a slot is out of work before `rest`
    max_silence: float | None = None  # seconds without an answer after which its actor is killed

    def open(self) -> Any:
        """Once per actor."""

    def load(self) -> Any:
        """After `open`, and with a time limit of its own."""

    def receive(self, news: Any) -> None:
        """What the schedule says about the episodes that follow."""

    def useful_slots(self) -> int:
        """With no concurrency given, an actor that mostly waits plays up to this many episodes at once."""
        return 1

    def play(self, episode: int, attempt: int) -> Any:
        """Returns an AttemptResult. Each slot calls it from a thread of its own. Attempts count from 1."""
        raise NotImplementedError

    def isolate(self, episode: int) -> None:
        """Before the last attempt of an episode that has brought an actor down."""

    def fault_of(self, result: Any) -> FailedAttempt | None:
        """What `on_faults` is told of a result that is a fault, whether or not it is tried again."""
        return None

    def rest(self) -> None:
        """The calling slot is out of work, and should let go of what others may be waiting for."""

    def hung(self) -> list[int]:
        """Episodes that will never return. Their actor is replaced once its other episodes end."""
        return []

    def pack(self, results: list[Any]) -> Any:
        """In the actor: the batch that the sink gets.

        If it has a list named `pieces`, those cross to the driver one by one, since Ray copies all it sends.
        """
        return results

    def close(self) -> Any:
        """Once per actor, unless it is killed."""

    def give_up(self, episode: int, attempts: int, end: End, cause: str) -> Any:
        """The result of an episode that hung, or whose actors kept dying. The driver calls it too."""
        raise NotImplementedError
