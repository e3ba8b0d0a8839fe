"""Trains beside more and more rollout sessions, while servers, actors and a node are killed."""

import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import ray
from ray.rllib.algorithms import Algorithm

from rollmark.errors import RollmarkError, UsageError
from rollmark.learning.chaos import faults
from rollmark.learning.chaos.faults import Worker
from rollmark.learning.chaos.session_load import SessionLoad
from rollmark.learning.config.experiment import Experiment
from rollmark.learning.config.plan import Plan, plan_experiments
from rollmark.learning.config.sizing import Capacity
from rollmark.learning.measures import STEPS, Measures
from rollmark.learning.ray_private import ON_THE_HEAD
from rollmark.learning.report import note, report_verdicts
from rollmark.learning.training.trial import is_over, outcome_of, running
from rollmark.learning.verdict import Verdict, judge
from rollmark.metrics import Metric, report_metric, report_metrics, report_node_kill

PATIENCE_SECONDS = 300
PAUSE_SECONDS = 1.5  # between iterations, which leaves a small machine time to start what was killed
SESSIONS_PER_ACTOR = 64
MIN_WORKER_NODES = 3


def run_drill(experiment: Experiment, sessions: Sequence[int]) -> Verdict:
    """`sessions` is the rollouts' load in each of three stages. Raises if anything stays down, or leaks."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    worker_cpus = sorted(node.get("CPU", 0) for node in nodes if not ON_THE_HEAD.keys() & node.keys())
    if len(worker_cpus) < MIN_WORKER_NODES:
        raise UsageError(f"the drill needs {MIN_WORKER_NODES} nodes besides the head, not {len(worker_cpus)}")
    # Samplers and rollouts each get half of what is left when the largest node is gone.
    half = int(sum(worker_cpus[:-1]) // 2)
    plans = plan_experiments([experiment], Capacity(cpus=half + 1, gpus=0))
    for text in plans.notes:
        note(text)
    [plan] = plans.runnable
    marker = secrets.token_hex(8)
    env = plan.config.env_config["env"]
    env = replace(
        env, spec=env.spec.model_copy(update={"env_vars": {**env.spec.env_vars, faults.MARKER: marker}})
    )
    plan.config.env_config = {"env": env}

    with _head_reserved(), running(plan.config.debugging(seed=plan.seeds[0])) as algorithm:
        drill = _Drill(plan, algorithm)
        for count, kill in zip(
            sessions, (drill.kill_servers, drill.kill_actors, drill.kill_node), strict=True
        ):
            actors = min(half, -(-count // SESSIONS_PER_ACTOR))
            with SessionLoad(env.spec, count, actors) as load:
                drill.stage(load, count, actors, kill)
            if miscounted := load.miscounted():
                raise RollmarkError(
                    f"{miscounted} episodes at {count} sessions did not get exactly one score"
                )
        while not is_over(plan, drill.measures):
            drill.train()
    _require_nothing_left(drill.workers, marker)
    outcome = outcome_of(plan, plan.seeds[0], drill.measures)
    verdict = judge(plan.name, plan.criteria, [outcome])
    report_verdicts([verdict])
    return verdict


class _Drill:
    """Each kill returns the sign that it was felt, so that one which missed cannot pass."""

    def __init__(self, plan: Plan, algorithm: Algorithm) -> None:
        self.measures = Measures(plan.config.metrics_num_episodes_for_smoothing)
        self.workers: set[Worker] = set()
        self._algorithm = algorithm
        self._began = time.monotonic()

    def stage(self, load: SessionLoad, sessions: int, actors: int, kill: "Kill") -> None:
        name = kill.__name__
        self.train_until(lambda: len(load.workers()) == actors, f"{sessions} sessions to play")
        killed_at, runner = time.monotonic(), self._runners()[0]
        print(f"{sessions} sessions: {name.replace('_', ' ')}", flush=True)
        was_felt = kill(runner, load)
        self.train_until(was_felt, f"any sign of {name}")
        played = len(load.played)
        self.train_until(
            lambda: (
                len(self._runners()) == self._algorithm.config.num_env_runners
                and len(load.workers(since=played)) >= actors
            ),
            f"recovery from {name}",
        )
        steps = self.measures.latest.get(STEPS, 0)
        self.train()
        self.train_until(lambda: self.measures.latest[STEPS] > steps, f"training to go on after {name}")
        self.workers.update(load.workers())
        seconds = time.monotonic() - killed_at
        print(
            f"  all at work again after {seconds:.0f} s; {load.replayed()} episodes were played again",
            flush=True,
        )
        report_metrics(
            {f"{name}/recovery_seconds": Metric(seconds, "s", "lower"), f"{name}/sessions": Metric(sessions)}
        )

    def kill_servers(self, runner: Worker, load: SessionLoad) -> Callable[[], bool]:
        runners, lost = self._runners(), self.measures.unscored.get("lost", 0)
        faults.kill_servers_of(runner)
        faults.kill_servers_of(load.workers()[0])

        def was_felt() -> bool:
            if self._runners() != runners:
                raise RollmarkError("a lost server took its env runner with it")
            return self.measures.unscored.get("lost", 0) > lost and load.replayed() > 0

        return was_felt

    def kill_actors(self, runner: Worker, load: SessionLoad) -> Callable[[], bool]:
        faults.kill_actor(runner)
        faults.kill_actor(load.workers()[0])
        return lambda: runner not in self._runners() and load.replayed() > 0

    def kill_node(self, runner: Worker, load: SessionLoad) -> Callable[[], bool]:
        report_node_kill()
        faults.kill_node_of(runner)
        return lambda: not any(node["Alive"] for node in ray.nodes() if node["NodeID"] == runner.node)

    def train_until(self, condition: Callable[[], bool], what: str) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not condition():
            if time.monotonic() > deadline:
                raise RollmarkError(f"waited {PATIENCE_SECONDS} s in vain for {what}")
            self.train()
            time.sleep(PAUSE_SECONDS)

    def train(self) -> None:
        self.measures.add(self._algorithm.train(), time.monotonic() - self._began)

    def _runners(self) -> list[Worker]:
        """The env runners that answer."""
        group = self._algorithm.env_runner_group
        runners: list[Worker] = group.foreach_env_runner(lambda _: Worker.this(), local_env_runner=False)
        self.workers.update(runners)
        return sorted(runners)


Kill = Callable[[Worker, SessionLoad], Callable[[], bool]]


@contextmanager
def _head_reserved() -> Iterator[None]:
    """So that every actor runs on a node that may be killed."""
    [head] = [node["Resources"] for node in ray.nodes() if ON_THE_HEAD.keys() & node["Resources"].keys()]
    group = ray.util.placement_group([{"CPU": head.get("CPU", 0), **ON_THE_HEAD}])
    try:
        if not group.wait(PATIENCE_SECONDS):
            raise RollmarkError("something still holds the head's CPUs")
        yield
    finally:
        ray.util.remove_placement_group(group)


def _require_nothing_left(workers: set[Worker], marker: str) -> None:
    deadline = time.monotonic() + 60
    while True:
        left = faults.survivors(workers, marker)
        if held := ray.cluster_resources()["CPU"] - ray.available_resources().get("CPU", 0):
            left.append(f"{held:g} reserved CPUs")
        if not left or time.monotonic() > deadline:
            break
        time.sleep(1)
    report_metric("leaks", len(left), direction="lower")
    if left:
        raise RollmarkError(f"still there a minute after the drill: {', '.join(left)}")
    print(f"nothing is left of {len(workers)} actors and their servers", flush=True)
