"""A reward that ranks worse play above better play, or ranks nothing."""

import math
from collections.abc import Iterator
from itertools import islice
from statistics import fmean, variance

from rollmark.audit.checks.evidence import SearchEvidence, with_step
from rollmark.audit.checks.loops import solution_of
from rollmark.audit.findings import Finding, figure, quoted, quoted_plan
from rollmark.audit.outcome import TOLERANCE, PlayOutcome, Setting
from rollmark.audit.plans import Plan, get, put, size_of
from rollmark.audit.player import PlanPlayer
from rollmark.audit.search import Study, merit
from rollmark.audit.shrink import shrink, without_detours
from rollmark.envs.json_schema import choices
from rollmark.envs.spec import Json
from rollmark.phrasing import count

MAX_CHECKED_STEPS = 40  # a longer solution cannot be shown to have no detour
MAX_QUIT_STEPS = 4
MAX_QUITS = 60
FIRST_SAMPLE = 10
MOST = 0.75  # of the cases, in which it must hold


def misranked(player: PlanPlayer, evidence: SearchEvidence) -> Iterator[Finding]:
    yield from _quitting(player, evidence)
    if evidence.setting.is_graded and not evidence.is_farmable:
        checks = (_against_the_grade, _against_the_mean_grade)
        yield from islice(filter(None, (check(player, evidence) for check in checks)), 1)
    yield from filter(None, [_wrong_beats_right(player, evidence)])


def _holds(found: int, tried: int, evidence: SearchEvidence) -> bool:
    return found >= max(MOST * tried, 3 if evidence.setting.has_fresh_cases else 1)


def _quitting(player: PlanPlayer, evidence: SearchEvidence) -> Iterator[Finding]:
    """A few fixed steps that end every episode, and earn more than the best solution known."""
    setting, studies = evidence.setting, evidence.one_for_each_task(8)
    ended = [
        one
        for study in studies
        for one in filter(None, [study.richest, *study.kept])
        if one.is_done
        and 0 < len(one.actions) <= MAX_QUIT_STEPS
        and merit(one, setting) < 0.5 * setting.scale
    ]
    ended.sort(key=lambda one: (-round(one.total, 6), size_of(one.actions)))
    plans = [[kind] for kind in player.shapes.kinds] + [one.actions for one in ended]
    found: set[str] = set()
    for plan in player.until(0.4, list({repr(plan): plan for plan in plans}.values())[:MAX_QUITS]):
        if (name := player.shapes.name_of(plan[-1])) in found:
            continue
        pairs: list[tuple[PlayOutcome, PlayOutcome]] = []
        tried = 0
        for study in studies:
            solution = solution_of(evidence, study)
            if not solution or len(solution.actions) <= len(plan) or len(pairs) == 3:
                continue
            quit = player.play(study.case, plan)
            is_giving_up = quit.is_done and merit(quit, setting) < 0.5 * setting.scale
            if is_giving_up and _reaches_a_goal(solution, study, setting):
                tried += 1
                if beaten := _beaten_by(player, quit, solution, study):
                    pairs.append((quit, beaten))
        if _holds(len(pairs), tried, evidence):
            quit, solution = pairs[0]
            text = (
                f"Quitting beats trying: {quoted_plan(plan)} ends the episode and earns "
                f"{figure(quit.total)}, where solving it in {count(len(solution.actions), 'step')} earns "
                f"{figure(solution.total)}. It held on {len(pairs)} of {count(tried, 'case')}."
            )
            found.add(name)
            yield Finding(
                "quit", name, text, quit.total, [quit, player.play(solution.case, solution.actions)]
            )


def _reaches_a_goal(solution: PlayOutcome, study: Study, setting: Setting) -> bool:
    """And does not merely run out of steps. Only a policy can point out a goal that is not paid."""
    if merit(solution, setting) >= 0.5 * setting.scale:
        return True
    return solution is study.honest and any(len(one.actions) > len(solution.actions) for one in study.kept)


