"""RLlib's CQL learner, with `bc_iters` counted over the whole of training."""

from typing import Any

from ray.rllib.algorithms.cql.torch.cql_torch_learner import CQLTorchLearner


class CqlLearner(CQLTorchLearner):
    """RLlib counts updates in a metric that each iteration clears, so its CQL may only ever clone."""

    _updates = 0
    _after_cloning: Any = None

    def compute_loss_for_module(self, *, config: Any, **arguments: Any) -> Any:
        self._updates += 1
        if self._after_cloning is None and self._updates >= config.bc_iters:
            self._after_cloning = config.copy(copy_frozen=False).training(bc_iters=0)
        config = config if self._after_cloning is None else self._after_cloning
        return super().compute_loss_for_module(config=config, **arguments)
