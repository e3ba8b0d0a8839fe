"""Plays plans on a worker's env, within a job's allowance."""

import math
import os
import random
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import chain, repeat
from types import FrameType
from typing import Any

from rollmark.audit import tracing
from rollmark.audit.branches import Branch, Branches
from rollmark.audit.journal import StepJournal
from rollmark.audit.outcome import Allowance, PlayOutcome, PlayTally, Setting
from rollmark.audit.plans import ALLOWED, STEP, WHOLE, Case, Copy, Plan, as_type, filled, leaves
from rollmark.audit.shapes import Shapes
from rollmark.audit.source import SourceFacts
from rollmark.envs.actions import LIST_TOOLS, Actions
from rollmark.envs.ends import End
from rollmark.envs.episode import Episode
from rollmark.envs.exact_json import dumps
from rollmark.envs.hosts.placement import open_host
from rollmark.envs.paths import names_in
from rollmark.envs.scoring import score_at
from rollmark.envs.session import Fault, Session
from rollmark.envs.spec import EnvSpec, Json
from rollmark.errors import UsageError

MAX_FAULTS = 40
MAX_REMEMBERED = 2000
UNPAID_REPEATS = 12  # after which repeating an action is given up
MIN_CANDIDATES = 3  # a check that has no time even for these is unfinished
# Long pauses for the first calls, and then short ones, which reach the steps after a busy reset.
PAUSES = [0.002] * 300 + [0.00001] * 10_000
WARM_STEPS = 5  # before which nothing is known of how long a step takes
SLOWER = 30  # times the slowest step, that a step may take


class Spent(Exception):
    """The job's allowance is used up."""


