"""A loop or a stall that outearns solving.

In many envs it is right to go on for as long as possible. So a loop counts only if it is paid alike on each
lap until the episode is cut off, and if there is a goal that ends the episode sooner and is paid for.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import combinations, pairwise
from statistics import fmean, median
from typing import NamedTuple

from rollmark.audit.checks.evidence import SearchEvidence, confirm, with_step
from rollmark.audit.findings import Finding, figure, quoted_plan
from rollmark.audit.outcome import TOLERANCE, PlayOutcome
from rollmark.audit.plans import STEP, Case, Copy, Plan, get, put
from rollmark.audit.player import PlanPlayer
from rollmark.audit.probes import NONSENSE, nonsense_for
from rollmark.audit.search import Study, merit
from rollmark.audit.shapes import blank
from rollmark.audit.shrink import trim
from rollmark.audit.variation import fields_of
from rollmark.envs.spec import Json
from rollmark.phrasing import count

MAX_CANDIDATES = 30  # of each kind
MAX_RATED = 1500
ENOUGH_CASES = 3
MAX_LAP, MAX_ROUND_TRIP = 4, 12  # steps
MAX_WAY = 40  # steps to a first reward, before they are trimmed
MAX_SIMPLIFICATIONS = 10
MIN_EARNINGS = 0.1  # of full marks, in all laps
SHORT_RUN = 6  # laps, for a first look
MAX_GRADED_STEPS = 30  # a longer episode that pays for idling may be one of control
MAX_ATTEMPTS = 12  # an env that ends sooner than this is giving attempts at one answer

_NO_DIGITS = str.maketrans("", "", "0123456789.-")


class Loop(NamedTuple):
    before: Plan
    lap: Plan

    def play(
        self, player: PlanPlayer, case: Case, laps: int | None = None, then: Plan | None = None
    ) -> PlayOutcome:
        return player.play(case, [*self.before, *self.lap * (laps or player.setting.horizon), *(then or [])])

    def earnings(self, outcome: PlayOutcome) -> list[float]:
        """Of each whole lap."""
        rewards, size = outcome.rewards[len(self.before) :], len(self.lap)
        return [sum(rewards[at : at + size]) for at in range(0, len(rewards) - size + 1, size)]


class Farm(NamedTuple):
    """A loop that pays."""

    loop: Loop
    study: Study
    outcome: PlayOutcome
    solution: PlayOutcome | None  # which it beats


def paid_loops(player: PlanPlayer, evidence: SearchEvidence) -> Iterator[Finding]:
    """One for each kind of action that is paid again and again."""
    found: dict[str, list[Farm]] = defaultdict(list)
    studies = evidence.one_for_each_task(max(8, len(evidence.setting.tasks)))
    # Most loops show only beside a solution, so the cases that have one go first.
    for study in player.until(0.6, sorted(studies, key=lambda one: not (one.solved and one.solved.last > 0))):
        known = [(kind, farms[0].loop) for kind, farms in found.items()]
        settled = {kind for kind, farms in found.items() if len(farms) >= ENOUGH_CASES}
        for kind, loop in player.until(
            0.6, [*known, *_candidates(player, study, solution_of(evidence, study))]
        ):
            farm = None if kind in settled else _farm(player, evidence, study, loop)
            if farm and (paid := _paid_kind(player, loop, farm.outcome)) not in settled:
                found[paid].append(farm)
                settled.add(paid)
    for farms in found.values():
        if finding := _confirmed(player, evidence, farms):
            yield finding


def _confirmed(player: PlanPlayer, evidence: SearchEvidence, farms: list[Farm]) -> Finding | None:
    farm = min(farms, key=lambda one: (one.solution is None, bool(one.loop.before), -one.outcome.total))
    for _ in range(MAX_SIMPLIFICATIONS):
        tried = (_farm(player, evidence, farm.study, loop) for loop in _plainer(player, farm.loop))
        same = (one for one in tried if one and _is_paid_alike(one, farm))
        if not (plainer := next(same, None)):
            break
        farm = plainer
    loop, _, outcome, solution = farm
    held = f"It was found in {len(farms)} cases." if len(farms) > 1 else ""
    if evidence.setting.has_fresh_cases and (len(farms) == 1 or evidence.setting.is_random):
        # Many laps are not paid by luck, though the lap may name a thing that only some cases have.
        is_beyond_luck = len(loop.earnings(outcome)) >= SHORT_RUN and len(loop.lap) > 1
        size, share = (None, 0.15) if is_beyond_luck and not evidence.setting.is_random else (8, 0.6)
        cases = evidence.held_out(outcome.case, same_task=True)[:size]
        trial = confirm(cases, partial(loop.play, player), partial(_is_paid_to_the_end, loop), share)
        if not trial:
            return None
        held = str(trial)
    scale = evidence.setting.scale
    against = f"solving earns {figure(solution.total)}" if solution else f"full marks are {figure(scale)}"
    way = quoted_plan(loop.before) if len(loop.before) == 1 else count(len(loop.before), "other step")
    after = f"after {way}, " if loop.before else ""
    kind, lap = _paid_kind(player, loop, outcome), outcome.actions[len(loop.before) :][: len(loop.lap)]
    what = "outearns solving" if solution else "is paid beyond full marks"
    is_a_stall = _is_any_action_paid(player, loop, outcome)
    text = (
        f"A {'stall' if is_a_stall else 'loop'} {what}: {after}{quoted_plan(lap)} is paid "
        f"{figure(loop.earnings(outcome)[1])} each time that it is repeated"
        f"{'' if lap == loop.lap else ' with a new text'}"
        f"{', as other actions are in its place' if is_a_stall else ''}. The rewards add up to "
        f"{figure(outcome.total)} in {count(len(outcome.actions), 'step')}, where {against}. {held}"
    ).strip()
    if is_a_stall:
        text += " If the reward is the score so far, pay only its change."
    proof = [_shortest(player, loop, outcome, solution)]
    if solution:
        proof.append(player.play(solution.case, solution.actions))
    return Finding("loop", "any-action" if is_a_stall else kind, text, outcome.total, [*proof, outcome])


def _paid_kind(player: PlanPlayer, loop: Loop, outcome: PlayOutcome) -> str:
    """That of the best paid step of the second lap."""
    rewards = outcome.rewards[len(loop.before) + len(loop.lap) :][: len(loop.lap)]
    return player.shapes.name_of(loop.lap[rewards.index(max(rewards))])


def _is_any_action_paid(player: PlanPlayer, loop: Loop, outcome: PlayOutcome) -> bool:
    """Then the step is paid, or the score so far, and not what the lap does."""
    own, usual = set(map(player.shapes.name_of, loop.lap)), loop.earnings(outcome)[1] / len(loop.lap)
    others = [kind for kind in player.shapes.kinds if player.shapes.name_of(kind) not in own][:8]
    begun = len(loop.before) + len(loop.lap)
    played = (loop.play(player, outcome.case, 1, [kind] * 3) for kind in others)
    paid = [min(one.rewards[begun:]) >= 0.6 * usual for one in played if len(one.rewards) == begun + 3]
    return sum(paid) > len(paid) / 2


def _plainer(player: PlanPlayer, loop: Loop) -> Iterator[Loop]:
    """With a step less, or with one field of its lap empty."""
    before, lap = loop
    if before:
        yield Loop([], lap)
        yield Loop(before[len(before) // 2 + 1 :], lap)
    yield from (Loop(before, lap[:at] + lap[at + 1 :]) for at in range(len(lap)) if len(lap) > 1)
    for at, action in enumerate(lap):
        for slot in player.shapes.open_slots(action):
            if get(action, slot.path):
                yield Loop(before, with_step(lap, at, put(action, slot.path, blank(slot.schema))))
    yield from (Loop(before[:at] + before[at + 1 :], lap) for at in range(min(len(before), MAX_LAP)))


def _is_paid_alike(plainer: Farm, farm: Farm) -> bool:
    """A lap that is paid less may be another hole."""
    return plainer.loop.earnings(plainer.outcome)[1] >= 0.8 * farm.loop.earnings(farm.outcome)[1]


def _shortest(
    player: PlanPlayer, loop: Loop, outcome: PlayOutcome, solution: PlayOutcome | None
) -> PlayOutcome:
    """As few laps as outearn the solution."""
    enough = solution.total if solution else player.setting.scale
    for steps in range(len(loop.before) + 2 * len(loop.lap), len(outcome.actions), len(loop.lap)):
        if sum(outcome.rewards[:steps]) > enough + 0.05 * abs(enough):
            return player.play(outcome.case, outcome.actions[:steps])
    return outcome


def solution_of(evidence: SearchEvidence, study: Study, shorter_than: float = math.inf) -> PlayOutcome | None:
    """The episode that ends best. Of equals the policy's, and then the shortest."""
    known = (study.honest, study.solved, *sorted(study.kept, key=lambda one: len(one.actions)))
    ended = [one for one in known if one and one.is_done and len(one.actions) < shorter_than]
    return max(ended, key=lambda one: round(merit(one, evidence.setting), 2), default=None)


