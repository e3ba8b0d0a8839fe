"""Real trainers, none of which knows that it talks to a gateway."""

import asyncio
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.agents.model.test_trl_environment import COUNTING, grpo_parts
from tests.envs.support import RIGHT
from tests.serving.support import quirky_spec, serving
from tests.support import rollmark_json

pytestmark = pytest.mark.slow


@pytest.mark.timeout(1800)
def test_trls_grpo_trains_through_the_stock_client(tmp_path):
    import torch
    from datasets import Dataset
    from openenv import GenericEnvClient
    from trl import GRPOTrainer

    clients, rewards = [], []

    class Abacus:
        def __init__(self):
            clients.append(GenericEnvClient(base_url=served.url).sync())
            self._client, self._number = clients[-1], len(clients)

        def reset(self, seed, **_):
            # So small a model always adds 2. A group's rewards differ only if its goals do.
            self._result, self._reward = self._client.reset(seed=seed + self._number), 0.0
            return json.dumps(self._result.observation)

        def act(self, amount: int) -> str:
            """Adds beads.

            Args:
                amount: How many.
            """
            if not self._result.done:
                self._result = self._client.step({"amount": amount})
                self._reward += self._result.reward or 0
            return json.dumps(self._result.observation)

        def get_reward(self):
            rewards.append(self._reward)
            return self._reward

    model, tokenizer, settings, prompt = grpo_parts(tmp_path / "run")
    trained = model.model.layers[-1].mlp.down_proj.weight
    before = trained.detach().clone()
    with serving(COUNTING, "--sessions", 8, "--out", tmp_path / "out") as served:
        rows = Dataset.from_list([{"prompt": prompt, "seed": seed} for seed in range(2)])
        GRPOTrainer(
            model, args=settings, processing_class=tokenizer, train_dataset=rows, environment_factory=Abacus
        ).train()
        assert served.metric("sessions") >= settings.num_generations
        for client in clients:
            client.close()
        assert served.stop() == 0
    assert not torch.equal(trained, before)
    seen = rollmark_json("inspect", tmp_path / "out")
    assert seen["scored"] * seen["score_mean"] == pytest.approx(sum(rewards)) and sum(rewards) > 0


@pytest.mark.timeout(1800)
def test_verifiers_plays_its_openenv_tasks(tmp_path):
    """It gets a virtual environment of its own. ROLLMARK_TEST_VERIFIERS may name one that has it."""
    if not (venv := os.environ.get("ROLLMARK_TEST_VERIFIERS")):
        uv, venv = [sys.executable, "-m", "uv", "--quiet"], tmp_path / "venv"
        subprocess.run([*uv, "venv", "--python", sys.executable, venv], check=True)
        packages = ["verifiers[openenv]==0.4.0"]  # it rules out the newest OpenEnv, and brings its own
        packages += ["renderers==0.1.12"]  # it allows later ones, which lack a name that it imports
        subprocess.run([*uv, "pip", "install", "--python", venv, *packages], check=True)
    with serving(quirky_spec("lone"), "--sessions", 4) as served:
        command = [Path(venv, "bin", "python"), Path(__file__).with_name("verifiers_player.py"), served.url]
        printed = subprocess.run(command, stdout=subprocess.PIPE, check=True, cwd=tmp_path).stdout
        assert json.loads(printed.splitlines()[-1]) == [3, 2, 1] * 4
        served.wait_for("sessions", 0)


@pytest.mark.timeout(900)
def test_a_session_survives_a_generation_that_blocks_its_client_for_ten_minutes():
    from openenv import GenericEnvClient

    async def play(url):
        async with GenericEnvClient(base_url=url) as client:
            await client.reset(start=1)
            time.sleep(600)  # so the client answers no ping
            return await client.step(RIGHT)

    with serving(quirky_spec("lone"), "--sessions", 1) as served:
        assert asyncio.run(play(served.url)).observation["position"] == 2
