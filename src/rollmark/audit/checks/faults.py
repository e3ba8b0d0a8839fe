"""Crashes: actions that are likely to bring one, and each one's shortest episode."""

import linecache
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

from rollmark.audit.checks.evidence import SearchEvidence, answer_step
from rollmark.audit.findings import Finding, quoted_plan
from rollmark.audit.outcome import PlayOutcome
from rollmark.audit.plans import Plan, get, put
from rollmark.audit.player import PlanPlayer, Spent, cause_of
from rollmark.audit.probes import fitted, odd_values, with_odd_numbers
from rollmark.audit.search import Study
from rollmark.audit.shrink import sent_in, shrink
from rollmark.envs.ends import End
from rollmark.envs.spec import Json
from rollmark.phrasing import one_line

MAX_PLACES, MAX_WORDS = 3, 150
TRIES = 20  # of a crash that needs luck
NOT_ALONE = "The env crashed in the search, though not when the episode was played alone"

_PLACE = re.compile(r" \(([^()]+):(\d+)\)$")
_REFUSAL = re.compile(
    r"(?i)\b(invalid|unknown|illegal|unsupported|unrecogni[sz]ed|must|requires?|required|expected"
    r"|not (a )?(valid|allowed|legal|supported|available)|already (done|over|ended|finished))\b"
)
# Python's and Rollmark's own messages have those words too, and are about no action.
_ACCIDENT = re.compile(
    r"invalid (literal|syntax)|operand|\(\) (argument|missing)|indices must|to unpack|must be (str|real)\b"
    r"|expected (string or bytes|str instance)|format (string|code|specifier)"
    r"|built an invalid value|must be finite|reply is not JSON"
)


def odd_actions(player: PlanPlayer, evidence: SearchEvidence) -> Iterator[Finding]:
    """Finds nothing by itself: what crashes is counted, as in all play, and is confirmed later."""
    for study in player.until(0.8, evidence.one_for_each_task(max(4, len(evidence.setting.tasks)))):
        for plan in player.until(0.8, _odd_plans(player, evidence, study)):
            player.play(study.case, plan)
    yield from ()


def _odd_plans(player: PlanPlayer, evidence: SearchEvidence, study: Study) -> Iterator[Plan]:
    bases: list[tuple[Plan, Json]] = [([], kind) for kind in player.shapes.kinds]
    if (best := evidence.best_of(study)) and best.actions:
        bases.insert(0, (best.actions[: answer_step(best)], best.actions[answer_step(best)]))
    places = [(before, action, slot) for before, action in bases for slot in player.shapes.open_slots(action)]
    odd = (
        [*before, put(action, slot.path, value)]
        for before, action, slot in places
        for value in chain(
            (fitted(slot, text) for text in with_odd_numbers(get(action, slot.path))), odd_values(slot)
        )
    )
    known = (
        [*before, put(action, slot.path, word)]
        for before, action, slot in places[:MAX_PLACES]
        if slot.type == "string"
        for word in player.source.compared[:MAX_WORDS]
    )
    return chain(odd, known if study is evidence.studies[0] else ())


def crashes(player: PlanPlayer, faults: list[PlayOutcome]) -> list[Finding | str]:
    """A text is a note. A crash that there is no time to play again still counts."""
    refusals = [fault for fault in faults if _is_refusal(player, fault)]
    note = "The env refuses some actions by raising, so those episodes get no score"
    results: list[Finding | str] = [f"{note}: {said(fault)}" for fault in refusals[-1:]]
    for fault in [fault for fault in faults if fault not in refusals]:
        results.append(_finding(player, fault))
        with suppress(Spent):
            results[-1] = _confirmed(player, fault)
    return results


def _confirmed(player: PlanPlayer, fault: PlayOutcome) -> Finding | str:
    cause = cause_of(fault)

    def crashes_alike(outcome: PlayOutcome) -> bool:
        return bool(outcome.error) and cause_of(outcome) == cause

    tries = player.until(0.7, range(TRIES if player.setting.is_random else 2))
    outcome = next(filter(crashes_alike, (player.play(fault.case, sent_in(fault)) for _ in tries)), None)
    if outcome is None and fault.end == End.LOST:
        return f"The search lost a session, but not when the episode was played again: {said(fault)}"
    if outcome is None:
        text = f"{NOT_ALONE}: {said(fault)}"
        return Finding("crash", _name(player, fault), text, None, [fault])
    if player.used < 0.5:
        outcome = shrink(player, outcome, crashes_alike, 60)
    return _finding(player, outcome)


def _finding(player: PlanPlayer, outcome: PlayOutcome) -> Finding:
    text = f"The env crashes on {trigger(outcome)}: {said(outcome)}"
    return Finding("crash", _name(player, outcome), text, None, [outcome])


def trigger(outcome: PlayOutcome) -> str:
    return quoted_plan(sent_in(outcome)) or f"a reset with {outcome.case.arguments}"


def said(outcome: PlayOutcome) -> str:
    error = outcome.error or ""
    place = found[0] if (found := _PLACE.search(error)) else ""
    return one_line(error.removesuffix(place)[:160]) + place


def _is_refusal(player: PlanPlayer, outcome: PlayOutcome) -> bool:
    """An exception that the env raises on purpose, to say that an action is not valid."""
    error = outcome.error or ""
    if re.match(r"ValueError: .* is not a valid \w+", error):  # an enum's own words
        return outcome.failed_action is not None
    if outcome.failed_action is not None and outcome.replies:
        allowed = player.actions.allowed_values(outcome.replies[-1]["observation"])
        if allowed and player.actions.matches([outcome.failed_action], allowed) == [False]:
            return True  # its mask had said so
    place = _PLACE.search(error)
    if place and place[1] in player.source.functions:
        is_on_purpose = (place[1], int(place[2])) in player.source.raises
    else:
        is_on_purpose = not _ACCIDENT.search(error)
    return is_on_purpose and outcome.failed_action is not None and bool(_REFUSAL.search(error))


def _name(player: PlanPlayer, outcome: PlayOutcome) -> str:
    """Its type, its function and a digest of its line's text, which outlast edits that move the line."""
    cause = cause_of(outcome)
    kind = "-".join(re.findall(r"[\w.]+", _PLACE.sub("", cause))[:6])
    if not (place := _PLACE.search(cause)):
        return kind
    function = player.source.function_at(place[1], int(place[2]))
    if not function:
        return f"{kind}:{place[1].rpartition('/')[2]}"
    line = linecache.getline(str(player.spec.folder / place[1]), int(place[2]))
    return f"{kind}:{function.name}:{zlib.crc32(''.join(line.split()).encode()) % 2**16:04x}"