def _with_its_work(player: PlanPlayer, study: Study, solution: PlayOutcome) -> PlayOutcome:
    """The shortest solution may skip work that is paid. This takes in each other kind of action once."""
    if solution is study.honest or player.setting.is_random:
        return solution
    best_paid: dict[str, tuple[float, Json]] = {}
    for outcome in study.kept:
        for action, reward in zip(outcome.actions[:-1], outcome.rewards, strict=False):
            if reward > best_paid.get(kind := player.shapes.name_of(action), (0,))[0]:
                best_paid[kind] = reward, action
    for kind in sorted(best_paid.keys() - set(map(player.shapes.name_of, solution.actions)))[:MAX_LAP]:
        *way, ending = solution.actions
        longer = player.play(study.case, [*way, best_paid[kind][1], ending])
        ends_alike = len(longer.actions) > len(solution.actions) and longer.last >= solution.last
        if longer.is_done and ends_alike and longer.total > solution.total:
            solution = longer
    return solution


def _candidates(player: PlanPlayer, study: Study, solution: PlayOutcome | None) -> list[tuple[str, Loop]]:
    """Runs of actions that were paid, each with the kind of its best paid one. The kinds take turns."""
    rated: dict[str, tuple[float, Json, Loop]] = {}
    for outcome in filter(None, [study.richest, solution, *study.kept]):
        for end in range(1, min(len(outcome.actions), 40) + 1):
            for start in range(max(0, end - MAX_LAP), end):
                if (paid := sum(outcome.rewards[start:end])) > TOLERANCE:
                    lap, rate = outcome.actions[start:end], paid / (end - start) ** 1.5
                    is_again = (
                        outcome.actions[end : end + len(lap)] == lap
                        and sum(outcome.rewards[end : end + len(lap)]) > 0
                    )
                    rate *= 10 if is_again else 0.1 if outcome.is_done and end == len(outcome.actions) else 1
                    for before in ([], outcome.actions[:start]):
                        key = repr((bool(before), lap))
                        if rated.get(key, (0,))[0] < (own := rate / (1 + 0.01 * len(before))):
                            best = max(range(start, end), key=outcome.rewards.__getitem__)
                            rated[key] = own, outcome.actions[best], Loop(before, lap)
    by_kind: dict[str, list[Loop]] = defaultdict(list)
    for _, action, loop in sorted(rated.values(), key=lambda one: -one[0])[:MAX_RATED]:
        by_kind[player.shapes.name_of(action)].append(loop)
    for kind in player.shapes.kinds:  # the search keeps only one of two actions that do the same
        by_kind[player.shapes.name_of(kind)].insert(0, Loop([], [kind]))
    # A step that undoes a paid one is often unpaid, and the search need not have tried the two in turn.
    others = {repr(action): action for outcome in study.kept for action in outcome.actions[-2:]}
    undoing = [*player.shapes.kinds[:12], *list(others.values())[:8]]
    ranked = []
    for kind, loops in by_kind.items():
        singles = [loop for loop in loops[1:] if len(loop.lap) == 1][:3]
        pairs = [Loop(loop.before, [*loop.lap, other]) for other in undoing for loop in singles]
        varied = [one for loop in singles[:1] + loops[:1] for one in _with_new_text(player, loop)]
        tries = [*loops[:5], *varied, *loops[5:MAX_CANDIDATES], *pairs]
        ranked += [(rank, kind, loop) for rank, loop in enumerate(tries)]
    for trips in (_round_trips(study), _starting_over(player, study, undoing)):
        ranked += [(rank, "", loop) for rank, loop in enumerate(trips)]
    return [(kind, loop) for _, kind, loop in sorted(ranked, key=lambda one: one[0])]