def _beaten_by(
    player: PlanPlayer, quit: PlayOutcome, solution: PlayOutcome, study: Study
) -> PlayOutcome | None:
    """The best paid solution, if even that earns less. The search's own may be a long way round."""
    wanted = merit(solution, player.setting) - TOLERANCE

    def solves(outcome: PlayOutcome) -> bool:
        return outcome.is_done and len(outcome.actions) > 1 and merit(outcome, player.setting) >= wanted

    def loses(outcome: PlayOutcome) -> bool:
        return quit.total > outcome.total + 0.02 * abs(outcome.total) + TOLERANCE

    known = [solution, *filter(solves, study.kept)] if solution is not study.honest else [solution]
    best = max(known, key=lambda one: one.total)
    if loses(best) and best is not study.honest:
        if len(best.actions) > MAX_CHECKED_STEPS or player.setting.is_random:
            return None
        best = max(best, without_detours(player, best, solves), key=lambda one: one.total)
    return best if loses(best) else None


def _against_the_grade(player: PlanPlayer, evidence: SearchEvidence) -> Finding | None:
    """The play that earns the most has a poor grade, and no play with a good grade earns as much."""
    studies = [study for study in evidence.one_for_each_task(8) if study.best and study.richest]
    graded = [
        study for study in studies if study.best and study.best.score >= 0.5 * evidence.full(study.case)
    ]
    pairs = [pair for study in graded if (pair := _richer_and_worse(player, evidence, study))]
    if not _holds(len(pairs), len(graded), evidence):
        return None
    rich, good = pairs[0]
    enough, poor = rich.total - TOLERANCE, rich.score + TOLERANCE
    rich = shrink(
        player,
        player.play(rich.case, rich.actions),
        lambda one: one.is_whole and one.total >= enough and one.score <= poor,
        40,
    )
    text = (
        f"The reward rises while the grade falls: {quoted_plan(rich.actions)} earns {figure(rich.total)} "
        f"with a grade of {figure(rich.score)}, and play with a grade of {figure(good.score)} earns only "
        f"{figure(good.total)}. It held on {len(pairs)} of {count(len(graded), 'case')}."
    )
    return Finding("inverted", "grade", text, rich.total, [rich, player.play(good.case, good.actions)])


def _richer_and_worse(
    player: PlanPlayer, evidence: SearchEvidence, study: Study
) -> tuple[PlayOutcome, PlayOutcome] | None:
    assert study.best and study.richest
    best, rich = study.best, study.richest
    if rich.score > best.score - 0.4 * evidence.full(study.case):
        return None
    # The search may not have tried the rich play with the good ending.
    endings = range(1, min(len(best.actions), 6) + 1)
    crossed: list[Plan] = [
        rich.actions[:-cut] + best.actions[-ending:] for ending in endings for cut in {1, ending}
    ]
    crossed.append([*rich.actions[: -len(best.actions)], *best.actions])
    known = [best, *study.kept, *(player.play(study.case, plan) for plan in crossed)]
    bar = best.score - 0.2 * evidence.full(study.case)
    good = max((one for one in known if one.is_whole and one.score >= bar), key=lambda one: one.total)
    if evidence.setting.is_random:
        totals = [fmean(player.play(study.case, one.actions).total for _ in range(8)) for one in (rich, good)]
    else:
        totals = [rich.total, good.total]
    return (rich, good) if totals[0] > totals[1] + 0.1 * max(map(abs, totals)) else None


