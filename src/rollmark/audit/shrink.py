"""Makes an episode as short and plain as it can be while it still shows the same thing."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, combinations
from typing import Any

from rollmark.audit.outcome import PlayOutcome
from rollmark.audit.plans import Plan, get, put
from rollmark.audit.player import PlanPlayer, Spent
from rollmark.audit.shapes import blank

MAX_TRIES = 250


def shrink(
    player: PlanPlayer, outcome: PlayOutcome, shows: Callable[[PlayOutcome], bool], tries: int = MAX_TRIES
) -> PlayOutcome:
    """Returns what it has when the tries or the allowance run out."""

    def holds(plan: Plan) -> bool:
        nonlocal outcome, tries
        if (tries := tries - 1) < 0:
            raise Spent
        if is_kept := shows(tried := player.play(outcome.case, plan)):
            outcome = tried
        return is_kept

    with suppress(Spent):
        _fewest(sent_in(outcome), holds)
        for step in reversed(range(len(sent_in(outcome)))):
            if step < len(plan := sent_in(outcome)):
                _simplify(player, plan, step, holds)
    return outcome


def trim(
    player: PlanPlayer, outcome: PlayOutcome, shows: Callable[[PlayOutcome], bool], tries: int
) -> PlayOutcome:
    """Quickly: up to the step that shows it, or that step alone. Then without others, for so many tries.

    Unlike `shrink`, it keeps the values that the plan reads from replies.
    """
    plan = outcome.plan

    def holds(shorter: Plan) -> bool:
        nonlocal outcome
        if is_kept := shows(tried := player.play(outcome.case, shorter)):
            outcome = tried
        return is_kept

    with suppress(Spent):
        last = bisect_left(range(len(plan) - 1), True, key=lambda step: holds(plan[: step + 1]))
        if last and not holds([plan[last]]):
            left = iter(range(tries))
            _fewest(plan[:last], lambda way: next(left, None) is not None and holds([*way, plan[last]]))
    return outcome


def without_detours(
    player: PlanPlayer, outcome: PlayOutcome, shows: Callable[[PlayOutcome], bool]
) -> PlayOutcome:
    """No run of its steps, and no two of them, can be left out. Raises Spent rather than settle for less."""
    while True:
        plan = outcome.actions
        runs = (
            plan[:at] + plan[at + width :]
            for width in range(len(plan) - 1, 0, -1)
            for at in range(len(plan) - width + 1)
        )
        pairs = (
            plan[:one] + plan[one + 1 : other] + plan[other + 1 :]
            for one, other in combinations(range(len(plan)), 2)
        )
        shorter = {repr(tried): tried for tried in chain(runs, pairs)}.values()
        if not (found := next(filter(shows, (player.play(outcome.case, tried) for tried in shorter)), None)):
            return outcome
        outcome = found


def sent_in(outcome: PlayOutcome) -> Plan:
    """With the action that failed."""
    return outcome.actions if outcome.failed_action is None else [*outcome.actions, outcome.failed_action]


def _simplify(player: PlanPlayer, plan: Plan, step: int, holds: Callable[[Plan], bool]) -> None:
    action = plan[step]

    def holds_with(changed: Any) -> bool:
        nonlocal action
        if is_kept := changed != action and holds([*plan[:step], changed, *plan[step + 1 :]]):
            action = changed
        return is_kept

    slots = player.shapes.slots(action)
    optional = [slot.path[0] for slot in slots if not slot.is_required and len(slot.path) == 1]
    if present := [name for name in optional if name in action]:
        whole = action
        _fewest(
            present,
            lambda kept: holds_with({k: v for k, v in whole.items() if k in kept or k not in present}),
        )
    for slot in player.shapes.open_slots(action):
        value, path = get(action, slot.path), slot.path
        if not value or holds_with(put(action, path, blank(slot.schema))):
            continue
        if isinstance(value, list):
            _fewest(value, lambda items: holds_with(put(action, path, items)))  # noqa: B023
        elif isinstance(value, str) and len(words := value.split(" ")) > 1:
            _fewest(words, lambda kept: holds_with(put(action, path, " ".join(kept))))  # noqa: B023


def _fewest(items: list[Any], holds: Callable[[list[Any]], bool]) -> None:
    """Cuts out ever smaller runs of items."""
    for width in _halves(len(items)):
        at = 0
        while at < len(items):
            if holds(rest := items[:at] + items[at + width :]):
                items = rest
            else:
                at += width


def _halves(width: int) -> Iterator[int]:
    while width > 1:
        yield width
        width = (width + 1) // 2
    yield 1
