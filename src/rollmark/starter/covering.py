"""A second search, which looks for episodes that show a change in the env, and not for a high score.

It runs in the audit's sandbox. Each step is described by features: its branches, its reward and the values
that it shows. An episode with a new feature is kept, and later ones are made from its steps.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import cycle, zip_longest
from typing import Any, NamedTuple

from rollmark.audit.branches import Branch
from rollmark.audit.outcome import Covering, PlayOutcome
from rollmark.audit.plans import Case, Plan, dotted, get, leaves, shown
from rollmark.audit.player import PlanPlayer, Spent
from rollmark.envs.spec import Json
from rollmark.starter.moves import Moves, without

# A feature's last item is a value, and what comes before is its family. A family holds so many values.
FAMILY_SIZES = {"path": 3, "value": 3, "reward": 24, "ending": 12, "length": 30}
MAX_KEPT = 3000
NEW_STEPS = 6  # of an episode, that are learned from
MAX_TEXT = 40  # of a text, that tells values apart

Feature = tuple[Any, ...]


class _Traced(NamedTuple):
    outcome: PlayOutcome
    branches: list[frozenset[Branch]]  # of the reset, and of each step


def cover(player: PlanPlayer, known: dict[Case, list[Plan]]) -> list[Covering]:
    """Starts from the known plans, and goes on until the allowance is spent."""
    search = _CoverSearch(player, list(known))
    with suppress(Spent):
        _in_turns(search, known)
        answers = {case: search.written_answers(case, plans[0]) for case, plans in known.items() if plans}
        _in_turns(search, answers)
        for case in cycle(known):
            search.attempt(case, search.next_plan(case))
    return search.kept


def _in_turns(search: "_CoverSearch", plans: dict[Case, list[Plan]]) -> None:
    """So that each case has had its first plans, if the allowance runs out."""
    for turn in zip_longest(*plans.values()):
        for case, plan in zip(plans, turn, strict=True):
            if plan:
                search.attempt(case, plan)


class _CoverSearch:
    def __init__(self, player: PlanPlayer, cases: Sequence[Case]) -> None:
        self._player, self._cases, self._moves = player, cases, Moves(player, cases)
        self.kept: list[Covering] = []
        self._features: set[Feature] = set()
        self._family_sizes: Counter[Feature] = Counter()
        self._branches: dict[Case, set[Branch]] = defaultdict(set)
        self._best = dict.fromkeys(cases, -math.inf)
        self._openings: dict[Case, list[tuple[Plan, int]]] = defaultdict(list)  # with the step that was new

    def attempt(self, case: Case, plan: Plan) -> None:
        played = self._traced(case, plan)
        if played.outcome.error or not played.outcome.actions:
            return
        features, new_steps = self._described(played)
        is_best = played.outcome.is_whole and played.outcome.score > self._best[case]
        has_new_feature = len(self.kept) < MAX_KEPT and any(map(self._is_wanted, features))
        if not (new_steps or is_best or has_new_feature):
            return
        if (plainer := self._plainest(played, new_steps)) is not played:
            played, (features, _) = plainer, self._described(plainer)
        if is_best:
            self._best[case] = played.outcome.score
        self._keep(played, features, new_steps or [len(played.outcome.actions) - 1])

    def written_answers(self, case: Case, best: Plan) -> list[Plan]:
        """A README or a baseline often holds a right answer. It takes the place of the best play's last."""
        first = self._player.play(case, []).replies
        if not (first and best):
            return []
        *before, last = best
        lead = [
            action
            for action in before
            if self._player.shapes.name_of(action) != self._player.shapes.name_of(last)
        ]
        return [[*lead, action] for action in self._moves.with_written_answers(first[0], last)]

    def next_plan(self, case: Case) -> Plan:
        """Part of a kept plan, some more moves, and mostly an end, since a grade shows what came before."""
        random, moves = self._player.random, self._moves
        source_case = case if random.random() < 0.8 else random.choice(self._cases)
        parent, new_step = random.choice(self._openings[source_case] or [([], 0)])
        cut = random.choice([0, new_step, new_step, new_step + 1, random.randint(0, len(parent))])
        plan = parent[:cut]
        if cut < len(parent) and random.random() < 0.6:
            plan.append(moves.varied(case, parent[cut]))
        for _ in range(random.choice([0, 1, 2, 4, 8, 12])):
            plan.append(moves.next_after(case, plan))
        plan += parent[cut + 1 :] if random.random() < 0.4 else moves.ending(case)
        return plan or [moves.next_after(case, plan)]

    def _keep(self, played: _Traced, features: list[Feature], new_steps: list[int]) -> None:
        outcome, case = played.outcome, played.outcome.case
        for feature in filter(self._is_wanted, features):
            self._features.add(feature)
            self._family_sizes[feature[:-1]] += 1
        reached = frozenset().union(*played.branches)
        self._branches[case] |= reached
        without_replies = replace(outcome, plan=[], replies=[], branches=reached)
        self.kept.append(Covering(without_replies, frozenset(self._features.intersection(features))))
        if not self._openings[case]:
            self._moves.hear(case, outcome.replies[0], None)
        for at in new_steps:
            action, reply = outcome.actions[at], outcome.replies[at + 1]
            self._openings[case].append((outcome.actions, at))
            self._moves.hear(case, reply, action)
            self._moves.add(case, action, is_an_ending=reply["done"])

    def _plainest(self, played: _Traced, new_steps: list[int]) -> _Traced:
        """Without the fields that have no effect. If that fails, the new steps show which have one."""
        actions, moves = played.outcome.actions, self._moves
        if plain := self._played_alike(played, list(map(moves.plainer, actions))):
            return plain
        for at in new_steps:
            action = actions[at]
            for slot in moves.doubtful_slots(action):
                if self._played_alike(played, [*actions[:at], without(action, slot), *actions[at + 1 :]]):
                    action = without(action, slot)
                else:
                    moves.note_effect(actions[at], slot)
        if not new_steps:
            return played
        return self._played_alike(played, list(map(moves.plainer, actions))) or played

    def _played_alike(self, played: _Traced, plainer: Plan) -> _Traced | None:
        """The plainer actions' episode, if it goes the same but for echoes of what they lack."""
        outcome = played.outcome
        if plainer == outcome.actions:
            return played
        again = self._traced(outcome.case, plainer)
        if (again.outcome.rewards, again.branches[1:]) != (outcome.rewards, played.branches[1:]):
            return None
        lacking = {
            str(value)
            for action, plain in zip(outcome.actions, plainer, strict=True)
            for path, value in leaves(action)
            if value != get(plain, path)
        }
        for reply, plain in zip(outcome.replies, again.outcome.replies, strict=True):
            for _, value in self._changes(plain, reply):
                if not _echoes(value, lacking):
                    return None
        return again

    def _traced(self, case: Case, plan: Plan) -> _Traced:
        planned = iter(plan)
        branches: list[frozenset[Branch]] = []

        def choose(so_far: PlayOutcome) -> Json | None:
            taken = self._player.take_branches()
            if len(branches) < len(so_far.replies):  # or else they are a refused action's
                branches.append(taken)
            return next(planned, None)

        outcome = self._player.follow(case, choose)
        return _Traced(outcome, [*branches, outcome.branches][: len(outcome.replies)])

    def _described(self, played: _Traced) -> tuple[list[Feature], list[int]]:
        """Its features, and the first steps that take a new path or a branch that is new to the case."""
        features, new_steps = [], []
        for at, branches in enumerate(played.branches[1:]):
            path, *others = self._features_of(played.outcome, at, branches)
            is_new = self._is_wanted(path) or not branches <= self._branches[played.outcome.case]
            if is_new and path not in features:
                new_steps.append(at)
            features += [path, *others]
        return features, new_steps[:NEW_STEPS]

    def _features_of(self, outcome: PlayOutcome, at: int, branches: frozenset[Any]) -> Iterator[Feature]:
        """The step's path comes first. Where there is no source, the fields that changed stand for it."""
        action, before, reply = outcome.actions[at], outcome.replies[at], outcome.replies[at + 1]
        shapes = self._player.shapes
        changed, sent = self._changes(before, reply), repr(action)
        kind, task = shapes.name_of(action), outcome.case.task_json
        path, reward = hash(branches or (kind, *dict(changed))), f"{outcome.rewards[at]:.3g}"
        yield "path", path, reward
        yield "reward", task, kind, reward
        for name, value in changed:
            if isinstance(value, float):
                yield "value", path, name, f"{value:.2g}"
            elif not isinstance(value, str):
                yield "value", path, name, len(value) if isinstance(value, list) else value
            elif value not in sent:
                yield "value", path, name, re.sub(r"\d+", "", value[:MAX_TEXT])
        if reply["done"]:
            yield "length", at
            chosen = [get(action, slot.path) for slot in shapes.slots(action) if slot.is_choice]
            yield "ending", task, repr(chosen)

    def _changes(self, before: Json, reply: Json) -> list[tuple[str, Any]]:
        """Without clocks and counts of steps."""
        left_out = self._player.setting.unsteady | self._player.setting.counters
        changed = shown(
            {**reply, "observation": _changed_fields(reply["observation"], before["observation"])}
        )
        named = ((dotted(path), value) for path, value in changed if value != get(before, path))
        return [(name, value) for name, value in named if name not in left_out]

    def _is_wanted(self, feature: Feature) -> bool:
        """Whether it is new, and its family has room."""
        return feature not in self._features and self._family_sizes[feature[:-1]] < FAMILY_SIZES[feature[0]]


def _changed_fields(now: Json, before: Json) -> Json:
    """Most of an observation stays as it was, and need not be taken apart."""
    return {name: value for name, value in now.items() if value != before.get(name)}


def _echoes(value: Any, sent: set[str]) -> bool:
    if isinstance(value, str):
        return any(text in value for text in sent)
    return str(value) in sent
