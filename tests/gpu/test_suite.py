"""A suite whose template asks for a GPU, run as a user runs it."""

import pytest
import torch

from tests.support import commit, rollmark_json

pytestmark = [pytest.mark.gpu, pytest.mark.integration]

PROJECT = {
    "release_tests.yaml": """
- name: on_a_gpu
  cluster: {compute_template: one_gpu.yaml}
  run: {script: rollmark learn ppo.yaml}
""",
    "one_gpu.yaml": "head_node_type: {name: head, instance_type: g4dn.xlarge}\nworker_node_types: []\n",
    "ppo.yaml": """
ppo:
  env: gym:CartPole-v1
  run: PPO
  seeds: 1
  pass_criteria: {episode_return_mean: 50}
  stop: {timesteps_total: 40000}
  config: {num_gpus_per_learner: 1, num_env_runners: 0, num_envs_per_env_runner: 16, lr: 0.001}
""",
}


def test_a_run_trains_on_the_gpu_and_its_record_names_the_model(tmp_path):
    commit(tmp_path, {**PROJECT, ".gitignore": ".rollmark/\n"})
    [record] = rollmark_json("run", "--no-skips", cwd=tmp_path)
    assert (record["status"], record["cluster"]["gpus"]) == ("passed", 1)
    model = record["cluster"]["hardware"].partition("1 GPU (")[2].partition(")")[0]
    assert model and model in torch.cuda.get_device_name()
