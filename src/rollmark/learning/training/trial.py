"""Trains one seed of one experiment."""

import math
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from ray.rllib.algorithms import Algorithm, AlgorithmConfig

from rollmark.errors import RollmarkError
from rollmark.learning.checkpoint_policy import pack_checkpoint
from rollmark.learning.config.plan import Plan
from rollmark.learning.measures import EVALUATION, RATES, RETURN, Measures
from rollmark.learning.ray_private import learners_on_loopback
from rollmark.learning.verdict import Outcome

MAX_CURVE_POINTS = 200
STALL_SECONDS = 900  # RLlib restarts failing env runners for ever, and no limit on steps would come


def train(
    plan: Plan,
    seed: int,
    *,
    keep_checkpoint: bool = False,
    on_iteration: Callable[[Measures], None] | None = None,
) -> Outcome:
    config = plan.config.copy(copy_frozen=False).debugging(seed=seed)
    measures = Measures(config.metrics_num_episodes_for_smoothing, offline=config.is_offline)
    with running(config) as algorithm:
        began = time.monotonic()
        while not is_over(plan, measures):
            measures.add(algorithm.train(), time.monotonic() - began)
            if measures.stalled_seconds() > STALL_SECONDS:
                raise RollmarkError(f"no step for {STALL_SECONDS} s; the log shows why its env runners fail")
            if on_iteration:
                on_iteration(measures)
        return outcome_of(plan, seed, measures, pack_checkpoint(algorithm) if keep_checkpoint else None)


def outcome_of(plan: Plan, seed: int, measures: Measures, checkpoint: bytes | None = None) -> Outcome:
    on_evaluation = plan.config.is_offline or EVALUATION + RETURN in plan.criteria
    curve = measures.curves[EVALUATION + RETURN if on_evaluation else RETURN]
    every = math.ceil(len(curve) / MAX_CURVE_POINTS) or 1
    return Outcome(
        seed,
        measures.latest,
        curve[::-every][::-1],
        measures.unscored,
        error=measures.mostly_faults(),
        infra_fault=set(measures.unscored) == {"lost"},
        checkpoint=checkpoint,
    )


@contextmanager
def running(config: AlgorithmConfig) -> Iterator[Algorithm]:
    with ExitStack() as cleanup:
        if config.num_learners:
            cleanup.enter_context(learners_on_loopback())
        algorithm = config.build_algo()
        cleanup.callback(shutil.rmtree, algorithm.logdir, ignore_errors=True)  # it is made in the user's home
        cleanup.callback(algorithm.stop)
        yield algorithm


def is_over(plan: Plan, measures: Measures) -> bool:
    """At a `stop` limit, or once the criteria are met. Criteria on speed alone do not cut a trial short."""

    def reached(name: str, threshold: float) -> bool:
        return measures.is_settled(name) and measures.latest.get(name, math.nan) >= threshold

    if any(reached(name, limit) for name, limit in plan.stop.items()):
        return True
    return bool(set(plan.criteria) - set(RATES)) and all(reached(*one) for one in plan.criteria.items())
