"""How an episode ended. Harbor's interpreter imports this too, so it uses the standard library alone."""

from enum import StrEnum


class End(StrEnum):
    # Scored: the score is the env's or the verifier's.
    DONE = "done"
    MAX_STEPS = "max_steps"
    CONTEXT_OVERFLOW = "context_overflow"
    AGENT_TIMEOUT = "agent_timeout"
    GAVE_UP = "gave_up"
    # Refused: no score, and another try would end the same way.
    INVALID = "invalid"
    INVALID_ACTION = "invalid_action"
    UNSUPPORTED = "unsupported"
    # Faults: no score, and tried again.
    ENV_ERROR = "env_error"
    TIMEOUT = "timeout"
    LOST = "lost"
    ENGINE_ERROR = "engine_error"
    SANDBOX_ERROR = "sandbox_error"
    VERIFIER_ERROR = "verifier_error"
    AGENT_ERROR = "agent_error"


CRASHES = frozenset({End.ENV_ERROR, End.TIMEOUT})  # the faults that are the env's own
INFRASTRUCTURE = frozenset({End.LOST, End.ENGINE_ERROR, End.SANDBOX_ERROR})  # no fault of an env or a policy
RETRIED = frozenset({End.TIMEOUT, End.LOST, *(end for end in End if end.endswith("_error"))})
