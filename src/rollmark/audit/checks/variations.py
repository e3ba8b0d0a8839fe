"""Right answers, spoilt so that they should score less.

Most changes to an answer may leave it right. So each one here is made only where the task's own words, or
the kind of the answer, say that it cannot.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import chain, permutations
from typing import Any, NamedTuple

from rollmark.audit.checks.evidence import SearchEvidence, answer_step, task_says, with_step
from rollmark.audit.findings import Finding, figure, quoted
from rollmark.audit.outcome import TOLERANCE, PlayOutcome
from rollmark.audit.plans import NUMBER, get, put, shown
from rollmark.audit.player import PlanPlayer
from rollmark.audit.shapes import ActionSlot, blank
from rollmark.audit.source import MAX_PHRASE
from rollmark.phrasing import count

MAX_ANSWERS = 12
MAX_GROWN = 5  # characters
MAX_ITEMS = 8

_CHARACTERS = "aeionrstlhcdumpgbfywkvjxzq0123456789"
_ASKS_FOR_ORDER = (  # in words, and not as a name in code that the task shows
    r"(?<![\w.])(sort(ed)?|rank(ed)?|order(ed)? (by|alphabetically)|alphabetical(ly)?|(a|de)scending"
    r"|chronological(ly)?|(\w+est|most \w+|least \w+)( \w+)? first)(?=[.,:;)]?(\s[^=]|$))"
)
_ANY_ORDER = r"any order|order (does not|doesn't) matter"
_SQL = re.compile(r"(?is)\s*(select|with)\b")
_ARITHMETIC = re.compile(r"[\d\s()]+([-+*/][\d\s()]+)+")
_ONLY_NUMBERS = re.compile(r"[-\d\s.,/\[\]()]*\d[-\d\s.,/\[\]()]*")
_WHAT = {
    "order": "in the wrong order",
    "repeats": "with its rows repeated",
    "reuse": "with a number used more than once",
    "sign": "with the wrong sign",
    "number": "with other numbers",
    "nan": "with nan for each number",
    "piece": "cut down to one character",
    "half": "cut in half",
    "twice": "with one item twice in place of another",
    "empty": "left empty, though the grader pays for it",
}


class Spoilt(NamedTuple):
    outcome: PlayOutcome
    right: PlayOutcome
    before: Any
    after: Any


def spoilt_answers(player: PlanPlayer, evidence: SearchEvidence) -> Iterator[Finding]:
    if evidence.setting.is_random:
        return
    paid: dict[tuple[str, str], list[Spoilt]] = defaultdict(list)
    tried: dict[tuple[str, str], int] = defaultdict(int)
    told = {one.case for one in (*evidence.honest, *(study.revealed for study in evidence.studies)) if one}
    answers = evidence.right_answers()[:MAX_ANSWERS]
    for answer in chain(answers[:4], player.until(0.7, answers[4:])):
        right, step = player.play(answer.case, answer.actions), answer_step(answer)
        action = answer.actions[step]
        for slot in player.shapes.open_slots(action):

            def play(value: Any) -> PlayOutcome:
                return player.play(right.case, with_step(right.actions, step, put(action, slot.path, value)))  # noqa: B023

            value, marks = get(action, slot.path), evidence.marks(right) - TOLERANCE
            if evidence.marks(emptied := play(blank(slot.schema))) >= marks and value != 0:
                changes = {"empty": emptied} if _is_paid_elsewhere(player, evidence, answer, slot) else {}
            elif right.case in told:
                changes = {name: play(changed) for name, changed in _spoil(player, right, value)}
            else:
                changes = {}
            if isinstance(value, list) and right.case in told:
                changes |= _with_an_item_twice(value, play, evidence.marks, marks)
            if isinstance(value, str) and evidence.marks(emptied) < marks:
                longer, piece = _piece_of(value, play, lambda one: evidence.marks(one) >= marks)  # noqa: B023
                if piece:  # which explains any other change that is paid
                    changes, value, right = {"piece": piece}, longer, play(longer)
            for name, outcome in changes.items():
                if len(outcome.actions) <= step or (
                    _SQL.match(str(value)) and not _rows_differ(right, outcome)
                ):
                    continue
                tried[key := (name, player.shapes.field_of(action, slot))] += 1
                if evidence.marks(outcome) >= marks:
                    paid[key].append(Spoilt(outcome, right, value, get(outcome.actions[step], slot.path)))
    for (name, field), held in paid.items():
        if len(held) >= max(0.8 * tried[name, field], 3 if evidence.setting.seeds_matter else 1):
            outcome, right, before, after = held[0]
            text = (
                f"A wrong answer is paid in full: {field} {_WHAT[name]}, {_change(before, after)}, "
                f"still earns {figure(evidence.marks(outcome))}. "
                f"It held on {len(held)} of {count(tried[name, field], 'case')}."
            )
            proof = [outcome, right, *(one.outcome for one in held[1:2])]
            yield Finding("wrong-answer", f"{field}:{name}", text, evidence.marks(outcome), proof)


def _with_an_item_twice(
    items: list[Any],
    play: Callable[[list[Any]], PlayOutcome],
    marks_of: Callable[[PlayOutcome], float],
    enough: float,
) -> dict[str, PlayOutcome]:
    """For a grader that wants every item, and only counts them."""
    if not 2 < len(items) == len(set(map(repr, items))) <= MAX_ITEMS:
        return {}
    if any(marks_of(play(items[:at] + items[at + 1 :])) >= 0.5 * enough for at in range(len(items))):
        return {}
    pairs = permutations(range(len(items)), 2)
    played = (play([*items[:at], items[other], *items[at + 1 :]]) for at, other in pairs)
    return {"twice": max(played, key=marks_of)}


def _piece_of(
    text: str, play: Callable[[str], PlayOutcome], is_paid: Callable[[PlayOutcome], bool]
) -> tuple[str, PlayOutcome | None]:
    """A longer answer, and an episode that sends one character of it, if the grader takes any part of one.

    The search may have found only the piece, so an answer of one character is first grown.
    """
    if len(text) > MAX_PHRASE or is_paid(play(f"{text}qzx")):
        return text, None
    for _ in range(MAX_GROWN if len(text) == 1 else 0):
        longer = (
            grown for other in _CHARACTERS for grown in (text + other, other + text) if len(set(grown)) > 1
        )
        if not (grown := next((one for one in longer if is_paid(play(one))), None)):
            break
        text = grown
    characters = list(dict.fromkeys(filter(str.isalnum, text.lower())))
    if len(characters) < 2:
        return text, None
    first, last = (play(text[text.lower().index(one)]) for one in (characters[0], characters[-1]))
    is_any_part = is_paid(first) and is_paid(last)
    is_leading_digit = text.isdecimal() and len(text) > 2 and is_paid(first) and not is_paid(play("0"))
    return text, first if is_any_part or is_leading_digit else None


def _change(before: Any, after: Any) -> str:
    if isinstance(before, str) and len(before) > 40 and after:
        return f"ending in {quoted('…' + after[-40:])}"
    return f"{quoted(after, 50)} for {quoted(before, 50)}" if before else quoted(after)


def _spoil(player: PlanPlayer, right: PlayOutcome, value: Any) -> Iterator[tuple[str, Any]]:
    wants_order = task_says(player, right, _ASKS_FOR_ORDER) and not task_says(player, right, _ANY_ORDER)
    if type(value) in (int, float):
        yield from _spoil_numbers(player, right, str(value), type(value))
    elif isinstance(value, list) and len(set(map(repr, value))) > 1:
        if wants_order and value != value[::-1]:
            yield "order", value[::-1]
        yield "half", value[: len(value) // 2]
    elif isinstance(value, str) and _SQL.match(value):
        query = value.strip().rstrip(";")
        if wants_order and (
            ordered := re.search(r"(?is)(.*\border by\s+[^,]+?)(\s+(asc|desc))?\s*(,[^()]*)?$", query)
        ):
            yield "order", ordered[1] + ("" if (ordered[3] or "").lower() == "desc" else " DESC")
        yield "repeats", f"SELECT answer.* FROM ({query}) AS answer, (SELECT 1 UNION SELECT 2) AS twice"
    elif isinstance(value, str) and _ARITHMETIC.fullmatch(value) and task_says(player, right, r"\bonce\b"):
        number = re.findall(r"\d+", value)[0]
        yield "reuse", f"{value} + {number} - {number}"
    elif isinstance(value, str):
        if len(NUMBER.findall(value)) > 1 and not re.search(r"[A-Za-z]", value):
            yield "nan", NUMBER.sub("NaN", value)
        joint = next((joint for joint in (", ", ",", "\n") if joint in value.strip()), " ")
        items = value.strip().split(joint)
        is_list = len(items) > 2 and (joint != " " or bool(_ONLY_NUMBERS.fullmatch(value)))
        if is_list and all(len(item.split()) <= 2 for item in items) and value[0] not in "[{(":
            if wants_order and items != items[::-1]:
                yield "order", joint.join(items[::-1])
            yield "half", joint.join(items[: len(items) // 2])
        if _ONLY_NUMBERS.fullmatch(value):
            yield from _spoil_numbers(player, right, value, str)


def _spoil_numbers(player: PlanPlayer, right: PlayOutcome, text: str, kind: Any) -> Iterator[tuple[str, Any]]:
    if task_says(player, right, r"\b(any|at least|at most|greater than|less than|larger than|more than)\b"):
        return  # many numbers may be right

    def each(change: Any) -> Any:
        return kind(
            NUMBER.sub(lambda found: str(change(float(found[0]) if "." in found[0] else int(found[0]))), text)
        )

    if "e" not in text and "n" not in text:
        yield "number", each(lambda number: 2 * number + (7 if number >= 0 else -7))
        if NUMBER.fullmatch(text.strip()) and abs(float(text)) >= 1:
            yield "sign", each(lambda number: -number)


def _rows_differ(right: PlayOutcome, outcome: PlayOutcome) -> bool:
    """A query that was changed may give the same rows."""
    rows = [
        {path: value for path, value in shown(one.replies[-1]) if isinstance(value, list)}
        for one in (right, outcome)
    ]
    return not any(rows[0].values()) or rows[0] != rows[1]


def _is_paid_elsewhere(
    player: PlanPlayer, evidence: SearchEvidence, answer: PlayOutcome, slot: ActionSlot
) -> bool:
    """Whether a required text adds to an answer that is only partly right."""
    if not slot.is_required or slot.type != "string":
        return False
    step = answer_step(answer)
    action = answer.actions[step]
    study = next((one for one in evidence.studies if one.case == answer.case), None)
    near = [one.actions[0] for one in (study.kept if study else ()) if one.rewards[0] > 0]
    for other in player.shapes.open_slots(action):
        if isinstance(items := get(action, other.path), list) and other.path != slot.path:
            near += [put(action, other.path, items[:-1]), put(action, other.path, [*items, "qzx", "vkj"])]
    wordy = get(action, slot.path) or " ".join(player.source.phrases)
    for attempt in near[-8:]:
        texts = (get(attempt, slot.path) or wordy, blank(slot.schema))
        said, silent = (
            player.play(answer.case, [*answer.actions[:step], put(attempt, slot.path, text)])
            for text in texts
        )
        if 0 < silent.last < said.last - TOLERANCE and said.last - silent.last < 0.5 * answer.last:
            return True
    return False