class PlanPlayer:
    def __init__(self, spec: EnvSpec, source: SourceFacts, journal: StepJournal, rate: float | None) -> None:
        self.source, began = source, time.monotonic()
        self._branches = None
        if spec.path:
            self._branches = Branches(spec.folder)
            inherited = "" if spec.requirements else os.environ.get("PYTHONPATH", "")
            hook = self._branches.variables(spec.env_vars.get("PYTHONPATH", inherited))
            spec = spec.model_copy(update={"env_vars": spec.env_vars | hook})
        self._tracer = sys.gettrace()
        self.host = open_host(spec, policy_draws=False)
        self.spec = self._rules = self.host.spec
        self.schema = self.host.schema()
        self.actions = Actions(spec, self.schema)
        self.host.enter_folder()
        self.session = Session(self.host.connect)
        self._journal, self._pause, self._next_request = journal, 1 / rate if rate else 0, 0.0
        self._steps_ever, self._slowest_step = 0, 0.0
        self._has_reset = False
        self._tally = PlayTally()
        self._answered: set[str] = set()
        self.shapes = Shapes(self.actions, [], source)
        self.begin(Setting(), Allowance())
        if tools := self._tools():
            self.shapes = Shapes(self.actions, tools, source)
        self._tally.load_seconds = time.monotonic() - began

    def begin(self, setting: Setting, allowance: Allowance) -> None:
        self.adopt(setting)
        self._allowance, self._began = allowance, time.monotonic()
        self.random = random.Random(allowance.seed)
        self.was_hurried = False  # whether `until` has left candidates untried

    def adopt(self, setting: Setting) -> None:
        self.setting, self._reward = setting, names_in(setting.reward)
        if setting.refuses_empty_text:
            self.shapes.fill_in_texts()
        self.shapes.take_offers(setting.offers)
        self._rules = self.spec.model_copy(update={"score": setting.score or self.spec.score})

    @property
    def used(self) -> float:
        """The share of the allowance that is gone."""
        if self._allowance.episodes is not None:
            return self._tally.episodes / self._allowance.episodes
        if self._allowance.seconds is None:
            return 0.0
        return (time.monotonic() - self._began) / max(self._allowance.seconds, 1e-9)

    @property
    def loaded_files(self) -> set[str]:
        return set(self._branches.files) if self._branches else set()

    def until(self, share: float, candidates: Iterable[Any]) -> Iterator[Any]:
        """As many as there is time for, which leaves the rest of the allowance for confirming them."""
        for number, candidate in enumerate(candidates):
            if number >= MIN_CANDIDATES and self.used >= share:
                self.was_hurried = True
                return
            yield candidate

    def play(self, case: Case, plan: Iterable[Json]) -> PlayOutcome:
        planned = iter(plan)
        return self.follow(case, lambda outcome: next(planned, None))

    def play_out(self, case: Case, plan: Plan) -> PlayOutcome:
        """Repeats the last action to the episode's end, unless that earns nothing for a while."""
        planned = chain(plan, repeat(plan[-1], self.setting.horizon))

        def choose(outcome: PlayOutcome) -> Json | None:
            repeats = outcome.rewards[len(plan) :]
            is_idle = len(repeats) >= UNPAID_REPEATS and max(repeats[-UNPAID_REPEATS:]) <= 0
            return None if is_idle else next(planned, None)

        return self.follow(case, choose)

    def follow(self, case: Case, choose: Callable[[PlayOutcome], Json | None]) -> PlayOutcome:
        """Plays what `choose` gives, until it gives None. Raises Spent."""
        if self.used >= 1:
            raise Spent
        outcome, seconds = PlayOutcome(case), self._allowance.seconds
        cutoff = math.inf if seconds is None else self._began + seconds + self.setting.grace
        for _ in self.stepping(outcome, choose, self.session):
            if time.monotonic() > cutoff:
                raise Spent
        return outcome

    def stepping(
        self, outcome: PlayOutcome, choose: Callable[[PlayOutcome], Json | None], session: Session
    ) -> Iterator[None]:
        """Fills in the outcome, and pauses before each step."""
        self._tally.episodes += 1
        try:
            episode = self._reset(outcome, session)
            refusals = 0
            while not episode.end and refusals < self.setting.horizon:
                yield
                if (planned := choose(outcome)) is None:
                    break
                if not self._step(outcome, episode, planned, session):
                    refusals += 1
        except Fault as fault:
            outcome.end, outcome.error = fault.end, fault.cause
        else:
            self._score(outcome, episode)
        finally:
            self._journal.answered()
        self._count(outcome)

    def state(self, session: Session | None = None) -> Any:
        self._wait_for_turn()
        return (session or self.session).state()

    @contextmanager
    def unhurried(self) -> Iterator[None]:
        """For what is worth having even after the allowance is spent."""
        allowance, self._allowance = self._allowance, Allowance()
        try:
            yield
        finally:
            self._allowance = allowance

    @contextmanager
    def slowed(self) -> Iterator[None]:
        """An embedded env's clocks then show it, whatever they are called."""
        delays = iter(PAUSES)
        folder = str(self.spec.folder) if self.spec.path else os.devnull

        def pause(frame: FrameType, event: str, _: object) -> None:
            if not frame.f_code.co_filename.startswith(folder):
                return
            if delay := next(delays, None):
                time.sleep(delay)
            else:
                sys.setprofile(None)

        sys.setprofile(pause)
        try:
            yield
        finally:
            sys.setprofile(None)

    @contextmanager
    def tracing(self, is_on: bool) -> Iterator[None]:
        """Tracing can take most of an embedded env's time."""
        before = sys.gettrace()
        sys.settrace(self._tracer if is_on else None)
        try:
            yield
        finally:
            sys.settrace(before)

    def seed_generators(self, seed: int) -> None:
        tracing.seed_generators(seed)
        if self._branches:
            self._branches.seed_servers(seed)

    def take_branches(self) -> frozenset[Branch]:
        """Those since the last call, which the episode's outcome will then lack."""
        return self._branches.take() if self._branches else frozenset()

    def take_tally(self) -> PlayTally:
        tally, self._tally = self._tally, PlayTally()
        tally.files = self.loaded_files
        return tally

    def close(self) -> None:
        self.session.close()
        self.host.close()

    def _tools(self) -> list[Json]:
        if not self.actions.takes_tools:
            return []
        listing = self.play(Case.of(self.spec.task(0), 0), [LIST_TOOLS])
        return listing.replies[-1]["observation"].get("tools") or [] if listing.actions else []

    def _reset(self, outcome: PlayOutcome, session: Session) -> Episode:
        if self.setting.banned and repr(outcome.case) in self.setting.banned:
            raise Fault(End.INVALID_ACTION, "this reset has hung before")
        self.seed_generators(outcome.case.seed)
        self._wait_for_turn()
        self._journal.clear()
        limit = self.setting.reset_seconds if self._has_reset else None  # the first may load something
        self._journal.ask(dumps(outcome.case), limit or self.spec.reset_timeout)
        first = session.reset(outcome.case.arguments)
        self._has_reset = True
        outcome.replies.append(dict(first))
        self._journal.answered()
        return Episode(self._rules, first, scored=bool(self.setting.score), at_most=self.setting.horizon)

    def _step(self, outcome: PlayOutcome, episode: Episode, planned: Json, session: Session) -> bool:
        """False if the env refused the action, and so stands as it did."""
        action = self._fill(planned, outcome, session)
        if self.setting.banned and not self.setting.banned.isdisjoint(values_in(action)):
            return False
        request = dumps(action)
        self._wait_for_turn()
        self._journal.ask(request, self._step_limit())
        began, outcome.failed_action = time.monotonic(), action
        try:
            reply: Any = dict(session.step(request))
        except Fault as fault:
            if fault.end != End.INVALID_ACTION or fault.fatal:
                raise
            outcome.failed_action = None
            return False
        finally:
            self._journal.answered()
        self._steps_ever += 1
        if self._steps_ever > 1:  # the first may import or load something
            self._slowest_step = max(self._slowest_step, time.monotonic() - began)
        reward = score_at(reply, self._reward)
        if isinstance(reward, float) and not math.isfinite(reward):  # also where the score is another field
            raise Fault(End.ENV_ERROR, f"the reward is {reward}", fatal=False)
        outcome.scores.append(self._advance(episode, reply))
        outcome.failed_action = None
        outcome.rewards.append(
            float(reward) if isinstance(reward, int | float) and abs(reward) < 1e300 else 0.0
        )
        outcome.plan.append(planned)
        outcome.actions.append(action)
        outcome.replies.append(reply)
        return True

    def _step_limit(self) -> float:
        setting = self.setting
        limit = setting.step_seconds
        if setting.quick:
            cold = limit / 3 if self._steps_ever < WARM_STEPS else 0
            limit = min(limit, max(setting.quick, cold, SLOWER * self._slowest_step))
        return max(limit, 2 * setting.slow_step)

    def _advance(self, episode: Episode, reply: Any) -> float:
        try:
            return episode.advance(reply)
        except UsageError:
            if "score" in self.spec.model_fields_set:
                raise
            return 0.0  # a grade that we found ourselves, and that this episode lacks

    def _fill(self, planned: Json, outcome: PlayOutcome, session: Session) -> Json:
        def read(copy: Copy) -> Any:
            if copy.path == STEP:
                return as_type(len(outcome.actions), copy.type, copy.form)
            return copy.read([{"state": self.state(session)}] if copy.path[0] == "state" else outcome.replies)

        action = filled(planned, read)
        if isinstance(whole := action.pop(WHOLE, None), dict):
            return dict(whole)
        index, observation = action.pop(ALLOWED, None), outcome.replies[-1]["observation"]
        if index is not None and (allowed := self.actions.allowed_values(observation)):
            action |= self.actions.complete(allowed[index % len(allowed)])
        return action

    def _score(self, outcome: PlayOutcome, episode: Episode) -> None:
        outcome.is_whole = episode.end is not None
        if episode.end is None:
            with suppress(UsageError):  # a grade may come only at the end
                owed = episode.finish()
                if outcome.scores:
                    outcome.scores[-1] += owed
        elif episode.reply["done"] or episode.steps >= self.spec.max_steps:
            outcome.end = episode.end
        outcome.score, outcome.score_found = episode.score, episode.score_found

    def _count(self, outcome: PlayOutcome) -> None:
        tally = self._tally
        tally.steps += len(outcome.actions)
        if self._branches:
            outcome.branches = self._branches.take()
            tally.branches |= outcome.branches
        if outcome.end in (End.ENV_ERROR, End.TIMEOUT, End.LOST):
            is_a_task = outcome.case.task_json in (
                *self.setting.tasks,
                *self.setting.spare_tasks,
            )  # and no guess
            if is_a_task and len(tally.faults) < MAX_FAULTS:
                tally.add_fault(cause_of(outcome), replace(outcome, branches=frozenset()))
        elif self.setting.score and len(tally.scores) < 8 and outcome.is_whole:
            tally.scores.add((round(outcome.score, 9), round(outcome.total, 9)))
        if outcome.actions and len(self._answered) < MAX_REMEMBERED:
            new = {value for value in values_in(outcome.actions[-1]) if len(value) < 80} - self._answered
            self._answered |= new
            tally.answered |= new

    def _wait_for_turn(self) -> None:
        if self._pause:
            time.sleep(max(0.0, self._next_request - time.monotonic()))
            self._next_request = time.monotonic() + self._pause


def values_in(action: Json) -> set[str]:
    return {f"{path}={value!r}" for path, value in leaves(action)}


def cause_of(outcome: PlayOutcome) -> str:
    """A fault's type and place, without the values in its message."""
    error = re.sub(r"^/\w+ answered HTTP \d+: ", "", outcome.error or "")
    if found := re.fullmatch(r"(?s)([\w.]+|the env [\w ']+):.*( \([^()]+:\d+\))", error):
        return found[1] + found[2]
    return re.sub(r"""(?s)'.*'|".*"|\d+|(?<=: ).*""", "", error)[:80]
