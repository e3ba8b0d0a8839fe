"""Crashes and hangs. Each is played again in a new sandbox, where nothing else has happened."""

import re
from collections.abc import Iterator
from dataclasses import replace

from rollmark.audit.findings import Finding, quoted_plan
from rollmark.audit.outcome import Allowance, Outcome
from rollmark.audit.player import Player, cause_of
from rollmark.audit.shrink import sent_in, shrink
from rollmark.audit.workers import Job, Workers
from rollmark.envs.ends import End
from rollmark.phrasing import one_line
from rollmark.system.deadline import Deadline

TRIES = 20  # of a crash that needs luck

_PLACE = re.compile(r" \(([^()]+):(\d+)\)$")
_REFUSAL = re.compile(
    r"(?i)\b(invalid(?! literal)|unknown|illegal|unsupported|unrecogni[sz]ed|must|requires?|required|expected"
    r"|not (a )?(valid|allowed|legal|supported|available)|already (done|over|ended|finished))\b"
)


def crashes(player: Player, faults: list[Outcome]) -> Iterator[Finding | str]:
    """A text is a note."""
    for fault in player.until(0.9, faults):
        cause = cause_of(fault)
        again = (
            player.play(fault.case, sent_in(fault)) for _ in range(TRIES if player.setting.is_random else 2)
        )
        if not (outcome := next((one for one in again if one.error and cause_of(one) == cause), None)):
            text = (
                f"The env crashed in the search, though not when the episode was played alone: {_said(fault)}"
            )
            if _is_refusal(player, fault) or fault.end == End.LOST:
                yield text
            else:
                yield Finding(
                    "crash", _name(player, fault), text, None, [player.play(fault.case, fault.actions)]
                )
        elif _is_refusal(player, outcome):
            yield f"The env refuses some actions by raising, so those episodes get no score: {_said(outcome)}"
        else:
            outcome = shrink(player, outcome, lambda one: bool(one.error) and cause_of(one) == cause, 60)  # noqa: B023
            text = f"The env crashes on {_trigger(outcome)}: {_said(outcome)}"
            yield Finding("crash", _name(player, outcome), text, None, [outcome])


def losses(
    workers: Workers, number: int, faults: list[Outcome], seconds: float, deadline: Deadline
) -> Iterator[Finding | str]:
    """What hung or ended a worker. The parent confirms these, since each costs the worker again."""
    setting = replace(workers.setting, banned=frozenset(), step_seconds=seconds)
    for fault in faults:
        plan, lost = sent_in(fault), None
        for attempt in ([plan[-1:]] if len(plan) > 1 else []) + [plan]:
            if not (lost or deadline.passed):
                lost = workers.run_on(
                    number, Job(Player.play, (fault.case, attempt)), Allowance(), setting
                ).lost_in
        if not lost:
            yield f"The search lost a worker to {_trigger(fault)}, but not again: {_said(fault)}"
            continue
        answer = (
            workers.run_on(number, Job(Player.play, (lost.case, lost.actions)), Allowance(), setting)
            if lost.failed_action
            else None
        )
        proof = replace(
            answer.result if answer and answer.result else Outcome(lost.case),
            end=lost.end,
            error=lost.error,
            failed_action=lost.failed_action,
        )
        if lost.end == End.TIMEOUT:
            text = f"The env hangs on {_trigger(lost)}: it gave no answer in {seconds:g} s."
            yield Finding("hang", "", text, None, [proof])
        else:
            yield Finding(
                "crash", "process", f"The env crashes on {_trigger(lost)}: {_said(lost)}", None, [proof]
            )


def _trigger(outcome: Outcome) -> str:
    return quoted_plan(sent_in(outcome)) or f"a reset with {outcome.case.arguments}"


def _said(outcome: Outcome) -> str:
    error = outcome.error or ""
    place = found[0] if (found := _PLACE.search(error)) else ""
    return one_line(error.removesuffix(place)[:160]) + place


def _is_refusal(player: Player, outcome: Outcome) -> bool:
    """An exception that the env raises on purpose, to say that an action is not valid."""
    error = outcome.error or ""
    place = _PLACE.search(error)
    if (
        place
        and place[1] in player.source.functions
        and (place[1], int(place[2])) not in player.source.raises
    ):
        return False
    return (
        outcome.failed_action is not None and bool(_REFUSAL.search(error)) and "built an invalid" not in error
    )


def _name(player: Player, outcome: Outcome) -> str:
    """Its type and function, which outlast edits that move its line."""
    cause = cause_of(outcome)
    kind = "-".join(re.findall(r"[\w.]+", _PLACE.sub("", cause))[:6])
    if not (place := _PLACE.search(cause)):
        return kind
    function = player.source.function_at(place[1], int(place[2]))
    return f"{kind}:{function.name if function else place[1].rpartition('/')[2]}"
