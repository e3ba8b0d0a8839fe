"""Trains beside more and more rollout sessions, while servers, actors and a node are killed."""

import math
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import ray

from rollmark import phrasing
from rollmark.errors import RollmarkError, UsageError
from rollmark.learning.chaos import faults
from rollmark.learning.chaos.faults import WorkerProcess
from rollmark.learning.chaos.session_load import SessionLoad
from rollmark.learning.config.experiment import Experiment
from rollmark.learning.config.sizing import Capacity
from rollmark.learning.measures import STEPS
from rollmark.learning.ray_private import ON_THE_HEAD
from rollmark.learning.report import note, report_results
from rollmark.learning.resolve import resolve_experiments
from rollmark.learning.results import ExperimentResult, judge
from rollmark.learning.trials.trial import Trial, open_trial
from rollmark.metrics import comparison_pair, report_metric, report_node_kill
from rollmark.system.deadline import Deadline, wait_for

PATIENCE_SECONDS = 300
PAUSE_SECONDS = 0.5  # between iterations, which leaves a small machine time to start what was killed
SESSIONS_PER_ACTOR = 64
MIN_WORKER_NODES = 3


def run_chaos(experiment: Experiment, sessions: Sequence[int]) -> ExperimentResult:
    """`sessions` is the rollouts' load in each of three stages. Raises if anything stays down, or leaks."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    worker_cpus = sorted(node.get("CPU", 0) for node in nodes if not ON_THE_HEAD.keys() & node.keys())
    if len(worker_cpus) < MIN_WORKER_NODES:
        raise UsageError(f"chaos needs {MIN_WORKER_NODES} nodes besides the head, not {len(worker_cpus)}")
    # Samplers and rollouts each get half of what is left when the largest node is gone.
    half = int(sum(worker_cpus[:-1]) // 2)
    resolution = resolve_experiments([experiment], Capacity(cpus=half + 1, gpus=0))
    for text in resolution.notes:
        note(text)
    if not any(one.config.num_env_runners for one in resolution.runnable):
        cause = resolution.skipped.get(experiment.name, "it has no env runner to kill")
        raise UsageError(f"{experiment.place()}: {experiment.name} cannot train under chaos: {cause}")
    [resolved], marker = resolution.runnable, secrets.token_hex(8)
    env = resolved.config.env_config["env"]
    spec = env.spec.model_copy(update={"env_vars": {**env.spec.env_vars, faults.MARKER: marker}})
    resolved.config.env_config = {"env": replace(env, spec=spec)}

    # The clock times the kills, so no budget of steps is fair to both sides. The threshold stays the test.
    pair = comparison_pair()
    with _head_reserved(), open_trial(resolved, resolved.seeds[0] if pair is None else pair) as trial:
        chaos = _Chaos(trial)
        kills = (chaos.kill_servers, chaos.kill_actors, chaos.kill_node)
        for count, kill in zip(sessions, kills, strict=True):
            actors = min(half, math.ceil(count / SESSIONS_PER_ACTOR))
            with SessionLoad(spec, count, actors) as load:
                chaos.stage(load, count, actors, kill)
            if wrong := load.miscounted():
                raise RollmarkError(
                    f"{phrasing.count(wrong, 'episode')} at {phrasing.count(count, 'session')} "
                    "did not get exactly one score"
                )
        result = judge(resolved.name, resolved.criteria, [trial.finish()])
    _require_nothing_left(chaos.workers, marker)
    report_results([result])
    return result


class _Chaos:
    """Each kill returns a check that it had an effect, so that one which missed cannot pass."""

    def __init__(self, trial: Trial) -> None:
        self.trial, self.measures = trial, trial.measures
        self.workers: set[WorkerProcess] = set()

    def stage(self, load: SessionLoad, sessions: int, actors: int, kill: "Kill") -> None:
        name = kill.__name__
        self.train_until(
            lambda: len(load.workers()) == actors, f"{phrasing.count(sessions, 'session')} to play"
        )
        killed_at, runner = time.monotonic(), self._runners()[0]
        print(f"{phrasing.count(sessions, 'session')}: {name.replace('_', ' ')}", flush=True)
        was_felt = kill(runner, load)
        self.train_until(was_felt, f"any sign of {name}")
        played = len(load.played)
        self.train_until(
            lambda: (
                len(self._runners()) == self.trial.algorithm.config.num_env_runners
                and len(load.workers(since=played)) >= actors
            ),
            f"recovery from {name}",
        )
        steps = self.measures.latest.get(STEPS, 0)
        self.trial.iterate()
        self.train_until(lambda: self.measures.latest[STEPS] > steps, f"training to go on after {name}")
        self.workers.update(load.workers())
        seconds = time.monotonic() - killed_at
        again = load.replayed()
        print(
            f"  all at work again after {seconds:.0f} s; {phrasing.count(again, 'episode')} played again",
            flush=True,
        )
        report_metric(f"{name}/recovery_seconds", seconds, unit="s", direction="lower")
        report_metric(f"{name}/sessions", sessions)

    def kill_servers(self, runner: WorkerProcess, load: SessionLoad) -> Callable[[], bool]:
        runners, lost = self._runners(), self.measures.unscored.get("lost", 0)
        faults.kill_servers_of(runner)
        faults.kill_servers_of(load.workers()[0])

        def was_felt() -> bool:
            if self._runners() != runners:
                raise RollmarkError("a lost server took its env runner with it")
            return self.measures.unscored.get("lost", 0) > lost and load.replayed() > 0

        return was_felt

    def kill_actors(self, runner: WorkerProcess, load: SessionLoad) -> Callable[[], bool]:
        faults.kill_actor(runner)
        faults.kill_actor(load.workers()[0])
        return lambda: runner not in self._runners() and load.replayed() > 0

    def kill_node(self, runner: WorkerProcess, load: SessionLoad) -> Callable[[], bool]:
        report_node_kill()
        faults.kill_node_of(runner)
        return lambda: not any(node["Alive"] for node in ray.nodes() if node["NodeID"] == runner.node)

    def train_until(self, condition: Callable[[], bool], what: str) -> None:
        deadline = Deadline(PATIENCE_SECONDS)
        while not condition():
            if deadline.passed:
                raise RollmarkError(f"waited {PATIENCE_SECONDS} s in vain for {what}")
            self.trial.iterate()
            time.sleep(PAUSE_SECONDS)

    def _runners(self) -> list[WorkerProcess]:
        """The env runners that answer."""
        group = self.trial.algorithm.env_runner_group
        runners: list[WorkerProcess] = group.foreach_env_runner(
            lambda _: WorkerProcess.this(), local_env_runner=False
        )
        self.workers.update(runners)
        return sorted(runners)


Kill = Callable[[WorkerProcess, SessionLoad], Callable[[], bool]]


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


def _require_nothing_left(workers: set[WorkerProcess], marker: str) -> None:
    def leftovers() -> list[str]:
        found = faults.survivors(workers, marker)
        held = ray.cluster_resources()["CPU"] - ray.available_resources().get("CPU", 0)
        return [*found, f"{phrasing.count(held, 'reserved CPU')}"] if held else found

    left = [] if wait_for(lambda: not leftovers(), 60, every=1) else leftovers()
    report_metric("leaks", len(left), direction="lower")
    if left:
        raise RollmarkError(f"still there a minute after training: {', '.join(left)}")
    print(f"nothing is left of {phrasing.count(len(workers), 'actor')} and their servers", flush=True)
