"""Keeps RLlib's modules to the legal actions.

The mask rides at the end of the observation, so that replay buffers, sequences and devices carry it with no
further code. It is 1 where an action is illegal, so the zeros that pad a sequence forbid nothing.
"""

import math
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from ray.rllib.algorithms import AlgorithmConfig
from ray.rllib.algorithms.appo.torch.default_appo_torch_rl_module import DefaultAPPOTorchRLModule
from ray.rllib.algorithms.bc.torch.default_bc_torch_rl_module import DefaultBCTorchRLModule
from ray.rllib.algorithms.dqn.default_dqn_rl_module import QF_PREDS
from ray.rllib.algorithms.dqn.torch.default_dqn_torch_rl_module import DefaultDQNTorchRLModule
from ray.rllib.algorithms.ppo.torch.default_ppo_torch_rl_module import DefaultPPOTorchRLModule
from ray.rllib.algorithms.sac import sac_learner
from ray.rllib.algorithms.sac.torch.default_sac_torch_rl_module import DefaultSACTorchRLModule
from ray.rllib.connectors.env_to_module.observation_preprocessor import SingleAgentObservationPreprocessor
from ray.rllib.core.columns import Columns
from ray.rllib.core.models.base import ENCODER_OUT
from ray.rllib.core.rl_module.apis import TARGET_NETWORK_ACTION_DIST_INPUTS
from ray.rllib.core.rl_module.rl_module import RLModuleSpec

from rollmark.learning.training.attention import AttentionModule, Batch

# Its probability is exactly 0, it fits half precision, and unlike -inf it gives no NaN in an entropy.
ILLEGAL_LOGIT = -1e4


