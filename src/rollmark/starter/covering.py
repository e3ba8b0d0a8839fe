"""A second search, which looks for episodes that show a change in the env, and not for a high score.

It runs in the audit's sandbox. Each step is described by features: its branches, its reward and the values
that it shows. An episode with a new feature is kept, and later ones are made from its steps.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import cycle
from typing import Any

from rollmark.audit.maker import Heard, Maker
from rollmark.audit.outcome import PlayOutcome
from rollmark.audit.plans import Case, Path, Plan, dotted, get, put, shown, words_in
from rollmark.audit.player import PlanPlayer, Spent
from rollmark.audit.shapes import ActionSlot
from rollmark.envs.json_schema import choices
from rollmark.envs.spec import Json

# A feature's last item is a value, and what comes before is its family. A family holds so many values.
FAMILY_SIZES = {"path": 3, "value": 3, "reward": 24, "ending": 12, "length": 30}
MAX_KEPT = 3000
MAX_TEXT = 40  # of a text, that tells values apart

Feature = tuple[Any, ...]
Covering = tuple[PlayOutcome, frozenset[Feature]]  # the outcome has the episode's branches


def cover(player: PlanPlayer, known: dict[Case, list[Plan]]) -> list[Covering]:
    """Starts from the known plans, and goes on until the allowance is spent."""
    search = _CoverSearch(player, list(known))
    with suppress(Spent):
        for case, plans in known.items():
            for plan in plans:
                search.attempt(case, plan)
        for case in cycle(known):
            search.attempt(case, search.next_plan(case))
    return search.kept


class _CoverSearch:
    def __init__(self, player: PlanPlayer, cases: Sequence[Case]) -> None:
        self._player, self._random, self._shapes = player, player.random, player.shapes
        self.kept: list[Covering] = []
        self._features: set[Feature] = set()
        self._family_sizes: Counter[Feature] = Counter()
        self._branches: dict[Case, set[Any]] = defaultdict(set)
        self._best: dict[Case, float] = {}
        self._heard = {case: Heard() for case in cases}
        self._makers = {case: Maker(player, self._heard[case]) for case in cases}
        self._openings: dict[Case, list[tuple[Plan, int]]] = defaultdict(list)  # with the step that was new
        self._moves: dict[str, list[Json]] = defaultdict(list)  # by kind, without fields that do nothing
        self._fields: dict[str, dict[str, None]] = defaultdict(dict)  # by kind, those that do something
        self._names: dict[tuple[Case, str], list[str]] = defaultdict(list)  # that led somewhere, by field
        self._endings: list[Json] = []

    def attempt(self, case: Case, plan: Plan) -> None:
        outcome, branches = self._traced(case, plan)
        if outcome.error or not outcome.actions:
            return
        features, new_steps = set(), []
        for at, own in enumerate(branches[1:]):
            path, *others = self._features_of(outcome, at, own)
            if path not in self._features or not own <= self._branches[case]:
                new_steps.append(at)
            features.update([path, *others])
        is_best = outcome.is_whole and outcome.score > self._best.get(case, -float("inf"))
        if is_best:
            self._best[case] = outcome.score
        reached = frozenset().union(*branches)
        is_required = is_best or not reached <= self._branches[case]
        admitted = [feature for feature in features if self._admit(feature)]
        if not (is_required or (admitted and len(self.kept) < MAX_KEPT)):
            return
        self._branches[case] |= reached
        if not self._openings[case]:
            self._makers[case].hear(outcome.replies[0], None)
        for at in new_steps[:8]:
            self._learn_from(outcome, at)
        kept = replace(outcome, actions=self._plainest(outcome), plan=[], replies=[], branches=reached)
        self.kept.append((kept, frozenset(features & self._features)))
        if is_best or not new_steps:
            new_steps.append(len(kept.actions) - 1)
        self._openings[case] += [(kept.actions, at) for at in new_steps[:8]]

    def next_plan(self, case: Case) -> Plan:
        """Part of a kept plan, some more moves, and mostly an end, since a grade shows what came before."""
        random = self._random
        lender = case if random.random() < 0.75 else random.choice(list(self._makers))
        parent, new_step = random.choice(self._openings[lender] or [([], 0)])
        cut = random.choice([0, new_step, new_step, new_step + 1, random.randint(0, len(parent))])
        plan = parent[:cut]
        if cut < len(parent) and random.random() < 0.6:
            plan.append(self._varied(case, parent[cut]))
        for _ in range(random.choice([0, 1, 2, 4, 8, 12])):
            plan.append(self._move_after(case, plan))
        if random.random() < 0.4:
            return plan + parent[cut + 1 :]
        return [*plan, self._varied(case, random.choice(self._endings))] if self._endings else plan

    def _traced(self, case: Case, plan: Plan) -> tuple[PlayOutcome, list[frozenset[Any]]]:
        """Also the branches of the reset, and of each step."""
        planned = iter(plan)
        branches: list[frozenset[Any]] = []

        def choose(so_far: PlayOutcome) -> Json | None:
            taken = self._player.take_branches()
            if len(branches) < len(so_far.replies):  # or else they are a refused action's
                branches.append(taken)
            return next(planned, None)

        outcome = self._player.follow(case, choose)
        return outcome, [*branches, outcome.branches][: len(outcome.replies)]

    def _features_of(self, outcome: PlayOutcome, at: int, branches: frozenset[Any]) -> Iterator[Feature]:
        """The step's path comes first. Where there is no source, the fields that changed stand for it."""
        action, before, reply = outcome.actions[at], outcome.replies[at], outcome.replies[at + 1]
        changed, sent = self._changes(before, reply), repr(action)
        kind, task = self._kind_of(action), outcome.case.task_json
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
            chosen = [get(action, slot.path) for slot in self._shapes.slots(action) if slot.is_choice]
            yield "ending", task, repr(chosen)

    def _changes(self, before: Json, reply: Json) -> list[tuple[str, Any]]:
        setting = self._player.setting
        changed = ((dotted(path), value) for path, value in shown(reply) if value != get(before, path))
        return [(name, value) for name, value in changed if name not in setting.unsteady | setting.counters]

    def _admit(self, feature: Feature) -> bool:
        """Whether it is new, and its family has room."""
        family = feature[:-1]
        if feature in self._features or self._family_sizes[family] >= FAMILY_SIZES[feature[0]]:
            return False
        self._features.add(feature)
        self._family_sizes[family] += 1
        return True

    def _learn_from(self, outcome: PlayOutcome, at: int) -> None:
        case, reply = outcome.case, outcome.replies[at + 1]
        self._makers[case].hear(reply, outcome.actions[at])
        action = outcome.actions[at]
        if action not in self._moves[self._kind_of(action)]:
            action = self._without_idle_fields(outcome, at)
            self._moves[self._kind_of(action)].append(action)
            self._fields[self._kind_of(action)] |= dict.fromkeys(action)
        if reply["done"] and at + 1 < self._player.setting.horizon:
            self._endings.append(action)
        for slot in self._shapes.open_slots(action):
            if isinstance(value := get(action, slot.path), str):
                self._names[case, slot.name].append(value)

    def _without_idle_fields(self, outcome: PlayOutcome, at: int) -> Json:
        """Those without which the step is answered the same."""
        action = outcome.actions[at]
        for slot in self._shapes.slots(action):
            if not slot.is_required and slot.path == (slot.name,) and slot.name in action:
                fewer = {name: value for name, value in action.items() if name != slot.name}
                if self._is_answered_alike(outcome, [*outcome.actions[:at], fewer]):
                    action = fewer
        return action

    def _plainest(self, outcome: PlayOutcome) -> Plan:
        """Its actions without the fields that have never done anything, if they do nothing here either."""
        plain = []
        for action in outcome.actions:
            fields = self._fields[self._kind_of(action)] or action
            plain.append({name: value for name, value in action.items() if name in fields})
        if plain != outcome.actions and self._is_answered_alike(outcome, plain):
            return plain
        return outcome.actions

    def _is_answered_alike(self, outcome: PlayOutcome, actions: Plan) -> bool:
        with self._player.untraced():
            again = self._player.play(outcome.case, actions)
        is_paid_alike = again.rewards == outcome.rewards[: len(actions)]
        pairs = zip(outcome.replies, again.replies, strict=False)
        return is_paid_alike and not any(self._changes(one, other) for one, other in pairs if one != other)

    def _kind_of(self, action: Json) -> str:
        return self._shapes.name_of(action)

    def _move_after(self, case: Case, plan: Plan) -> Json:
        random = self._random
        if plan and random.random() < 0.3:
            earlier = random.choice([plan[-1], random.choice(plan)])
            return earlier if random.random() < 0.4 else self._varied(case, earlier)
        kinds = [moves for moves in self._moves.values() if moves]
        if not kinds or random.random() < 0.08:
            return self._makers[case].action()
        action = random.choice(random.choice(kinds))
        return self._varied(case, action) if random.random() < 0.6 else action

    def _varied(self, case: Case, action: Json) -> Json:
        """With other values in some of the fields that do something."""
        random, fields = self._random, self._fields[self._kind_of(action)]
        slots = [slot for slot in self._shapes.slots(action) if slot.path[0] in fields]
        options = [(slot, pools) for slot in slots if (pools := self._values_for(case, slot))]
        if not options or random.random() < 0.25:
            return self._makers[case].changed(action)
        for slot, pools in random.sample(options, random.randint(1, min(3, len(options)))):
            action = put(action, slot.path, random.choice(random.choice(pools)))
        return action

    def _values_for(self, case: Case, slot: ActionSlot) -> list[Sequence[Any]]:
        """A choice's values, or names: those that led somewhere, those in replies, and those in files."""
        if slot.is_choice:
            is_the_kind = slot.is_required and len(self._shapes.kinds) > 1 and len(self._fields) > 1
            return [] if is_the_kind else [choices(slot.schema) or ()]
        if slot.type != "string":
            return []
        words, named = words_in(slot.name), self._player.source.named
        heard = [value for value, path in self._heard[case].values.items() if words & _words_at(path)]
        written = [value for word in sorted(words) for value in named.get(word, ())]
        pools = (self._names[case, slot.name], heard, written)
        return [texts for pool in pools if (texts := [value for value in pool if isinstance(value, str)])]


@cache
def _words_at(path: Path) -> set[str]:
    return words_in(str(path[-2:]))
