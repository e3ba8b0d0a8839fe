"""A rollout and checkpoints that release 0.1.0 wrote: they open, resume and play."""

import json
import shutil
from pathlib import Path

import gymnasium
import pyarrow.parquet as pq
import pytest

from rollmark import run_rollout
from rollmark.envs.spec import load_spec
from rollmark.learning.checkpoint_policy import CheckpointPolicy
from tests.released.support import unpacked
from tests.support import rollmark

pytestmark = pytest.mark.integration

HERE = Path(__file__).parent
STATELESS = "rollmark.learning.gym_envs:StatelessCartPole-v0"


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory):
    return unpacked(HERE / "checkpoints.tar.xz", tmp_path_factory.mktemp("checkpoints"))


def rows(folder, table):
    return sorted(
        pq.read_table(folder / table).to_pylist(), key=lambda row: (row["episode"], row.get("step"))
    )


def test_a_worker_that_has_not_imported_rollmark_reads_every_pickle(cluster, checkpoints):
    import ray

    @ray.remote(runtime_env={"env_vars": {"UNUSED_WORKER": "1"}})  # no idle worker has this environment
    def unpickle(files):
        import pickle
        import sys

        assert "rollmark" not in sys.modules
        return len([pickle.loads(file.read_bytes()) for file in files])

    files = sorted(checkpoints.rglob("*.pkl"))
    assert ray.get(unpickle.remote(files)) == len(files) > 90


def test_a_trained_checkpoint_plays_as_well_as_it_did(cluster, checkpoints, tmp_path):
    arguments = "--policy", checkpoints / "plain", "--episodes=4", "--concurrency=1", "--out", tmp_path
    done = rollmark("rollout", "gym:CartPole-v1", *arguments, "--json")
    assert json.loads(done.stdout)["score_mean"] > 100
    assert "Warning" not in done.stderr


@pytest.mark.parametrize(
    ("name", "env", "kwargs"),
    [
        ("lstm", STATELESS, {}),
        ("attention", STATELESS, {}),
        ("image", "rollmark.learning.gym_envs:Atari-v0", {"game": "ALE/Pong-v5", "size": 8}),
        ("offline", "CartPole-v1", {}),
    ],
)
def test_each_kind_of_checkpoint_acts(checkpoints, name, env, kwargs):
    act = CheckpointPolicy(checkpoints / name).load(load_spec({"gym": env, "kwargs": kwargs}), {})(0, {})
    with gymnasium.make(env, **kwargs) as game:
        seen, _ = game.reset(seed=0)
        for _ in range(3):
            action = act({"observation": seen.tolist()})["action"]
            assert game.action_space.contains(action)
            seen, *_ = game.step(action)


def test_a_checkpoint_of_an_openenv_app_acts(checkpoints):
    action = CheckpointPolicy(checkpoints / "openenv").load(load_spec(HERE / "clock"), {})(0, {})({"time": 0})
    assert (action["how"] in ("quietly", "loudly"), action["minutes"] in (1, 5)) == (True, True)


def test_rllib_trains_on_from_a_checkpoint(cluster, checkpoints):
    """This uses the env spec and the codec inside the pickles, which lack any field that was added since."""
    from ray.rllib.algorithms import Algorithm

    algorithm = Algorithm.from_checkpoint(str(checkpoints / "attention"))
    try:
        assert algorithm.train()["training_iteration"] == 2
    finally:
        algorithm.stop()
        shutil.rmtree(algorithm.logdir)


def test_the_rollout_resumes_and_keeps_every_episode_and_step(cluster, tmp_path):
    resumed, fresh = shutil.copytree(HERE / "rollout", tmp_path / "resumed"), tmp_path / "fresh"
    summary = run_rollout("gym:CartPole-v1", episodes=5, seed=7, out=resumed, resume=True)
    assert (summary.scored, summary.steps, summary.score_mean, summary.steps_per_s) == (5, 105, 21, None)

    for out in (resumed, fresh):
        assert run_rollout("gym:CartPole-v1", episodes=7, seed=7, out=out, resume=True, actors=1).scored == 7
    for table in ("episodes", "steps"):
        then = rows(HERE / "rollout", table)
        assert rows(resumed, table)[: len(then)] == then
        assert rows(resumed, table) == [{key: row[key] for key in then[0]} for row in rows(fresh, table)]