def with_mask(observation: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """A vector gets a place for each action, and an image as many channels as those take."""
    *pixels, _ = observation.shape
    illegal = np.zeros((*pixels, _added_width(observation.shape, mask.size)), np.float32)
    illegal.reshape(-1)[: mask.size] = mask == 0
    return np.concatenate([observation, illegal], -1, dtype=np.float32)


def space_with_mask(observations: Any, actions: Any) -> gym.spaces.Box:
    *pixels, width = observations.shape
    return gym.spaces.Box(-np.inf, np.inf, (*pixels, width + _added_width(observations.shape, actions.n)))


def _added_width(shape: tuple[int, ...], actions: int) -> int:
    return math.ceil(actions / math.prod(shape[:-1]))


class AppendMask(SingleAgentObservationPreprocessor):
    """Comes last, since a filter must not scale the mask."""

    def recompute_output_observation_space(self, observations: Any, actions: Any) -> gym.spaces.Box:
        return space_with_mask(observations, actions)

    def preprocess(self, observation: np.ndarray, episode: Any) -> np.ndarray:
        mask = episode.get_infos(-1).get("action_mask")
        return with_mask(observation, np.ones(self.input_action_space.n) if mask is None else mask)


class _Masked:
    observation_space: Any
    action_space: Any

    def illegal(self, observations: torch.Tensor) -> torch.Tensor:
        """[..., actions], on the device of the observations."""
        shape, actions = self.observation_space.shape, int(self.action_space.n)
        return observations[..., -_added_width(shape, actions) :].flatten(-len(shape))[..., :actions] > 0

    def masked(self, outputs: Batch, batch: Batch, key: str = Columns.ACTION_DIST_INPUTS) -> Batch:
        return outputs | {key: outputs[key].masked_fill(self.illegal(batch[Columns.OBS]), ILLEGAL_LOGIT)}


class _MaskedLogits(_Masked):
    def _forward(self, batch: Batch, **options: Any) -> Batch:
        return self.masked(super()._forward(batch, **options), batch)  # type: ignore[misc]

    def _forward_train(self, batch: Batch, **options: Any) -> Batch:
        return self.masked(super()._forward_train(batch, **options), batch)  # type: ignore[misc]


class _MaskedTarget(_MaskedLogits):
    def forward_target(self, batch: Batch) -> Batch:
        outputs = super().forward_target(batch)  # type: ignore[misc]
        return self.masked(outputs, batch, TARGET_NETWORK_ACTION_DIST_INPUTS)


class MaskedPPO(_MaskedLogits, DefaultPPOTorchRLModule):
    """Also IMPALA's and MARWIL's."""


class MaskedAPPO(_MaskedTarget, DefaultAPPOTorchRLModule):
    pass


class MaskedAttention(_MaskedTarget, AttentionModule):
    pass


class MaskedBC(_MaskedLogits, DefaultBCTorchRLModule):
    pass


class MaskedDQN(_Masked, DefaultDQNTorchRLModule):
    """RLlib neither explores an action worth -inf, nor takes it for the next step's best."""

    def compute_q_values(self, batch: Batch) -> Batch:
        return self._legal_values(super().compute_q_values(batch), batch)

    def forward_target(self, batch: Batch) -> Batch:
        return self._legal_values(super().forward_target(batch), batch)

    def _legal_values(self, outputs: Batch, batch: Batch) -> Batch:
        values = outputs[QF_PREDS]
        # It passes over a value of exactly 0 too, and raises if that was the only legal action's.
        values = torch.where(values == 0, values + torch.finfo(values.dtype).tiny, values)
        return outputs | {QF_PREDS: values.masked_fill(self.illegal(batch[Columns.OBS]), -torch.inf)}


class MaskedSAC(_Masked, DefaultSACTorchRLModule):
    def _forward_inference(self, batch: Batch) -> Batch:
        return self.masked(super()._forward_inference(batch), batch)

    def _forward_train(self, batch: Batch) -> Batch:
        """RLlib would take the logarithm of a probability of 0, so the policy is worked out again here."""
        outputs = super()._forward_train(batch)
        for column, probabilities, logarithms in (
            (Columns.OBS, sac_learner.ACTION_PROBS, sac_learner.ACTION_LOG_PROBS),
            (Columns.NEXT_OBS, sac_learner.ACTION_PROBS_NEXT, sac_learner.ACTION_LOG_PROBS_NEXT),
        ):
            illegal = self.illegal(batch[column])
            logits = self.pi(self.pi_encoder({Columns.OBS: batch[column]})[ENCODER_OUT])
            logits = logits.masked_fill(illegal, ILLEGAL_LOGIT)
            outputs[probabilities] = logits.softmax(-1)
            outputs[logarithms] = logits.log_softmax(-1).masked_fill(illegal, 0)
        return outputs


# APPO's module is a kind of PPO's, so it comes first.
_MASKED_FORMS = {
    DefaultAPPOTorchRLModule: MaskedAPPO,
    DefaultPPOTorchRLModule: MaskedPPO,
    AttentionModule: MaskedAttention,
    DefaultBCTorchRLModule: MaskedBC,
    DefaultDQNTorchRLModule: MaskedDQN,
    DefaultSACTorchRLModule: MaskedSAC,
}


def use_masked_module(config: AlgorithmConfig) -> None:
    plain = config.rl_module_spec.module_class
    masked = next(form for base, form in _MASKED_FORMS.items() if issubclass(plain, base))
    config.rl_module(rl_module_spec=RLModuleSpec(module_class=masked))


def infer_within_mask(module: Any, batch: Batch, mask: np.ndarray | None) -> Batch:
    """The outputs for one observation. A module that was trained without masks is held to them too."""
    outputs = module.forward_inference(batch)
    if mask is None or isinstance(module, _Masked):
        return outputs
    is_dqn = isinstance(module, DefaultDQNTorchRLModule)
    scores = module.compute_q_values(batch)[QF_PREDS] if is_dqn else outputs[Columns.ACTION_DIST_INPUTS]
    scores = scores.masked_fill(torch.as_tensor(mask == 0, device=scores.device), -torch.inf)
    if is_dqn:
        return outputs | {Columns.ACTIONS: scores.argmax(-1)}
    return outputs | {Columns.ACTION_DIST_INPUTS: scores}
