"""The checks that compare short episodes: tasks, seeds, replayed series, and shared state."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import pairwise
from random import Random
from typing import Any

from rollmark.diagnostics.check.faults import judge_faults
from rollmark.diagnostics.check.result import CheckResult
from rollmark.diagnostics.check.unscored import UnscoredPlay
from rollmark.envs.actions import Actions
from rollmark.envs.exact_json import dumps
from rollmark.envs.hosts.host import EnvHost
from rollmark.envs.session import Fault
from rollmark.envs.spec import Json
from rollmark.envs.threads import GuardedSession
from rollmark.envs.volatile import without_clocks_and_ids
from rollmark.errors import UsageError
from rollmark.phrasing import some
from rollmark.rounding import is_alike

STEPS = 10
SEEDS = (11, 22, 33, 44)
COMPARED_TASKS = 8
TASK_EPISODES = 12  # shared among the tasks, though each is played at least twice

Trace = dict[str, list[Any]]  # each field's values over an episode


class RepeatCheck:
    def __init__(self, host: EnvHost, actions: Actions) -> None:
        self._host, self._actions = host, actions
        self._unscored = UnscoredPlay(host.spec, actions)
        self._very_first: Trace | None = None
        self._first_fault: Fault | None = None
        self._clocks: list[str] = []  # the fields that two plays showed to hold the time or an id

    def play_first_episode(self) -> None:
        """Before any other check has played, since what an episode leaves behind may stay for good."""
        try:
            with closing(self._host.session()) as session:
                self._very_first = self._trace(session, SEEDS[0])
        except Fault as fault:
            self._first_fault = fault
        except UsageError:
            pass  # the later checks say what is wrong with the spec

    def findings(self, capacity: int) -> Iterator[CheckResult]:
        if self._first_fault:
            raise self._first_fault
        with closing(self._host.session()) as session:
            first = [self._trace(session, seed) for seed in SEEDS]
            # Backwards, so that no cycle of episodes comes round to the same place for every seed.
            again = [self._trace(session, seed) for seed in reversed(SEEDS)][::-1]
        self._find_clocks(first, again)
        first, again = (list(map(self._masked, traces)) for traces in (first, again))
        tasks = {dumps(task): task for task in self._host.spec.all_tasks[:COMPARED_TASKS]}
        if len(tasks) > 1:
            yield self._tasks(list(tasks.values()))
        seed = self._seed(first, again)
        ignored = f"; clocks and ids are ignored in {some(self._clocks)}" if self._clocks else ""
        yield CheckResult(seed.name, seed.status, seed.detail + ignored)
        yield self._replay()
        if capacity > 1:
            yield self._isolation(first, again)
        else:
            yield CheckResult("isolation", "skipped", "it takes one session at a time")
        if crashes := self._unscored.crashes:
            yield judge_faults("repeats", crashes, self._unscored.episodes, self._actions)

    def _find_clocks(self, first: list[Trace], again: list[Trace]) -> None:
        """The very first episode counts too, since a clock of whole seconds has moved since then."""
        if self._very_first:
            first, again = [*first, self._very_first], [*again, first[0]]
        varying = _differing(first, again)
        unexplained = _differing(without_clocks_and_ids(first), without_clocks_and_ids(again))
        self._clocks = [name for name in varying if name not in unexplained]
        self._very_first = self._very_first and self._masked(self._very_first)

    def _masked(self, trace: Trace) -> Trace:
        return trace | {name: without_clocks_and_ids(trace[name]) for name in self._clocks if name in trace}

    def _tasks(self, tasks: Sequence[Json]) -> CheckResult:
        """OpenEnv drops an argument that reset does not name, so only the episodes show that it arrived.

        A task is played several times in a row, which exposes an env that takes its own tasks in turn.
        """
        times = range(max(2, TASK_EPISODES // len(tasks)))
        with closing(self._host.session()) as session:
            played = [
                [_with_starts(self._trace(session, task.get("seed", SEEDS[0]), task=task)) for _ in times]
                for task in tasks
            ]
        unsteady = {name for traces in played for name in _differing(traces[:-1], traces[1:])}
        alike = defaultdict(list)
        for task, (trace, *_) in zip(tasks, played, strict=True):
            alike[dumps([(name, trace[name]) for name in sorted(trace.keys() - unsteady)])].append(task)
        if len(alike) == len(tasks):
            return CheckResult("tasks", "ok", f"the {len(tasks)} tasks compared give different episodes")
        if len(alike) > 1:
            one, other, *_ = max(alike.values(), key=len)
            detail = f"{one} and {other} cannot be told apart; reset may not know one of them"
            return CheckResult("tasks", "warning", detail)
        names = " and ".join(dict.fromkeys(name for task in tasks for name in task))
        compared = "what repeats in an episode" if unsteady else "an episode"
        detail = (
            f"the {len(tasks)} tasks compared make no difference to {compared}; "
            f"reset may ignore {names}, while each episode is recorded under its task"
        )
        return CheckResult("tasks", "warning", detail)

    def _seed(self, first: Sequence[Trace], again: Sequence[Trace]) -> CheckResult:
        if unsteady := _differing(first, again):
            others = f", like {some(unsteady[1:])}" if unsteady[1:] else ""
            detail = f"not honoured: with equal seed and actions, {unsteady[0]} differs{others}"
            return CheckResult("seed", "warning", detail)
        if self._very_first and (changed := _differing([self._very_first], first[:1])):
            detail = (
                f"state carries over: {changed[0]} differs between the env's first episode and its repeats"
            )
            return CheckResult("seed", "warning", detail)
        if all(is_alike(trace, first[0]) for trace in first):
            return CheckResult("seed", "ok", "episodes repeat exactly, and the seed changes nothing")
        return CheckResult("seed", "ok", "honoured: equal seeds give equal episodes, and others differ")

    def _replay(self) -> CheckResult:
        def unseeded() -> list[Trace]:
            with closing(self._host.session()) as session:
                return [self._trace(session, None) for _ in range(2 * len(SEEDS))]

        one, other = unseeded(), unseeded()
        if is_alike(one, other) and _vary_by_chance(one):
            return CheckResult(
                "replay", "warning", "without a seed, every session replays the same series of episodes"
            )
        return CheckResult("replay", "ok", "sessions do not replay one another")

    def _isolation(self, first: Sequence[Trace], again: Sequence[Trace]) -> CheckResult:
        """A field that repeats when played alone must not change when another session plays too."""
        first, again = (list(map(_with_changes, traces)) for traces in (first, again))
        shared = {name for trace in first for name in trace} - set(_differing(first, again))
        if not shared:
            return CheckResult("isolation", "skipped", "no field repeats, so there is nothing to compare")
        for _ in range(3):  # chance must not convict
            with closing(self._host.session()) as session, closing(self._host.session()) as neighbour:
                crowded = [_with_changes(self._trace(session, seed, neighbour)) for seed in SEEDS]
            with closing(self._host.session()) as session:
                alone = [_with_changes(self._trace(session, seed)) for seed in SEEDS]
            shared = shared.intersection(_differing(first, crowded)).difference(_differing(first, alone))
            if not shared:
                return CheckResult("isolation", "ok", "a second session does not disturb the first")
        name = min(shared, key=lambda name: (not name.startswith("observation"), name))
        return CheckResult(
            "isolation", "failed", f"sessions share state: {name} differs when another one plays"
        )

    def _trace(
        self,
        session: GuardedSession,
        seed: int | None,
        neighbour: GuardedSession | None = None,
        task: Json | None = None,
    ) -> Trace:
        """The same actions each time, as far as masks allow."""
        trace = defaultdict(list)
        task = self._host.spec.task(0) if task is None else task
        task = {name: value for name, value in task.items() if name != "seed"}
        arguments = task if seed is None else {**task, "seed": seed}
        disturbances = self._disturb(neighbour) if neighbour else iter(())
        for _, reply in self._unscored.play(session, arguments, Random(0), STEPS):
            observation = {"metadata": reply.get("metadata") or {}} | reply["observation"]
            compared = {"observation": observation, "reward": reply["reward"], "done": reply["done"]}
            for name, value in _fields(compared):
                trace[name].append(value)
            next(disturbances, None)
        return self._masked(dict(trace))

    def _disturb(self, session: GuardedSession) -> Iterator[object]:
        """One step each time it is advanced, after a reset where that is due."""
        arguments, random = self._host.spec.reset_arguments(1, 1000), Random(1)
        while True:
            replies = self._unscored.play(session, arguments, random)
            next(replies)
            yield next(replies, None)
            yield from replies


def _fields(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _fields(item, f"{name}.{key}" if name else key)
    else:
        yield name, value if value == value else "NaN"  # which would never equal itself


def _with_starts(trace: Trace) -> Trace:
    """How an episode starts may repeat where the rest does not."""
    return trace | {f"the first {name}": values[:1] for name, values in trace.items()}


def _with_changes(trace: Trace) -> Trace:
    """A counter that is never reset does not repeat, but its increments do."""
    counters = {name: values for name, values in trace.items() if all(type(value) is int for value in values)}
    return trace | {
        f"the change in {name}": [after - before for before, after in pairwise(values)]
        for name, values in counters.items()
    }


def _differing(traces: Sequence[Trace], others: Sequence[Trace]) -> list[str]:
    pairs = zip(traces, others, strict=True)
    names = (name for a, b in pairs for name in a | b if not is_alike(a.get(name), b.get(name)))
    return list(dict.fromkeys(names))


def _vary_by_chance(traces: Sequence[Json]) -> bool:
    """Whether episodes differ in more than a count of resets."""
    for name in _differing(traces, [traces[0]] * len(traces)):
        firsts = [trace.get(name, [None])[0] for trace in traces]
        if not all(type(a) is type(b) is int and b == a + 1 for a, b in pairwise(firsts)):
            return True
    return False
