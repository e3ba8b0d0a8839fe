"""What an actor runs: one kind of episode."""

from typing import Any, NamedTuple

from rollmark.envs.ends import End

ATTEMPTS = 3


class AttemptResult(NamedTuple):
    result: Any
    retry: bool = False  # a fault: play it again if attempts remain, else keep this result


class Player:
    """Pickled into every actor. `open`, `play` and `close` may be `async`, and then share one loop.

    A RollmarkError from any method ends the run with its message.
    """

    cpus: float = 1  # that Ray reserves for each actor
    max_silence: float | None = None  # seconds without an answer after which its actor is killed

    def open(self) -> Any:
        """Once per actor."""

    def useful_slots(self) -> int:
        """With no concurrency given, an actor that mostly waits plays up to this many episodes at once."""
        return 1

    def play(self, episode: int, attempt: int) -> Any:
        """Returns an AttemptResult. Each slot calls it from a thread of its own. Attempts count from 1."""
        raise NotImplementedError

    def rest(self) -> None:
        """The calling slot is out of work, and should let go of what others may be waiting for."""

    def hung(self) -> list[int]:
        """Episodes that will never return. Their actor is replaced once its other episodes end."""
        return []

    def pack(self, results: list[Any]) -> Any:
        """In the actor: the batch that the sink gets."""
        return results

    def close(self) -> Any:
        """Once per actor, unless it is killed."""

    def give_up(self, episode: int, attempts: int, end: End, cause: str) -> Any:
        """The result of an episode that hung, or whose actors kept dying. The driver calls it too."""
        raise NotImplementedError
