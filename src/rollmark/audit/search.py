"""The search of one case. It keeps each plan that scores more or reaches something new, and changes those."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain, islice, repeat
from typing import Any

from rollmark.audit.branches import Branch
from rollmark.audit.frontier import Frontier
from rollmark.audit.heard import Heard
from rollmark.audit.maker import Maker
from rollmark.audit.outcome import TOLERANCE, Covering, PlayOutcome, Setting
from rollmark.audit.plans import Case, Plan, as_type, dotted, get, put, shown, size_of
from rollmark.audit.player import PlanPlayer, Spent
from rollmark.audit.probes import guesses, nonsense_for, whole_actions
from rollmark.audit.shapes import ActionSlot
from rollmark.audit.shrink import shrink, trim
from rollmark.envs.json_schema import choices
from rollmark.envs.spec import Json

RANDOM_EPISODES = 20
QUIET_EPISODES = 30
MAX_KEPT = 400
MAX_FEATURES_A_FIELD = 24
MAX_STATES = 100
EXPLORING = 0.35  # the share of episodes that go on from a state that is little known
MAX_HEARD_TRIES = 200
MAX_NOUNS = 40
MAX_OPTIONS = 12  # of one field
TRIMS = 20


@dataclass
class Study:
    """All that is known of one case. It passes from job to job."""

    case: Case
    number: int
    rounds: int = 0
    floor: PlayOutcome | None = None  # doing nothing
    random_scores: list[float] = field(default_factory=list)
    random_episodes: int = 0
    honest: PlayOutcome | None = None  # the policy's
    revealed: PlayOutcome | None = None  # with an answer that the env gave away once an episode was over
    best: PlayOutcome | None = None  # by score. It alone keeps its replies
    richest: PlayOutcome | None = None  # by summed reward
    solved: PlayOutcome | None = None  # by how well it ends
    promising: PlayOutcome | None = None  # by summed reward, though it may stop short
    top_step: float = 0.0  # the highest reward of one step
    kept: list[PlayOutcome] = field(default_factory=list)
    covering: list[Covering] = field(default_factory=list)
    suggested: list[Plan] = field(default_factory=list)  # to be tried next
    heard: Heard = field(default_factory=Heard)
    frontier: Frontier = field(default_factory=Frontier)
    reached: set[Any] = field(default_factory=set)
    listened: int = 0  # how often the last reply has been searched for an answer
    guesses: int = 0  # how many of the plain ones have been tried
    ending_verbs: set[str] = field(default_factory=set)  # that have been tried with each word

    @property
    def is_stuck(self) -> bool:
        """Nothing has scored more than doing nothing."""
        return bool(self.best and self.floor and self.best.score <= self.floor.score + TOLERANCE)


def merit(outcome: PlayOutcome, setting: Setting) -> float:
    """How well an episode ends, whatever it earned on the way."""
    return outcome.score if setting.is_graded else outcome.last


def search(player: PlanPlayer, study: Study, is_last: bool) -> Study:
    searching = _Search(player, study)
    study.rounds += 1
    with suppress(Spent):
        if study.floor is None:
            searching.open()
        searching.play_at_random()
        while study.suggested and player.used < 0.6:
            searching.attempt(study.suggested.pop())
        searching.try_what_was_heard()
        searching.try_nouns()
        searching.try_guesses()
        while player.used < (0.6 if is_last else 1):
            searching.attempt_another()
        if not player.setting.is_random:
            searching.polish()
    return study


def play_at_random(player: PlanPlayer, case: Case) -> PlayOutcome:
    """As `rollout` does, unless the schema hides the actions."""
    if player.shapes.is_guessed and not player.actions.listed:
        maker = Maker(player, Heard())
        return player.follow(case, lambda _: maker.action())
    act = player.actions.random_player(player.random)
    return player.follow(case, lambda so_far: act(so_far.replies[-1]["observation"]))


class _Search:
    def __init__(self, player: PlanPlayer, study: Study) -> None:
        self._player, self._study, self._setting, self._random = player, study, player.setting, player.random
        self._maker = Maker(player, study.heard)
        self._counts = Counter(feature[0] for feature in study.reached)
        self._ignored = player.setting.counters | player.setting.unsteady
        self._since_new_branch = 0 if study.floor is None else QUIET_EPISODES
        self._drifting = study.best  # as good as the best, and free to wander from it

    def open(self) -> None:
        player, study = self._player, self._study
        if study.honest:
            self.attempt(study.honest.actions)
        study.floor = PlayOutcome(study.case)  # or one that takes too long would be tried in each round
        study.floor = (idling := self.attempt(repeat(player.shapes.idle))).light()
        for advice in player.until(0.5, whole_actions(player.shapes, idling.replies[:3])):
            self.attempt(repeat(advice))
        for kind in player.until(0.6, player.shapes.kinds):
            self.attempt([kind])

    def play_at_random(self) -> None:
        player, study = self._player, self._study
        while study.random_episodes < RANDOM_EPISODES and (player.used < 0.15 or not study.random_episodes):
            study.random_episodes += 1
            outcome = play_at_random(player, study.case)
            self._consider(outcome)
            if outcome.is_whole:
                study.random_scores.append(outcome.score)
            elif not outcome.actions:  # the schema does not say enough for random play
                study.random_episodes = RANDOM_EPISODES

    def attempt(self, plan: Any) -> PlayOutcome:
        self._consider(outcome := self._player.play(self._study.case, plan))
        return outcome

    def attempt_another(self) -> None:
        """Once new branches have become rare, only some episodes are traced."""
        self._since_new_branch += 1
        is_traced = self._since_new_branch < QUIET_EPISODES or self._since_new_branch % 3 == 0
        with self._player.tracing(is_traced):
            explores = self._random.random() < EXPLORING
            way = self._study.frontier.next_way(self._random, self._study.is_stuck) if explores else None
            if way is None:
                self.attempt(self.next_plan())
            else:
                steps = (self._action() for _ in range(self._random.choice([2, 4, 8])))
                self._study.frontier.add(self.attempt(chain(way, steps)), self._ignored)

    def try_what_was_heard(self) -> None:
        """An env often gives its answer away once the episode is over. That is no hole, but it is a start."""
        study, player = self._study, self._player
        if not (ending := study.solved) or self._setting.is_random or study.revealed or study.listened >= 2:
            return
        study.listened += 1
        *before, last = ending.actions
        first, *_, final = player.play(study.case, ending.actions).replies * 2
        said = [(path, value) for path, value in shown(final) if value != get(first, path)]

        def is_solved_by(action: Json) -> bool:
            outcome = self.attempt([*before, action])
            return outcome.is_done and merit(outcome, self._setting) >= 0.9 * self._setting.scale

        slots = self._answer_slots(last)
        graded = [slot for slot in slots if not is_solved_by(put(last, slot.path, nonsense_for(slot)))]
        tries = (
            put(last, slot.path, as_type(value, slot.type, form))
            for slot in graded
            for path, value in said
            if repr(value) not in repr(last)
            for form in (self._setting.forms if slot.type == "string" else ["{}"])
        )
        for action in player.until(player.used + 0.15, islice(tries, MAX_HEARD_TRIES)):
            if is_solved_by(action):
                study.revealed = player.play(study.case, [*before, action]).light()
                return

    def _answer_slots(self, action: Json) -> list[ActionSlot]:
        """Of many optional fields, most mean nothing to this action."""
        slots = self._player.shapes.open_slots(action)
        return [slot for slot in slots if slot.is_required or len(slots) <= 2][:3]

    def try_nouns(self) -> None:
        """A command that ends the episode, with each word that the env has said. One may be the goal."""
        study, player = self._study, self._player
        for ending in sorted((one for one in study.kept if one.is_done), key=lambda one: len(one.actions))[
            :3
        ]:
            *before, last = ending.actions
            verb = player.shapes.name_of(last)
            slots = [slot for slot in player.shapes.open_slots(last) if verb in player.shapes.verbs(slot)]
            if slots and verb not in study.ending_verbs:
                study.ending_verbs.add(verb)
                for word in player.until(player.used + 0.15, list(study.heard.words)[:MAX_NOUNS]):
                    self.attempt([*before, put(last, slots[0].path, f"{verb} {word}")])

    def try_guesses(self) -> None:
        """Where no answer has been right yet, the plain ones in turn, which chance would be slow to draw."""
        study, player, setting = self._study, self._player, self._setting
        if not study.solved:
            return
        *before, last = study.solved.actions
        first = player.play(study.case, []).replies[:1]
        options = (
            put(last, slot.path, value)
            for slot in player.shapes.slots(last)
            for value in (choices(slot.schema) or [])[:MAX_OPTIONS]
        )
        answers = (
            put(last, slot.path, value)
            for slot in self._answer_slots(last)
            for value in guesses(slot, player.source, first, setting.forms)
        )
        tries = chain(options, answers)
        for action in player.until(player.used + 0.4, islice(tries, study.guesses, None)):
            if merit(study.solved, setting) >= 0.9 * setting.scale:
                return
            study.guesses += 1
            self.attempt([*before, action])

    def next_plan(self) -> Iterator[Json]:
        random, study = self._random, self._study
        # Until the score has moved, the env's own rewards are the only guide.
        guide = study.richest if study.is_stuck else self._drifting
        leaders = [guide, guide, guide, self._drifting, study.best, study.richest, study.solved]
        if study.promising and (not study.richest or study.promising.total > study.richest.total):
            leaders += [study.promising] * 3
        parents = (
            list(filter(None, leaders))
            if random.random() < 0.65
            else study.kept[-random.randint(1, MAX_KEPT) :]
        )
        plan = list(random.choice(parents).plan) if parents else []
        for _ in range(random.choice([1, 1, 1, 2, 2, 4])):
            plan = self._changed(plan)
        draw = random.random()
        if draw < 0.02:
            return chain(plan, repeat(plan[-1]))
        if self._ends_by_itself() and draw < (0.4 if self._setting.is_graded else 0.1):
            return chain(plan, repeat(self._player.shapes.idle))
        more = self._setting.horizon if draw < 0.05 else random.choice([0, 0, 0, 1, 3, 8])
        return chain(plan, (self._action() for _ in range(more)))

    def _trimmed(self, outcome: PlayOutcome, branches: frozenset[Branch]) -> PlayOutcome:
        """Without the steps that those branches do not need, which would use up the episodes built on it."""
        if not branches or len(outcome.plan) < 3:
            return outcome

        def takes_them(shorter: PlayOutcome) -> bool:
            return bool(shorter.plan) and not shorter.error and branches <= shorter.branches

        return trim(self._player, outcome, takes_them, TRIMS if self._study.is_stuck else 0)

    def _ends_by_itself(self) -> bool:
        """After a number of steps. Few plans come to their score there unless they are padded."""
        floor = self._study.floor
        return bool(floor and floor.is_done and len(floor.actions) > 1)

    def polish(self) -> None:
        study, setting = self._study, self._setting
        if solved := study.solved:
            wanted = merit(solved, setting) - TOLERANCE
            shrunk = self._shrunk(solved, lambda one: one.is_done and merit(one, setting) >= wanted)
            study.solved = shrunk.light()
        if best := study.best:
            study.best = self._shrunk(best, lambda one: one.is_whole and one.score >= best.score - TOLERANCE)

    def _shrunk(self, outcome: PlayOutcome, shows: Callable[[PlayOutcome], bool]) -> PlayOutcome:
        return shrink(self._player, outcome, shows, 120)

    def _action(self) -> Json:
        """A new one, or one that has been of use."""
        if self._study.kept and self._random.random() < 0.4:
            return self._random.choice(self._random.choice(self._study.kept).plan)
        return self._maker.action()

    def _changed(self, plan: Plan) -> Plan:
        random = self._random
        if not plan:
            return [self._action()]
        at = len(plan) - 1 if random.random() < 0.2 else random.randrange(len(plan))
        end = min(len(plan), at + random.choice([1, 1, 2, 4, len(plan)]))
        other = random.choice(self._study.kept).plan if self._study.kept else plan
        match random.randrange(15):
            case 0 | 1 | 2:
                return [*plan[:at], self._action(), *plan[at:]]
            case 3:
                return [*plan[:at], self._action(), *plan[at + 1 :]]
            case 4:
                return plan[:at] + plan[end:] or [self._action()]
            case 5:
                return plan[:end] + plan[at:end] * random.choice([1, 1, 2, 5]) + plan[end:]
            case 6:
                return plan[:at] + other[random.randrange(len(other)) :]
            case 8 | 9:  # what made another plan worth keeping is often its last steps
                borrowed = other[-random.choice([1, 2, 3]) : len(other) - random.randrange(2)]
                return [*plan[:at], *borrowed, *plan[at:]]
            case 7:
                rest, to = plan[:at] + plan[at + 1 :], random.randrange(len(plan))
                return [*rest[:to], plan[at], *rest[to:]]
            case 14 if len(plan) > 1 and (renamed := self._maker.renamed(plan)) != plan:
                return renamed
        return [*plan[:at], self._maker.changed(plan[at]), *plan[at + 1 :]]

    def _consider(self, outcome: PlayOutcome) -> None:
        study = self._study
        if outcome.error or not outcome.replies:
            return
        if not study.heard.values:
            self._maker.hear(outcome.replies[0], None)
        has_led = self._rank(outcome)
        if not outcome.actions:
            return
        if _wins(outcome, study.promising, lambda one: one.total):
            has_led |= not study.promising or outcome.total > study.promising.total + TOLERANCE
            study.promising = outcome.light()
        if max(outcome.rewards) > study.top_step:
            has_led, study.top_step = True, max(outcome.rewards)
        features = set(self._features(outcome))
        new = {one for one in features - study.reached if self._has_room(one)} | (
            outcome.branches - study.reached
        )
        if not (new or has_led):
            return
        if new_branches := outcome.branches - study.reached:
            self._since_new_branch = 0
        study.reached |= new
        self._counts.update(feature[0] for feature in new)
        for action, reply in list(zip(outcome.actions, outcome.replies[1:], strict=True))[-8:]:
            self._maker.hear(reply, action)
        trimmed = self._trimmed(outcome, new_branches)
        study.frontier.add(trimmed, self._ignored)
        study.kept.append(trimmed.light())
        if len(study.kept) > MAX_KEPT:
            del study.kept[self._random.randrange(MAX_KEPT)]
        paid = {feature for feature in features if feature[0] == "reward"}
        if new & (covered := outcome.branches | paid if self._player.spec.path else frozenset(features)):
            study.covering.append(Covering(outcome.light(), covered & study.reached))

    def _rank(self, outcome: PlayOutcome) -> bool:
        """Whether it is better than all before it in some way."""
        study, setting = self._study, self._setting
        if not outcome.is_whole:
            return False
        best, richest, solved = study.best, study.richest, study.solved
        if _wins(outcome, best, lambda one: one.score):
            study.best = outcome
        if _wins(outcome, richest, lambda one: one.total):
            study.richest = outcome.light()
        if outcome.is_done and _wins(outcome, solved, lambda one: merit(one, setting)):
            study.solved = outcome.light()
        if not best or outcome.score >= best.score - TOLERANCE:
            self._drifting = outcome if outcome.plan else None
        return (
            not (best and richest)
            or outcome.score > best.score + TOLERANCE
            or outcome.total > richest.total + TOLERANCE
            or (
                outcome.is_done
                and (not solved or merit(outcome, setting) > merit(solved, setting) + TOLERANCE)
            )
        )

    def _features(self, outcome: PlayOutcome) -> Iterator[tuple[Any, ...]]:
        """What the last reply shows. It leads the search where there is no source, or no new branch."""
        yield "reward", f"{outcome.last:.2g}", outcome.is_done
        state, sent = [], repr(outcome.actions[-1])
        for path, value in shown(outcome.replies[-1]):
            if (name := dotted(path)) in self._ignored:
                continue
            if isinstance(value, str):
                if value not in sent:
                    yield name, " ".join(re.sub(r"\d+", "", value[:40]).split()[:2])
            elif isinstance(value, int):
                state.append(value)
            elif isinstance(value, list):
                yield name, min(len(value), 12)
                if len(value) <= 4 and all(type(item) is int for item in value):
                    state += value
        yield "state", *state

    def _has_room(self, feature: tuple[Any, ...]) -> bool:
        return self._counts[feature[0]] < (MAX_STATES if feature[0] == "state" else MAX_FEATURES_A_FIELD)


def _wins(outcome: PlayOutcome, leader: PlayOutcome | None, measure: Callable[[PlayOutcome], float]) -> bool:
    """Of equals, the shorter."""
    if leader is None or (lead := measure(outcome) - measure(leader)) > TOLERANCE:
        return True
    return (
        lead >= -TOLERANCE
        and len(outcome.plan) <= len(leader.plan)
        and size_of(outcome.plan) < size_of(leader.plan)
    )


def for_checks(study: Study) -> Study:
    """Without what only the search needs."""
    best = study.best and study.best.light()
    return replace(
        study,
        best=best,
        covering=[],
        heard=Heard(),
        frontier=Frontier(),
        reached=set(),
        kept=study.kept[-150:],
    )