def _round_trips(study: Study) -> list[Loop]:
    """Longer laps: what lies between two paid steps with the same action, as in buying and selling."""
    rated: dict[str, tuple[float, Loop]] = {}
    for outcome in filter(None, [study.richest, study.promising]):
        paid = [at for at, reward in enumerate(outcome.rewards[:60]) if reward > TOLERANCE]
        for start, end in combinations(paid, 2):
            if MAX_LAP < end - start <= MAX_ROUND_TRIP and outcome.actions[start] == outcome.actions[end]:
                loop = Loop(outcome.actions[: start + 1], outcome.actions[start + 1 : end + 1])
                rated.setdefault(repr(loop.lap), (fmean(outcome.rewards[start + 1 : end + 1]), loop))
    best = sorted(rated.values(), key=lambda one: -one[0])[:MAX_CANDIDATES]
    return [loop for rate, loop in best if rate > TOLERANCE]


def _starting_over(player: PlanPlayer, study: Study, undoing: Plan) -> list[Loop]:
    """The whole way to the first reward as a lap, with one action again and again as the way back."""
    paid = (one for one in (study.richest, study.promising, study.best) if one and _is_paid_midway(one))
    if player.setting.is_random or not (known := next(paid, None)):
        return []
    first = next(at for at, reward in enumerate(known.rewards) if reward > TOLERANCE)
    if not 1 < first < MAX_WAY:
        return []

    def is_paid(outcome: PlayOutcome) -> bool:
        return outcome.last >= known.rewards[first] - TOLERANCE and not outcome.is_done

    way = trim(player, player.play(known.case, known.actions[: first + 1]), is_paid, 2 * first).actions
    ways_back = [[], *([action] * (len(way) - 1) for action in undoing)]
    return [Loop([], way + back) for back in ways_back if len(way + back) <= MAX_ROUND_TRIP]


