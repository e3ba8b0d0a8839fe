"""An RLModule that attends over the latest observations. It serves PPO, APPO and IMPALA."""

from typing import Any

import numpy as np
import torch
from ray.rllib.core.columns import Columns
from ray.rllib.core.learner.utils import make_target_network
from ray.rllib.core.rl_module.apis import (
    TARGET_NETWORK_ACTION_DIST_INPUTS,
    InferenceOnlyAPI,
    TargetNetworkAPI,
    ValueFunctionAPI,
)
from ray.rllib.core.rl_module.torch import TorchRLModule
from torch import nn

from rollmark.learning.config.settings import ATTENTION_DEFAULTS

Batch = dict[str, Any]


class AttentionBlock(nn.Module):
    """Refines one query by what it finds in a window."""

    def __init__(self, width: int, heads: int, hidden: int) -> None:
        super().__init__()
        self.heads = heads
        self.to_query = nn.Linear(width, width)
        self.to_key_and_value = nn.Linear(width, 2 * width)
        self.mix = nn.Sequential(nn.Linear(2 * width, hidden), nn.Tanh(), nn.Linear(hidden, width))

    def forward(self, query: torch.Tensor, window: torch.Tensor, empty: torch.Tensor) -> torch.Tensor:
        """Shapes: query [..., width], window [..., slots, width], empty [..., slots]."""
        asked = self.to_query(query).unflatten(-1, (1, self.heads, -1))
        keys, values = self.to_key_and_value(window).unflatten(-1, (2, self.heads, -1)).unbind(-3)
        scores = (asked * keys).sum(-1) / keys.shape[-1] ** 0.5
        weights = scores.masked_fill(empty.unsqueeze(-1), -torch.inf).softmax(-2)
        found = (weights.unsqueeze(-1) * values).sum(-3).flatten(-2)
        return query + self.mix(torch.cat([query, found], -1))


class WindowEncoder(nn.Module):
    """Encodes each step from its own observation and the `memory` before it.

    The state is those raw observations, not activations, so it cannot go stale as the weights change.
    """

    def __init__(self, inputs: int, config: dict[str, Any]) -> None:
        super().__init__()
        width, self.memory = config["attention_dim"], config["attention_memory_inference"]
        self.embed = nn.Linear(inputs, width)
        self.embed_change = nn.Linear(inputs, width, bias=False)
        self.positions = nn.Parameter(0.1 * torch.randn(self.memory + 1, width))
        self.blocks = nn.ModuleList(
            AttentionBlock(width, config["attention_num_heads"], config["attention_position_wise_mlp_dim"])
            for _ in range(config["attention_num_transformer_units"])
        )

    def forward(self, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        """Returns embeddings [sequences, steps, width], and the memory after the last step."""
        now = batch[Columns.OBS].float().flatten(2)
        # A last column of ones tells a real observation from a slot that the episode has yet to fill.
        history = torch.cat([batch[Columns.STATE_IN]["memory"], nn.functional.pad(now, (0, 1), value=1)], 1)
        windows = history.unfold(1, self.memory + 1, 1).transpose(-1, -2)
        past, empty = windows[..., :-1], windows[..., -1] == 0
        # Each slot says how far things have moved since; the query holds where they are.
        window = self.embed_change(now.unsqueeze(-2) - past) + self.positions
        query = self.embed(now)
        for block in self.blocks:
            query = block(query, window, empty)
        return query.tanh(), history[:, history.shape[1] - self.memory :]


class AttentionModule(TorchRLModule, InferenceOnlyAPI, ValueFunctionAPI, TargetNetworkAPI):
    def setup(self) -> None:
        config = ATTENTION_DEFAULTS | self.model_config
        self.inputs = int(np.prod(self.observation_space.shape))
        outputs = int(self.get_train_action_dist_cls().required_input_dim(self.action_space))
        self.encoder = WindowEncoder(self.inputs, config)
        self.policy_head = nn.Linear(config["attention_dim"], outputs)
        self.value_head = nn.Linear(config["attention_dim"], 1)

    def get_initial_state(self) -> dict[str, np.ndarray]:
        return {"memory": np.zeros((self.encoder.memory, self.inputs + 1), np.float32)}

    def _forward(self, batch: Batch, **_: Any) -> Batch:
        outputs = self._forward_train(batch)
        del outputs[Columns.EMBEDDINGS]  # a sampler would store them with every step
        return outputs

    def _forward_train(self, batch: Batch, **_: Any) -> Batch:
        embeddings, memory = self.encoder(batch)
        return {
            Columns.ACTION_DIST_INPUTS: self.policy_head(embeddings),
            Columns.EMBEDDINGS: embeddings,
            Columns.STATE_OUT: {"memory": memory},
        }

    def compute_values(self, batch: Batch, embeddings: torch.Tensor | None = None) -> torch.Tensor:
        return self.value_head(self.encoder(batch)[0] if embeddings is None else embeddings).squeeze(-1)

    # APPO compares the policy with a lagging copy.
    def make_target_networks(self) -> None:
        self.lagging = nn.ModuleList(map(make_target_network, (self.encoder, self.policy_head)))

    def get_target_network_pairs(self) -> list[tuple[nn.Module, nn.Module]]:
        return list(zip((self.encoder, self.policy_head), self.lagging, strict=True))

    def forward_target(self, batch: Batch) -> Batch:
        encoder, policy_head = self.lagging
        return {TARGET_NETWORK_ACTION_DIST_INPUTS: policy_head(encoder(batch)[0])}

    def get_non_inference_attributes(self) -> list[str]:
        return ["value_head", "lagging"]
