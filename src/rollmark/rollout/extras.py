"""What a policy notes beside its action."""

from contextvars import ContextVar
from typing import Any

records: ContextVar[list[bytes] | None] = ContextVar("records", default=None)  # of the step being decided


def record_extras(**extras: Any) -> None:
    """Keeps values with the step that a policy is deciding, for the loop that reads a `RolloutPool`.

    They become that step's `extras`. Anywhere else this does nothing, so that the same policy also plays in
    `run_rollout`.

    Args:
        extras: Any values that can be pickled. They are copied at once.

    Example:
        >>> def policy(observation):
        ...     rollmark.record_extras(log_prob=-0.69)
        ...     return random.randrange(2)
    """
    if (kept := records.get()) is not None:
        from rollmark.rollout.snapshot import pickled_for_driver

        kept.append(pickled_for_driver(extras))