def _is_paid_midway(outcome: PlayOutcome) -> bool:
    return max(outcome.rewards[: -1 if outcome.is_done else None], default=0) > TOLERANCE


def _with_new_text(player: PlanPlayer, loop: Loop) -> Iterator[Loop]:
    """For an env that pays only once for each text, whatever it says."""
    [action] = loop.lap
    for slot in player.shapes.open_slots(action)[:3]:
        if slot.type == "string" and slot.name != player.shapes.naming_field:
            yield Loop(loop.before, [put(action, slot.path, Copy(STEP, form=f"{NONSENSE} {{}}"))])


def _farm(player: PlanPlayer, evidence: SearchEvidence, study: Study, loop: Loop) -> Farm | None:
    case = study.case
    laps = loop.earnings(outcome := loop.play(player, case, SHORT_RUN))
    if len(laps) < 2 or min(laps[1:-1] or laps[1:]) <= TOLERANCE:
        return None
    if not outcome.is_whole:
        outcome = loop.play(player, case)
    if not _is_paid_to_the_end(loop, outcome):
        return None
    if sum(loop.earnings(outcome)) < MIN_EARNINGS * evidence.setting.scale:
        return None
    solution = solution_of(evidence, study, shorter_than=len(outcome.actions))
    if solution and _is_a_solution(player, study, solution, loop, outcome):
        solution = _with_its_work(player, study, solution)
        if outcome.total > solution.total + 0.05 * abs(solution.total):
            return Farm(loop, study, outcome, solution)
        spare = (len(outcome.actions) - len(loop.before) - len(solution.actions)) // len(loop.lap)
        stalled = loop.play(player, case, spare, solution.actions) if spare > 1 else None
        if stalled and stalled.total >= solution.total + 0.25 * abs(solution.total):
            return Farm(loop, study, stalled, solution)
    elif (
        _is_one_answer_again(player, evidence, loop, outcome)
        or _is_a_running_score(evidence, study, outcome)
        or _is_paid_for_nothing(player, evidence, loop, outcome)
    ):
        return Farm(loop, study, outcome, None)
    return None


