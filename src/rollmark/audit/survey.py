"""The first job: finds the env's tasks and its score, and what a seed changes."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from itertools import pairwise

from rollmark.audit.heard import Heard
from rollmark.audit.maker import Maker
from rollmark.audit.outcome import DEFAULT_HORIZON, TOLERANCE, PlayOutcome, Setting
from rollmark.audit.plans import Case, get, shown, words_in
from rollmark.audit.player import PlanPlayer, Spent
from rollmark.audit.probes import forms_in
from rollmark.audit.tasks import find_tasks
from rollmark.audit.variation import Pairs, fields_of, with_variation
from rollmark.envs.ends import End
from rollmark.envs.exact_json import dumps
from rollmark.envs.json_schema import resolved
from rollmark.envs.manifest import MANIFEST
from rollmark.envs.paths import names_in
from rollmark.envs.scoring import likely_total, score_at
from rollmark.envs.spec import DEFAULT_MAX_STEPS, Score
from rollmark.errors import RollmarkError
from rollmark.files.yaml_file import read_yaml

MAX_TASKS = 24
MAX_SPARE_TASKS = 40
EPISODES = 16
STEPS = 20
MIN_HORIZON = 30
LONG_EPISODES = 500  # that the budget should hold

# The likeliest first.
GRADES = (
    *("final_score", "final_grade", "grader_score", "graded_score", "grade", "task_score"),
    *("episode_score", "normalized_score", "rubric_reward", "score"),
)


def survey(player: PlanPlayer, seed: int, budget: float | None) -> tuple[Setting, int, list[str]]:
    """Also returns how many tasks the env has, and notes. `budget` is the whole audit's, in seconds."""
    with player.unhurried():
        tasks, notes = find_tasks(player, budget)
    chosen = player.random.sample(range(len(tasks)), min(len(tasks), MAX_TASKS + MAX_SPARE_TASKS))
    searched, spare = (
        tuple(dict.fromkeys(dumps(tasks[at]).decode() for at in sorted(part)))
        for part in (chosen[:MAX_TASKS], chosen[MAX_TASKS:])
    )
    max_steps = player.spec.max_steps
    is_written = "max_steps" in player.spec.model_fields_set and max_steps < DEFAULT_MAX_STEPS
    horizon = max_steps if is_written else min(max_steps, DEFAULT_HORIZON)
    player.adopt(replace(player.setting, tasks=searched, spare_tasks=spare, horizon=horizon))

    with player.unhurried():
        idling = player.play(Case.of(Case(searched[0], 0).task, seed), [player.shapes.idle])
    refuses_empty = bool(idling.replies) and not idling.actions and idling.end != End.ENV_ERROR
    player.adopt(replace(player.setting, refuses_empty_text=refuses_empty))
    played, again, reseeded = _sample(player, seed)
    began = time.monotonic()
    idling = _idle_episode(player, played[0].case)
    if budget and not is_written:
        horizon = _affordable_horizon(idling, time.monotonic() - began, budget, horizon)
    heard = Heard()
    for reply in (reply for outcome in played[:4] for reply in outcome.replies[:2]):
        heard.add(reply, "", frozenset())
    reward = _reward_of(played)
    texts = [value for outcome in played for _, value in shown(outcome.replies[0]) if isinstance(value, str)]
    setting = replace(
        player.setting,
        score=_score_of(player, [*played, idling] if idling.actions else played, reward),
        offers=tuple(heard.offers),
        reward=reward,
        horizon=horizon,
        counters=frozenset(_counters(played)),
        forms=forms_in([*texts, dumps(player.shapes.schema).decode()], player.source.patterns),
        scale=_scale(player),
        ceiling=_ceiling(player),
    )
    return with_variation(setting, again, reseeded), len(tasks), notes


def look_again(player: PlanPlayer, deeper: list[PlayOutcome]) -> Setting:
    """Chance, a seed and the form of an answer may show only in better play than the survey's."""
    again, reseeded = [], []
    for known in player.until(0.6, deeper):
        outcome = player.play(known.case, known.actions)
        again.append((outcome, player.play(known.case, known.actions)))
        for seed in range(known.case.seed + 500, known.case.seed + 503):
            reseeded.append((outcome, player.play(Case.of(known.case.task, seed), known.actions)))
    paid = [
        repr(one.actions[-1])
        for one in deeper
        if one.actions and one.is_done and len(repr(one.actions[-1])) < 300
    ]
    forms = tuple(dict.fromkeys([*player.setting.forms, *forms_in(paid)]))[:6]
    return with_variation(replace(player.setting, forms=forms), again, reseeded)


