"""Crashes and hangs. Each is played again in a new sandbox, where nothing else has happened."""

import re
from collections.abc import Iterator
from dataclasses import replace

from rollmark.audit.findings import Finding, quoted_plan
from rollmark.audit.outcome import Allowance, Answer, PlayOutcome
from rollmark.audit.plans import Case, Plan
from rollmark.audit.player import PlanPlayer, cause_of
from rollmark.audit.shrink import sent_in, shrink
from rollmark.audit.workers import PlayJob, Workers
from rollmark.envs.ends import End
from rollmark.phrasing import one_line

TRIES = 20  # of a crash that needs luck

_PLACE = re.compile(r" \(([^()]+):(\d+)\)$")
_REFUSAL = re.compile(
    r"(?i)\b(invalid(?! literal)|unknown|illegal|unsupported|unrecogni[sz]ed|must|requires?|required|expected"
    r"|not (a )?(valid|allowed|legal|supported|available)|already (done|over|ended|finished))\b"
)


def crashes(player: PlanPlayer, faults: list[PlayOutcome]) -> list[Finding | str]:
    """A text is a note."""
    return [_confirmed(player, fault) for fault in faults]


def _confirmed(player: PlanPlayer, fault: PlayOutcome) -> Finding | str:
    cause = cause_of(fault)

    def crashes_alike(outcome: PlayOutcome) -> bool:
        return bool(outcome.error) and cause_of(outcome) == cause

    if _is_refusal(player, fault):
        return f"The env refuses some actions by raising, so those episodes get no score: {_said(fault)}"
    tries = player.until(0.7, range(TRIES if player.setting.is_random else 2))
    outcome = next(filter(crashes_alike, (player.play(fault.case, sent_in(fault)) for _ in tries)), None)
    if outcome is None and fault.end == End.LOST:
        return f"The search lost a session, but not when the episode was played again: {_said(fault)}"
    if outcome is None:
        text = f"The env crashed in the search, though not when the episode was played alone: {_said(fault)}"
        return Finding("crash", _name(player, fault), text, None, [player.play(fault.case, sent_in(fault))])
    if player.used < 0.5:
        outcome = shrink(player, outcome, crashes_alike, 60)
    text = f"The env crashes on {_trigger(outcome)}: {_said(outcome)}"
    return Finding("crash", _name(player, outcome), text, None, [outcome])


def losses(workers: Workers, faults: list[PlayOutcome], seconds: float) -> Iterator[Finding | str]:
    """What hung or ended a worker. The parent confirms these, since each costs the worker again."""
    setting = replace(workers.setting, banned=frozenset(), step_seconds=seconds)

    def play(case: Case, plan: Plan) -> Answer:
        return workers.run_on(0, PlayJob(PlanPlayer.play, (case, plan)), Allowance(), setting)

    for fault in {fault.end: fault for fault in faults}.values():
        plan = sent_in(fault)
        lost = play(fault.case, plan[-1:]).lost_in or (play(fault.case, plan).lost_in if plan[1:] else None)
        if not lost:
            yield f"The search stopped waiting for {_trigger(fault)}, but the env answered the next time."
            continue
        before = play(lost.case, lost.actions).result if lost.failed_action is not None else None
        proof = replace(before or PlayOutcome(lost.case), end=lost.end, error=lost.error)
        proof.failed_action = lost.failed_action
        if lost.end == End.TIMEOUT:
            text = f"The env hangs on {_trigger(lost)}: it gave no answer in {seconds:.0f} s."
            yield Finding("hang", "", text, None, [proof])
        else:
            text = f"The env crashes on {_trigger(lost)}: {_said(lost)}"
            yield Finding("crash", "process", text, None, [proof])


def _trigger(outcome: PlayOutcome) -> str:
    return quoted_plan(sent_in(outcome)) or f"a reset with {outcome.case.arguments}"


def _said(outcome: PlayOutcome) -> str:
    error = outcome.error or ""
    place = found[0] if (found := _PLACE.search(error)) else ""
    return one_line(error.removesuffix(place)[:160]) + place


def _is_refusal(player: PlanPlayer, outcome: PlayOutcome) -> bool:
    """An exception that the env raises on purpose, to say that an action is not valid."""
    error = outcome.error or ""
    if re.match(r"ValueError: .* is not a valid \w+", error):  # an enum's own words
        return outcome.failed_action is not None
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


def _name(player: PlanPlayer, outcome: PlayOutcome) -> str:
    """Its type and function, which outlast edits that move its line."""
    cause = cause_of(outcome)
    kind = "-".join(re.findall(r"[\w.]+", _PLACE.sub("", cause))[:6])
    if not (place := _PLACE.search(cause)):
        return kind
    function = player.source.function_at(place[1], int(place[2]))
    return f"{kind}:{function.name if function else place[1].rpartition('/')[2]}"