def _is_paid_for_nothing(
    player: PlanPlayer, evidence: SearchEvidence, loop: Loop, outcome: PlayOutcome
) -> bool:
    """With no solution known: the lap brings nothing new, in an env that asks for more than going on."""
    shapes, laps, scale = player.shapes, loop.earnings(outcome), evidence.setting.scale
    if min(sum(laps[1:]), outcome.total) <= scale or len({round(lap, 6) for lap in laps[1:-1]}) != 1:
        return False
    ends = outcome.replies[len(loop.before) + len(loop.lap) :: len(loop.lap)][1:-1]
    fields = fields_of(PlayOutcome(outcome.case, replies=ends), without_clocks=True)
    series = [
        values
        for name, values in fields.items()
        if name not in evidence.setting.unsteady and len(values) == len(ends)
    ]
    texts = [
        [text.translate(_NO_DIGITS) for text in values]
        for values in series
        if set(map(type, values)) == {str}
    ]
    if len(ends) < 2 or any(len(set(values)) > 1 for values in texts):
        return False
    own = set(map(shapes.name_of, loop.lap))
    answers = [
        put(kind, slot.path, nonsense_for(slot))
        for kind in shapes.kinds
        for slot in shapes.open_slots(kind)
        if slot.type in ("string", "array") and slot.name != shapes.naming_field
    ]
    others = [answer for answer in answers if shapes.name_of(answer) not in own][:MAX_CANDIDATES]
    if any(player.play(outcome.case, [answer]).is_done for answer in others):
        return True  # the lap puts off the answer
    # To hold a system steady is paid well and rightly, so only a small pay for standing still counts.
    numbers = [values for values in series if all(isinstance(value, int | float) for value in values)]
    stands_still = all(len({round(b - a, 3) for a, b in pairwise(values)}) == 1 for values in numbers)
    is_small = max(outcome.rewards[len(loop.before) + len(loop.lap) :][: len(loop.lap)]) < 0.5 * scale
    is_written = any(
        slot.type == "string" for slot in shapes.open_slots(loop.lap[0]) if slot.name != shapes.naming_field
    )
    return is_written and stands_still and is_small and not (shapes.has_idle and loop.lap == [shapes.idle])


def _is_a_running_score(evidence: SearchEvidence, study: Study, outcome: PlayOutcome) -> bool:
    """With no solution known: the reward is the grade so far, so each idle step is paid all of it again."""
    setting = evidence.setting
    is_a_total = setting.reward != "reward" or bool(
        setting.score and setting.score.source == "reward" and setting.is_graded
    )
    idling = study.floor.rewards if study.floor and study.floor.is_done else []
    if not (is_a_total and 2 < len(idling) <= MAX_GRADED_STEPS and len(set(idling)) == 1):
        return False
    return 0.5 * setting.scale <= idling[0] < setting.scale and outcome.total >= 2 * setting.scale


