"""A rollout and checkpoints that commit a7dcef3 wrote: they open and play."""

import json
import pickle
import shutil
from pathlib import Path

import gymnasium
import pyarrow.parquet as pq
import pytest

from rollmark.envs.spec import load_spec
from rollmark.learning.checkpoint_policy import CheckpointPolicy
from tests.released.support import holds, unpacked
from tests.support import rollmark, rollmark_json

pytestmark = pytest.mark.integration

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory):
    return unpacked(HERE / "checkpoints.tar.xz", tmp_path_factory.mktemp("checkpoints"))


@pytest.fixture
def project(tmp_path):
    for name in ("doors", "rollout"):
        shutil.copytree(HERE / name, tmp_path / name)
    return tmp_path


def policy(checkpoint, env):
    return CheckpointPolicy(checkpoint).load(load_spec(env), {})(0, {})


def test_inspect_shows_what_that_release_showed(project):
    then = json.loads((HERE / "inspect.json").read_bytes())
    assert holds(rollmark_json("inspect", "rollout", cwd=project), then)


def test_the_rollout_replays(project):
    done = rollmark("replay", "rollout", cwd=project)
    assert done.returncode == 0, done.stdout + done.stderr


def test_every_pickle_loads(checkpoints):
    loaded = [pickle.loads(file.read_bytes()) for file in checkpoints.rglob("*.pkl")]
    assert len(loaded) == 50


def test_a_checkpoint_plays_through_its_observation_filter(checkpoints):
    act, steps = policy(checkpoints / "filtered", "gym:CartPole-v1"), 0
    with gymnasium.make("CartPole-v1") as game:
        for seed in range(4):
            (seen, _), ends = game.reset(seed=seed), []
            while not any(ends):
                seen, _, *ends, _ = game.step(act({"observation": seen.tolist()})["action"])
                steps += 1
    assert steps / 4 > 100


def test_a_checkpoint_keeps_to_an_openenv_apps_mask(checkpoints):
    act = policy(checkpoints / "masked", HERE / "doors")
    assert act({"time": 0, "legal_actions": [1, 2, 3]}) == {"door": 3}
    assert [act({"time": 0, "legal_actions": [door]})["door"] for door in range(4)] == [0, 1, 2, 3]


def test_a_checkpoint_keeps_to_a_gym_envs_mask(checkpoints):
    act = policy(checkpoints / "masked_gym", "gym:Taxi-v3")
    for legal in range(6):
        mask = [int(action == legal) for action in range(6)]
        assert act({"observation": 17, "action_mask": mask}) == {"action": legal}


def test_the_rollout_resumes_and_keeps_its_episodes(cluster, project):
    then = pq.read_table(project / "rollout/episodes").to_pylist()
    arguments = "--episodes=7", "--seed=7", "--concurrency=1", "--out=rollout", "--resume"

    summary = rollmark_json("rollout", "doors", *arguments, cwd=project)

    assert (summary["scored"], summary["steps"]) == (7, 42)
    assert holds(pq.read_table(project / "rollout/episodes").to_pylist()[:5], then)
