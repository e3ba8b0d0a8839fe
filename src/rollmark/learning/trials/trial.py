"""Trains one seed of one experiment."""

import gc
import math
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from ray.rllib.algorithms import Algorithm

from rollmark.errors import RollmarkError
from rollmark.learning.measures import EVALUATION, OF_EPISODES, RATES, RETURN, STEPS, Measures
from rollmark.learning.ray_private import learners_on_loopback, seed_replay_buffer
from rollmark.learning.resolve import ResolvedExperiment
from rollmark.learning.results import TrialResult, reaches

MAX_CURVE_POINTS = 200
SEED_SPACING = 10_000  # RLlib adds a runner's number to the seed, which must not give the next trial's
STALL_SECONDS = 900  # RLlib restarts failing env runners for ever, and no limit on steps would come


class Trial:
    """One seed's algorithm, and what has been measured of it."""

    def __init__(self, experiment: ResolvedExperiment, algorithm: Algorithm, seed: int) -> None:
        config = experiment.config
        self.algorithm = algorithm
        self.measures = Measures(config.metrics_num_episodes_for_smoothing, offline=config.is_offline)
        self._experiment, self._seed = experiment, seed
        self._began = time.monotonic()

    def iterate(self) -> None:
        self.measures.add(self.algorithm.train(), time.monotonic() - self._began)
        if self.measures.stalled_seconds() > STALL_SECONDS:
            raise RollmarkError(f"no step for {STALL_SECONDS} s; the log shows why its env runners fail")

    def finish(self, on_iteration: Callable[[Measures], None] = lambda _: None) -> TrialResult:
        experiment, measures = self._experiment, self.measures
        while not self._is_over():
            self.iterate()
            on_iteration(measures)
        on_evaluation = experiment.config.is_offline or EVALUATION + RETURN in experiment.criteria
        curve = measures.curves[EVALUATION + RETURN if on_evaluation else RETURN]
        every = math.ceil(len(curve) / MAX_CURVE_POINTS) or 1
        first = (len(curve) - 1) % every  # so that the last point is kept
        faults = measures.too_many_faults()
        return TrialResult(
            self._seed,
            measures.latest,
            curve[first::every],
            measures.unscored,
            error=faults.reason if faults else None,
            infra_fault=bool(faults and faults.all_lost),
            returns=measures.returns,
            causes=measures.causes,
            unsettled=self._unsettled(),
        )

    def _unsettled(self) -> dict[str, str]:
        config, unsettled = self._experiment.config, self.measures.unsettled()
        cloning_steps = getattr(config, "bc_iters", 0) * config.total_train_batch_size
        if cloning_steps and self.measures.latest.get(STEPS, 0) <= cloning_steps:
            reason = (
                f"only cloned its input, as CQL does for its first {config.bc_iters:,} updates; "
                "let it run longer, or lower config.bc_iters"
            )
            unsettled |= {EVALUATION + name: reason for name in OF_EPISODES}
        return unsettled

    def _is_over(self) -> bool:
        """At a `stop` limit, or once the criteria are met. Criteria on speed alone do not end a trial."""
        experiment, measures = self._experiment, self.measures
        unsettled = self._unsettled()

        def reached(name: str, threshold: float) -> bool:
            return name not in unsettled and reaches(measures.latest.get(name, math.nan), threshold)

        if any(reached(name, limit) for name, limit in experiment.stop.items()):
            return True
        if experiment.is_compared or set(experiment.criteria) <= set(RATES) or measures.too_many_faults():
            return False
        return all(reached(name, threshold) for name, threshold in experiment.criteria.items())


@contextmanager
def open_trial(experiment: ResolvedExperiment, seed: int) -> Iterator[Trial]:
    config = experiment.config.copy(copy_frozen=False).debugging(seed=rllib_seed(seed))
    with ExitStack() as cleanup:
        if config.num_learners:
            cleanup.enter_context(learners_on_loopback())
        algorithm = config.build_algo()
        cleanup.callback(shutil.rmtree, algorithm.logdir, ignore_errors=True)  # it is made in the user's home
        cleanup.callback(algorithm.stop)
        if config.num_learners:  # each would take a second to exit, in search of garbage among its imports
            algorithm.learner_group.foreach_learner(lambda _: gc.freeze())
        seed_replay_buffer(algorithm, config.seed)
        yield Trial(experiment, algorithm, seed)


def rllib_seed(seed: int) -> int:
    return seed * SEED_SPACING % (2**31 - 1)  # NumPy takes 32 bits