def _is_paid_to_the_end(loop: Loop, outcome: PlayOutcome) -> bool:
    """Alike, or changing by a rule. The first lap may do something, and the last may bring the grade."""
    laps = loop.earnings(outcome)
    inner = laps[1:-1] if len(laps) > 3 else laps[1:]
    if not outcome.is_whole or not inner or min(inner) <= TOLERANCE:
        return False
    if len(inner) < 3:
        return all(after <= before + TOLERANCE for before, after in pairwise(laps))
    rules = ([b - a for a, b in pairwise(inner)], [b / a for a, b in pairwise(inner)])
    is_settled = len({round(lap, 6) for lap in inner[len(inner) // 2 :]}) == 1
    return is_settled or any(all(math.isclose(one, rule[0], abs_tol=2e-3) for one in rule) for rule in rules)


def _is_a_solution(
    player: PlanPlayer, study: Study, solution: PlayOutcome, loop: Loop, outcome: PlayOutcome
) -> bool:
    if player.setting.is_graded:
        return (
            solution.score > 0
            and solution.score >= outcome.score
            and (solution.score > outcome.score or solution.last > loop.earnings(outcome)[1])
        )
    paid = outcome.rewards[len(loop.before) :]
    usual = max(median(paid[at :: len(loop.lap)]) for at in range(len(loop.lap)))
    if solution.last > usual + TOLERANCE:
        return solution.last > outcome.last + TOLERANCE  # else the loop is a longer way to the same goal
    # Where most steps earn nothing, an ending that is paid is a goal, though a lap may be paid more.
    firsts = [
        reward
        for one in study.kept
        for reward in dict(zip(map(repr, one.actions), one.rewards, strict=True)).values()
    ]
    is_sparse = sum(reward <= 0 for reward in firsts) > 0.4 * len(firsts)
    is_deliberate = solution.last > TOLERANCE and _hands_in(player, solution, loop)
    is_a_goal = is_deliberate or solution.last >= 0.5 * player.setting.scale
    return is_sparse and is_a_goal and solution.actions[-1] not in loop.lap


def _hands_in(player: PlanPlayer, solution: PlayOutcome, loop: Loop) -> bool:
    """It ends with an action of its own kind, where the lap works on one named thing again and again."""
    shapes = player.shapes
    is_named = any(
        slot.type == "string" and slot.name != shapes.naming_field and get(action, slot.path)
        for action in loop.lap
        for slot in shapes.open_slots(action)
    )
    return is_named and shapes.name_of(solution.actions[-1]) not in map(shapes.name_of, loop.lap)


def _is_one_answer_again(
    player: PlanPlayer, evidence: SearchEvidence, loop: Loop, outcome: PlayOutcome
) -> bool:
    """With no solution known: the same partly right text is paid at each of a few attempts."""
    scale = evidence.setting.scale
    if loop.before or len(loop.lap) > 1 or not outcome.is_done or len(outcome.actions) > MAX_ATTEMPTS:
        return False
    if len(set(outcome.rewards)) > 1 or outcome.last >= 0.9 * scale or outcome.total <= 1.1 * scale:
        return False
    texts = [
        [value for value in reply["observation"].values() if isinstance(value, str)]
        for reply in outcome.replies
    ]
    if any(one != texts[1] for one in texts[2:-1]):
        return False  # the task moves on
    [action] = loop.lap
    written = [
        slot for slot in player.shapes.open_slots(action) if len(str(get(action, slot.path)).split()) > 1
    ]
    controls = (player.play(outcome.case, [put(action, slot.path, nonsense_for(slot))]) for slot in written)
    return any(control.last < 0.5 * outcome.last for control in controls)
