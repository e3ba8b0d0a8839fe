import numpy as np
import pytest
import torch
from gymnasium import spaces

from rollmark.learning.training.attention import AttentionModule

pytestmark = pytest.mark.integration

MEMORY = 3


def module():
    torch.manual_seed(0)
    config = {"attention_memory_inference": MEMORY, "attention_num_transformer_units": 2}
    return AttentionModule(
        observation_space=spaces.Box(-9, 9, (2,)), action_space=spaces.Discrete(3), model_config=config
    )


def logits(attention, observations, steps_at_once):
    state, outputs = {"memory": torch.tensor(attention.get_initial_state()["memory"])[None]}, []
    for chunk in observations.split(steps_at_once):
        output = attention.forward_inference({"obs": chunk[None], "state_in": state})
        state = output["state_out"]
        outputs.append(output["action_dist_inputs"][0])
    return torch.cat(outputs).numpy()


def test_a_sampler_and_a_learner_see_the_same():
    attention, observations = module(), torch.randn(10, 2)
    np.testing.assert_allclose(
        logits(attention, observations, 1), logits(attention, observations, 7), atol=1e-5
    )


def test_an_observation_counts_for_as_long_as_the_memory_and_never_earlier():
    attention, observations = module(), torch.randn(10, 2)
    other = observations.clone()
    other[4] += 1
    differs = np.abs(logits(attention, observations, 10) - logits(attention, other, 10)).max(1) > 1e-6
    assert list(np.flatnonzero(differs)) == list(range(4, 4 + MEMORY + 1))