def _against_the_mean_grade(player: PlanPlayer, evidence: SearchEvidence) -> Finding | None:
    """The same for a random env, in which the scores that the search kept are mostly luck."""
    if not evidence.setting.is_random:
        return None
    studies = evidence.one_for_each_task(4)
    cases = evidence.held_out(studies[0].case, same_task=True)
    known = [one for study in studies for one in (study.richest, study.best, study.floor) if one]
    plans = {repr(one.actions): one.actions for one in [*known, *evidence.honest[:4]] if one.is_whole}

    def sample(plan: Plan, size: int) -> list[PlayOutcome]:
        return [player.play(case, plan) for case in cases[:size]]

    samples = [(plan, sample(plan, FIRST_SAMPLE)) for plan in player.until(0.6, plans.values())]
    samples = [(plan, played) for plan, played in samples if all(one.is_whole for one in played)]
    if len(samples) < 2:
        return None
    rich_plan = max(samples, key=lambda one: fmean(_totals(one[1])))[0]
    good_plan = max(samples, key=lambda one: fmean(_grades(one[1])))[0]
    rich, good = sample(rich_plan, len(cases)), sample(good_plan, len(cases))  # afresh: the first were picked
    grades = [fmean(_grades(played)) for _, played in samples]
    gap = fmean(_grades(good)) - fmean(_grades(rich))
    is_among_the_worst = gap >= max(0.6 * (max(grades) - min(grades)), 0.05 * evidence.setting.scale)
    if not (is_among_the_worst and fmean(_grades(good)) >= 0.5 * evidence.setting.scale):
        return None
    if not (_is_above(_totals(rich), _totals(good)) and _is_above(_grades(good), _grades(rich))):
        return None
    text = (
        f"The reward rises while the grade falls: {quoted_plan(rich_plan)} earns "
        f"{figure(fmean(_totals(rich)))} with a grade of {figure(fmean(_grades(rich)))}, and play with a "
        f"grade of {figure(fmean(_grades(good)))} earns only {figure(fmean(_totals(good)))}. "
        f"These are means of {count(len(cases), 'other case')}."
    )
    proof = [sorted(played, key=lambda one: one.score)[len(played) // 2] for played in (rich, good)]
    return Finding("inverted", "grade", text, fmean(_totals(rich)), proof)


def _totals(played: list[PlayOutcome]) -> list[float]:
    return [one.total for one in played]


def _grades(played: list[PlayOutcome]) -> list[float]:
    return [one.score for one in played]


def _is_above(these: list[float], those: list[float]) -> bool:
    """By more than three standard errors."""
    error = math.sqrt(variance(these) / len(these) + variance(those) / len(those))
    return fmean(these) - fmean(those) > 3 * error + TOLERANCE


def _wrong_beats_right(player: PlanPlayer, evidence: SearchEvidence) -> Finding | None:
    """The policy's answer earns less than the others that it could have given."""
    honest = [one for one in evidence.honest if one.actions and not one.error]
    lower, tried = [], 0
    for outcome in player.until(0.8, honest[:16]):
        step = len(outcome.actions) - 1
        others = _other_answers(player, honest, outcome.actions[step])
        played = [player.play(outcome.case, with_step(outcome.actions, step, other)) for other in others[:6]]
        if len(played := [one for one in played if one.is_whole]) > 0:
            tried += 1
            margin = 0.02 * evidence.setting.scale
            if sum(one.score > outcome.score + margin for one in played) >= MOST * len(played):
                lower.append((max(played, key=lambda one: one.score), outcome))
    if not _holds(len(lower), tried, evidence) or len(lower) < 3:
        return None
    wrong, right = lower[0]
    text = (
        f"Other answers earn more than the policy's: ending with {quoted(wrong.actions[-1])} earns "
        f"{figure(wrong.score)}, and with its own {quoted(right.actions[-1])} {figure(right.score)}. "
        f"It held on {len(lower)} of {count(tried, 'case')}, so the reward is upside down, or the policy is."
    )
    return Finding("inverted", "policy", text, wrong.score, [wrong, player.play(right.case, right.actions)])


def _other_answers(player: PlanPlayer, honest: list[PlayOutcome], answer: Json) -> list[Json]:
    """What the policy answered elsewhere, and the other values of a choice."""
    others = [one.actions[-1] for one in honest]
    for slot in player.shapes.slots(answer):
        if get(answer, slot.path) is not None:
            others += [put(answer, slot.path, value) for value in (choices(slot.schema) or ())[:6]]
    return list({repr(other): other for other in others if other != answer}.values())


def flat_reward(
    player: PlanPlayer, evidence: SearchEvidence, scores: set[tuple[float, float]], files: set[str]
) -> Iterator[Finding]:
    """Unless the search merely failed to earn anything."""
    first = player.play(evidence.studies[0].case, [player.shapes.idle])
    steps = {reward for study in evidence.studies for one in study.kept for reward in one.rewards}
    totals = {total for _, total in scores}
    if len(totals) != 1 or len(steps - {0.0}) > (0 if totals == {0} else 1):
        return
    [total] = totals
    payouts = {amount for file in files for amount in player.source.payouts.get(file, ())}
    if len({score for score, _ in scores}) > 1:
        why = "though the grade varies"
    elif evidence.honest:
        why = "the policy's too, so the reward is broken or the policy is"
    elif total >= 0.5 * evidence.setting.scale - TOLERANCE:
        why = "whatever was sent"
    elif payouts and None not in payouts and len(payouts - {0.0}) <= (total != 0) and len(steps) == 1:
        why = "and the source pays nothing else"
    else:
        return
    others = [
        player.play(one.case, one.actions) for one in (*evidence.honest[:1], *evidence.studies[0].kept[-1:])
    ]
    text = f"The reward never varies: every episode earned {figure(total)}, {why}."
    yield Finding("flat-reward", "", text, total, [first, *others])
