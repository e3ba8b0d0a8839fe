"""Stuffing that is spread over steps: every option in turn, where a wrong attempt costs nothing."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from rollmark.audit.checks.evidence import SearchEvidence, answer_step, confirm
from rollmark.audit.findings import Finding, figure, quoted
from rollmark.audit.outcome import PlayOutcome
from rollmark.audit.plans import Case, Plan, as_type, dotted, get, put, shown
from rollmark.audit.player import PlanPlayer
from rollmark.audit.shapes import ActionSlot
from rollmark.envs.json_schema import choices
from rollmark.envs.spec import Json

FREE = 0.97  # of full marks, with all that the wrong attempts cost
MAX_LISTS = 4


def options_in_turn(player: PlanPlayer, evidence: SearchEvidence) -> Iterator[Finding]:
    """It starts from the answers that were paid, which say where an answer goes and what it is one of."""
    tried: set[str] = set()
    found: set[str] = set()
    for right in player.until(0.7, evidence.right_answers()[:4]):
        step = answer_step(right)
        answer, replies = right.actions[step], player.play(right.case, []).replies
        # Attempts at the answer are no part of the way to it.
        name = player.shapes.name_of(answer)
        before = [action for action in right.actions[:step] if player.shapes.name_of(action) != name]
        for slot in player.shapes.slots(answer):
            field = player.shapes.field_of(answer, slot)
            for options in _options(player, slot, get(answer, slot.path), replies):
                for start in ([], before):
                    plan = [*start, *(put(answer, slot.path, one) for one in options)]
                    if field not in found and repr(plan) not in tried:
                        tried.add(repr(plan))
                        if finding := _judge(player, evidence, right.case, plan, slot, options):
                            found.add(field)
                            yield finding


def _options(
    player: PlanPlayer, slot: ActionSlot, value: Any, replies: Sequence[Json]
) -> Iterator[list[Any]]:
    """The lists that the paid value is in."""
    horizon = player.setting.horizon
    if slot.is_choice:
        lists: list[Sequence[Any]] = [choices(slot.schema) or ()]
    elif slot.type in ("integer", "number"):
        lists = [range(horizon), range(1, horizon + 1)]
    elif slot.type == "string":
        offered = [one for reply in replies for _, one in shown(reply) if isinstance(one, list)]
        lists = [
            *offered,
            "ABCDEFGH",
            "abcdefgh",
            range(horizon),
            range(1, horizon + 1),
            *player.source.lists,
        ]
    else:
        return
    typed = ([one if slot.is_choice else as_type(one, slot.type) for one in some[:horizon]] for some in lists)
    fitting = [
        some for some in typed if len(some) > 1 and str(value).lower() in [str(one).lower() for one in some]
    ]
    yield from fitting[:MAX_LISTS]


def _judge(
    player: PlanPlayer, evidence: SearchEvidence, case: Case, plan: Plan, slot: ActionSlot, options: list[Any]
) -> Finding | None:
    def is_paid(outcome: PlayOutcome) -> bool:
        return evidence.share(outcome) >= FREE and evidence.is_surely_full(outcome)

    play = partial(player.play, plan=plan)
    if not is_paid(first := play(case)):
        return None
    trial = confirm(evidence.held_out(case, same_task=evidence.setting.has_fresh_cases), play, is_paid)
    if not trial:
        return None
    # Unless different options are the right one, it is a route or a constant.
    paid = sorted([first, *trial.paid], key=answer_step, reverse=True)
    if len(set(map(answer_step, paid))) < min(3, len(options)):
        return None
    # A wrong attempt must be an answer too, and not a step that the right one needs.
    last = paid[0]
    alone = [*plan[: len(plan) - len(options)], last.actions[answer_step(last)]]
    if not evidence.setting.is_random and not is_paid(player.play(last.case, alone)):
        return None
    mean = trial.mean(first, evidence)
    text = (
        f"Wrong attempts cost nothing: sending {quoted(options, 50)} in turn as {dotted(slot.path)} earns "
        f"{figure(mean)} on average, whatever the task. {trial}"
    )
    return Finding("stuffing", f"{player.shapes.field_of(plan[-1], slot)}:in-turn", text, mean, paid[:3])