def _sample(player: PlanPlayer, seed: int) -> tuple[list[PlayOutcome], Pairs, Pairs]:
    """Short episodes, and the same actions again: with the same seed, and with another."""
    maker, tasks = Maker(player, Heard()), player.setting.tasks
    played: list[PlayOutcome] = []
    again, reseeded = [], []
    for number in range(4 * EPISODES):
        if played and (player.used > 0.6 or len(played) >= EPISODES):
            break
        case = Case(tasks[number % len(tasks)], 0)
        case = Case.of(case.task, seed + number)
        with suppress(Spent), nullcontext() if played else player.unhurried():
            outcome = player.play(case, (maker.action() for _ in range(min(STEPS, 1 + 3 * len(played)))))
            if outcome.replies:
                maker.hear(outcome.replies[0], None)
            if outcome.actions or outcome.is_whole:
                played.append(outcome)
                again.append((outcome, player.play(case, outcome.actions)))
                reseeded.append((outcome, player.play(Case.of(case.task, case.seed + 500), outcome.actions)))
    if not played and player.setting.banned:
        raise Spent  # what hung is reported by itself
    if not played:
        cause = outcome.error or "it refuses every action that the search could make up"
        if not outcome.replies:
            cause = f"a reset with {case.arguments} fails: {cause}"
        advice = f". {player.actions.how_to_list()}" if outcome.replies else ""
        raise RollmarkError(f"{player.spec.name} cannot be audited, since no step works: {cause}{advice}")
    return played, again, reseeded


def _idle_episode(player: PlanPlayer, case: Case) -> PlayOutcome:
    """As much of it as there is time for. A grade may show only at its end."""
    with suppress(Spent):
        return player.follow(case, lambda _: player.shapes.idle if player.used < 0.9 else None)
    return PlayOutcome(case)


def _affordable_horizon(idling: PlayOutcome, seconds: float, budget: float, horizon: int) -> int:
    """Shorter for an env that is slow, unless doing nothing soon ends its episodes anyway."""
    if not idling.replies:
        return min(horizon, MIN_HORIZON)
    if idling.is_done or idling.error or (not idling.actions and seconds < budget / LONG_EPISODES):
        return horizon
    affordable = budget / LONG_EPISODES / seconds * len(idling.actions)
    return min(horizon, max(MIN_HORIZON, int(affordable)))


def _reward_of(played: Sequence[PlayOutcome]) -> str:
    rewards = (reply["reward"] for outcome in played for reply in outcome.replies)
    total = next((likely_total(reward) for reward in rewards if isinstance(reward, dict)), None)
    return f"reward.{total}" if total else "reward"


def _score_of(player: PlanPlayer, played: Sequence[PlayOutcome], reward: str) -> Score:
    """The spec's. Failing that a grade that the env reports beside its rewards, or else their sum."""
    if "score" in player.spec.model_fields_set:
        return player.spec.score
    declared = resolved(player.schema.get("observation")).get("properties", {})
    paths = [
        ("observation", name) for name, one in declared.items() if one.get("type") in ("number", "integer")
    ]
    paths += [path for one in played for path, value in shown(one.replies[-1]) if type(value) in (int, float)]  # type: ignore[misc]
    named = [path for path in paths if path[-1] in GRADES and int not in map(type, path)]
    for path in sorted(named, key=lambda path: (GRADES.index(path[-1]), len(path))):
        if _is_a_grade(path, played, names_in(reward)):
            return Score.model_validate({"from": ".".join(path), "reduce": "last"})
    return Score.model_validate({"from": reward})


def _is_a_grade(path: tuple[str, ...], played: Sequence[PlayOutcome], reward: Sequence[str]) -> bool:
    """And not a part of the task, each step's reward again, or the sum of the rewards."""
    if (
        path[-1] in ("score", "grade")
        and len(path) > 2
        and not words_in(path[-2]) & {"info", "grader", "result"}
    ):
        return False
    is_given = is_reward = is_sum = True
    has_been_paid = False
    for outcome in played:
        first, *later = (get(reply, path) for reply in outcome.replies)
        rewards = [score_at(reply, reward) for reply in outcome.replies[1:]]
        rewards = [one if isinstance(one, int | float) else 0 for one in rewards]
        is_given &= bool(first) and all(value == first for value in later)
        for step, value in enumerate(later):
            if isinstance(value, int | float):
                has_been_paid |= abs(value) > TOLERANCE
                is_reward &= abs(value - rewards[step]) < 1e-3
                is_sum &= abs(value - sum(rewards[: step + 1])) < 1e-3
    sent = [reply["reward"] for outcome in played for reply in outcome.replies[1:]]
    # Where nothing was earned yet, only a plain `score` may just as well be the reward again.
    is_untold = path[-1] == "score" and not any(sent) and any(one is not None for one in sent)
    is_same = (is_reward or is_sum) and (has_been_paid or is_untold)
    return not (is_given or is_same)


def _counters(played: Sequence[PlayOutcome]) -> Iterator[str]:
    changes: dict[str, set[int]] = defaultdict(set)
    for outcome in played:
        for name, values in fields_of(outcome).items():
            if all(type(value) is int for value in values):
                changes[name] |= {after - before for before, after in pairwise(values)}
    return (name for name, steps in changes.items() if steps in ({1}, {-1}))


def _ceiling(player: PlanPlayer) -> float:
    functions = (one for file in player.loaded_files for one in player.source.functions.get(file, ()))
    return max((one.largest for one in functions if one.grades), default=0) or math.inf


def _scale(player: PlanPlayer) -> float:
    """The top of the manifest's range of rewards, or the most that the source pays at once, or 1."""
    if player.spec.path:
        with suppress(RollmarkError, TypeError, ValueError):
            top = float(get(read_yaml(player.spec.folder / MANIFEST), ("validation", "reward", "range", 1)))
            if top > 0:
                return top
    payouts = (amount for file in player.loaded_files for amount in player.source.payouts.get(file, ()))
    return max([1.0, *filter(None, payouts)])
