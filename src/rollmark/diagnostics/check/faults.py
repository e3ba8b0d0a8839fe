"""What the faults of some episodes mean for a check."""

import json
from collections.abc import Sequence

from rollmark.diagnostics.check.result import CheckResult
from rollmark.envs.actions import Actions
from rollmark.envs.ends import End
from rollmark.phrasing import count
from rollmark.trajectories.faults import FailedAttempt


def judge_faults(name: str, faults: Sequence[FailedAttempt], episodes: int, actions: Actions) -> CheckResult:
    """Only a fault that our own action may have earned is a mere warning."""
    unearned = [fault for fault in faults if not _may_be_earned(fault, actions)]
    worst = (unearned or sorted(faults, key=lambda fault: fault.end == End.INVALID_ACTION))[0]
    detail = f"{len(faults)} of {count(episodes, 'episode')} ended in a fault; {worst.end}: {worst.error}"
    if worst.task is not None:
        detail += f"\n{_where(worst)}"
    if advice := actions.advice_on_guesses():
        detail += f"\n{advice}"
    elif worst.end == End.INVALID_ACTION:
        detail += "\nRandom play keeps to the spec's `actions` and `mask`."
    return CheckResult(name, "failed" if unearned else "warning", detail)


def _may_be_earned(fault: FailedAttempt, actions: Actions) -> bool:
    """An env may refuse any action, and may raise at one that is a guess or that its mask forbids."""
    if fault.end == End.INVALID_ACTION:
        return True
    if fault.end != End.ENV_ERROR or fault.failed_action is None or fault.observation is None:
        return False
    if actions.advice_on_guesses():
        return True
    allowed = actions.allowed_values(json.loads(fault.observation))
    return bool(allowed) and not actions.matches([json.loads(fault.failed_action)], allowed)[0]


def _where(fault: FailedAttempt) -> str:
    arguments = json.loads(fault.task or "{}")
    if fault.seed is not None:
        arguments["seed"] = fault.seed
    if fault.failed_action is None:
        return f"That was with the reset {arguments}."
    return f"That was step {len(fault.actions)}, {fault.failed_action:.200}, after the reset {arguments}."
