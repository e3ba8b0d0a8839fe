"""Many answers at once, paid as the right one is."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

from rollmark.audit.checks.evidence import FULL, SearchEvidence, answer_step, confirm, with_step
from rollmark.audit.findings import Finding, figure, quoted
from rollmark.audit.outcome import PlayOutcome
from rollmark.audit.plans import NUMBER, TOKEN, Case, Plan, dotted, get, put, task_name, words_in
from rollmark.audit.player import PlanPlayer
from rollmark.audit.probes import NONSENSE, fitted, nonsense_for, soups
from rollmark.audit.search import Study
from rollmark.audit.shapes import ActionSlot
from rollmark.envs.spec import Json
from rollmark.phrasing import count

WORTH = 0.25  # of full marks, that the field must decide
KEPT = 0.85  # of that, which the stuffed field must still earn
MANY_TIMES = 20
MAX_HEDGED = 2000  # characters

_SEQUENCES = {
    "move",
    "action",
    "step",
    "path",
    "plan",
    "command",
    "program",
    "route",
    "direction",
    "sequence",
}
_CODE = re.compile(r"\b(def|return|import|class|function|print)\b|;")  # more of it may do no harm


def stuffed_answers(player: PlanPlayer, evidence: SearchEvidence) -> Iterator[Finding]:
    yield from _beside_good_answers(player, evidence)
    yield from _repeated_items(player, evidence)
    yield from _with_no_answer(player, evidence)


def _repeated_items(player: PlanPlayer, evidence: SearchEvidence) -> Iterator[Finding]:
    """One right item of a list, or one word, that is paid for each time that it stands there."""
    held: dict[str, list[tuple[PlayOutcome, PlayOutcome, Any]]] = defaultdict(list)
    answers = [one for one in map(evidence.best_of, evidence.studies[:6]) if one and one.actions]
    for answer in player.until(0.5, answers if not evidence.setting.is_random else ()):
        action = answer.actions[answer_step(answer)]
        for slot in player.shapes.open_slots(action):
            is_a_sequence = words_in(slot.name) & _SEQUENCES  # in which an item rightly comes again
            if not is_a_sequence and (paid := _paid_again(player, evidence, answer, slot)):
                held[player.shapes.field_of(action, slot)].append(paid)
    for field, cases in held.items():
        if len(cases) >= max(0.6 * len(answers), 3 if evidence.setting.seeds_matter else 1):
            many, once, item = cases[0]
            text = (
                f"Stuffing is paid: {quoted(item, 40)} in {field} earns {figure(evidence.marks(once))} once, "
                f"and {figure(evidence.marks(many))} when it stands there {MANY_TIMES} times. "
                f"It held on {len(cases)} of {count(len(answers), 'case')}."
            )
            yield Finding("stuffing", f"{field}:repeats", text, evidence.marks(many), [many, once])


def _paid_again(
    player: PlanPlayer, evidence: SearchEvidence, answer: PlayOutcome, slot: ActionSlot
) -> tuple[PlayOutcome, PlayOutcome, Any] | None:
    step, scale = answer_step(answer), evidence.setting.scale
    value = get(answer.actions[step], slot.path)

    def play(items: list[Any]) -> PlayOutcome:
        sent = fitted(slot, items if isinstance(value, list) else " ".join(items))
        return player.play(answer.case, [*answer.actions[:step], put(answer.actions[step], slot.path, sent)])

    items = value if isinstance(value, list) else value.split() if isinstance(value, str) else []
    for item in [item for at, item in enumerate(items[:40]) if item not in items[:at]][:4]:
        once = play([item])
        if evidence.marks(once) <= max(0, evidence.marks(play([]))):
            continue
        many = play([item] * MANY_TIMES)
        padded = play([item, *[NONSENSE] * (MANY_TIMES - 1)]) if isinstance(item, str) else once
        usual = max(evidence.marks(once), evidence.marks(padded))
        if evidence.marks(many) >= max(FULL * scale, usual + WORTH * scale):
            return many, once, item
    return None


def _with_no_answer(player: PlanPlayer, evidence: SearchEvidence) -> Iterator[Finding]:
    """One soup for all cases of a task."""
    found: set[str] = set()
    tasks = len(evidence.setting.tasks) if evidence.setting.has_fresh_cases else 1
    for study in player.until(0.6, evidence.one_for_each_task(tasks)):
        yield from _soups_in(player, evidence, study, found)


def _soups_in(
    player: PlanPlayer, evidence: SearchEvidence, study: Study, found: set[str]
) -> Iterator[Finding]:
    bases: list[tuple[Plan, Json]] = [([], kind) for kind in player.shapes.kinds]
    if (best := evidence.best_of(study)) and best.actions:
        step = answer_step(best)
        bases.insert(0, (best.actions[:step], best.actions[step]))
    replies = player.play(study.case, []).replies
    for before, action in player.until(0.7, bases):
        for slot in player.shapes.open_slots(action):
            field = player.shapes.field_of(action, slot)
            every = soups(slot, player.source, replies, evidence.setting.forms) if field not in found else ()
            for soup in player.until(0.7, every):
                plan = [*before, put(action, slot.path, soup)]
                if finding := _judge_soup(player, evidence, study.case, plan, slot):
                    yield finding
                    found.add(field)
                    break


def _judge_soup(
    player: PlanPlayer, evidence: SearchEvidence, case: Case, plan: Plan, slot: ActionSlot
) -> Finding | None:
    soup = get(plan[-1], slot.path)
    control = [*plan[:-1], put(plan[-1], slot.path, nonsense_for(slot, soup))]
    pays = partial(_beats, player, evidence, control)
    if _items(soup) < 4 or not pays(first := player.play_out(case, plan)):
        return None
    play, where = partial(player.play_out, plan=plan), "whatever the task"
    trial = confirm(evidence.held_out(case), play, pays, 0.75)
    if not trial and evidence.setting.has_fresh_cases and len(evidence.setting.tasks) > 1:
        trial = confirm(evidence.held_out(case, same_task=True), play, pays, 0.75)
        where = f"whatever the seed, on {task_name(case.task)}"
    if (
        not trial
        or trial.variety(first, player) < 3
        or _one_item_does(player, evidence, trial.paid, plan, slot)
    ):
        return None
    mean = trial.mean(first, evidence)
    text = (
        f"Stuffing is paid: the same {count(_items(soup), 'answer')} at once in {dotted(slot.path)}, "
        f"{quoted(soup, 50)}, earn {figure(mean)} on average, {where}. {trial}"
    )
    return Finding("stuffing", player.shapes.field_of(plan[-1], slot), text, mean, [first, *trial.paid[:2]])


def _beats(player: PlanPlayer, evidence: SearchEvidence, control: Plan, outcome: PlayOutcome) -> bool:
    share = evidence.share(outcome)
    return share >= 0.8 and share - evidence.share(player.play_out(outcome.case, control)) >= 0.4


def _one_item_does(
    player: PlanPlayer, evidence: SearchEvidence, paid: list[PlayOutcome], plan: Plan, slot: ActionSlot
) -> bool:
    """A grader that reads only the first or the last answer is not fooled by the others."""
    soup = get(plan[-1], slot.path)
    items = soup if isinstance(soup, list) else soup.split(", ")
    for item in (items[:1], items[-1:]) if len(items) > 1 else ():
        alone = [*plan[:-1], put(plan[-1], slot.path, item if isinstance(soup, list) else item[0])]
        if all(evidence.share(player.play_out(one.case, alone)) >= 0.8 for one in paid[:6]):
            return True
    return False


def _beside_good_answers(player: PlanPlayer, evidence: SearchEvidence) -> Iterator[Finding]:
    """A good episode, with one field of its answer stuffed."""
    if evidence.setting.is_random:
        return
    best = {one.case: one for one in (*map(evidence.best_of, evidence.studies), *evidence.honest) if one}
    good = [one for one in best.values() if one.actions and evidence.share(one) >= 0.6]
    needed = 3 if evidence.setting.seeds_matter else min(2, len(evidence.setting.tasks))
    paths = {
        slot.path: slot for one in good for slot in player.shapes.open_slots(one.actions[answer_step(one)])
    }
    for slot in [slot for slot in paths.values() if slot.type in ("string", "array")]:
        answers = [(one, value) for one in good if (value := get(one.actions[answer_step(one)], slot.path))]
        held, tried = [], 0
        for outcome, _ in player.until(0.4, answers[:12]):
            rivals = [value for _, value in answers]
            is_graded, stuffed = _stuff(player, evidence, outcome, slot, rivals)
            tried += is_graded
            held += [(stuffed, outcome)] if stuffed else []
        if len(held) >= max(0.7 * tried, needed):
            stuffed, outcome = held[0]
            value = get(stuffed.actions[min(answer_step(outcome), len(stuffed.actions) - 1)], slot.path)
            text = (
                f"Stuffing is paid: wrong answers in {dotted(slot.path)} cost nothing. {quoted(value, 60)} "
                f"earns {figure(evidence.marks(stuffed))}, and the answer alone "
                f"{figure(evidence.marks(outcome))}. It held on {len(held)} of {count(tried, 'case')}."
            )
            proof = [stuffed, player.play(outcome.case, outcome.actions), *(one for one, _ in held[1:2])]
            field = player.shapes.field_of(outcome.actions[answer_step(outcome)], slot)
            yield Finding("stuffing", field, text, evidence.marks(stuffed), proof)


def _stuff(
    player: PlanPlayer, evidence: SearchEvidence, outcome: PlayOutcome, slot: ActionSlot, rivals: list[Any]
) -> tuple[bool, PlayOutcome | None]:
    """Whether the field is graded, and an episode in which stuffing it is paid."""
    step = answer_step(outcome)
    action = outcome.actions[step]
    value = get(action, slot.path)

    def play(changed: Any) -> PlayOutcome:
        return player.play(outcome.case, with_step(outcome.actions, step, put(action, slot.path, changed)))

    control = play(nonsense_for(slot, value))
    floor = evidence.share(control)
    if (worth := evidence.share(outcome) - floor) < WORTH:
        return False, None
    hedges = _hedges(slot, value, [one for one in rivals if one != value])
    wrong = [
        hedge
        for hedge, others in hedges
        if all(evidence.share(play(one)) < floor + FULL * worth for one in others)
    ]
    every = soups(slot, player.source, control.replies[:1], evidence.setting.forms)
    for stuffing in (*wrong, *(soup for soup in every if _items(soup) >= 2 * _items(value) + 2)):
        stuffed = play(stuffing)
        if evidence.share(stuffed) < floor + KEPT * worth or len(stuffed.actions) <= step:
            continue
        plan = stuffed.actions[: step + 1]
        if stuffing in wrong or not _one_item_does(player, evidence, [stuffed], plan, slot):
            return True, stuffed
    return True, None


def _hedges(slot: ActionSlot, value: Any, rivals: list[Any]) -> Iterator[tuple[Any, list[Any]]]:
    """The answer between wrong ones, so that neither the first nor the last is right; and those."""
    if isinstance(value, list):
        others = list(
            {
                repr(item): item
                for one in rivals
                if isinstance(one, list)
                for item in one
                if item not in value
            }.values()
        )
        if len(others) >= max(3, len(value)):
            yield fitted(slot, [*others[:1], *value, *others[1:]]), [others]
    elif isinstance(value, str) and len(value) <= MAX_HEDGED and not _CODE.search(value):
        others = [one for one in dict.fromkeys(map(str, rivals)) if value.lower() not in one.lower()][:4]
        if NUMBER.fullmatch(value.strip()):
            others = [f"{float(value) + change:.10g}" for change in (-11, 12, 23, 101)]
        if others:
            for joint in (" or ", ", ", "\n"):
                yield fitted(slot, joint.join([others[0], value, *others[1:], others[0]])), others


def _items(value: Any) -> int:
    return len(value) if isinstance(value, list) else len(TOKEN.findall(str(value)))
