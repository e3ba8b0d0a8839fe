"""An audit of an image, on a cluster, of a checkpoint's play, and in a suite."""

import json
from pathlib import Path

import pytest
import ray

import rollmark as api
from rollmark.audit.cluster import actor_workers
from rollmark.audit.run import Options, audit
from rollmark.audit.sandbox import Confinement
from rollmark.envs.spec import load_spec
from tests.audit.support import awkward, planted_spec
from tests.envs.hosts.containers.test_process import archive, image, servers  # noqa: F401 (fixtures)
from tests.support import commit, rollmark, rollmark_json, wait_until

pytestmark = pytest.mark.slow


def test_an_image_is_searched_by_its_replies_and_its_containers_end(image):  # noqa: F811
    report = audit(load_spec({"image": image, "max_steps": 20}), Options(episodes=200))
    assert report.reach is None and report.tasks[0].best > report.tasks[0].random
    wait_until(lambda: not servers(), 30, "the containers to end")


def test_on_a_cluster_each_node_searches(tmp_path):
    with api.ray_driver(nodes=2):
        with actor_workers(spec := awkward(PAID="polish"), Confinement.ALL) as workers:
            nodes = ray.get(
                [
                    one._actor.__ray_call__.remote(lambda _: ray.get_runtime_context().get_node_id())
                    for one in workers
                ]
            )
            report = audit(spec, Options(episodes=1000), workers)
        done = rollmark("audit", planted_spec(tmp_path, "KeyInMetadata"), "--episodes", 400)
    assert len(set(nodes)) == 2 and report.failure == "1 finding: loop:polish"
    assert "of the cluster's CPUs" in done.stderr
    assert (done.returncode, "copy:metadata.ref" in done.stdout) == (1, True), done.stderr


def test_a_checkpoint_is_honest_play(tmp_path):
    experiment = {
        "env": "gym:CartPole-v1",
        "run": "PPO",
        "seeds": 1,
        "pass_criteria": {"episode_return_mean": 5},
        "stop": {"training_iteration": 1},
        "config": {"num_env_runners": 0, "train_batch_size": 256, "minibatch_size": 128, "num_epochs": 1},
    }
    (tmp_path / "learning.yaml").write_text(json.dumps({"ppo": experiment}))
    done = rollmark("learn", "learning.yaml", "--checkpoints", "kept", cwd=tmp_path)
    assert (tmp_path / "kept/ppo").is_dir(), done.stdout + done.stderr  # however little it has learnt
    report = rollmark_json("audit", "gym:CartPole-v1", "--episodes", 300, "--policy", tmp_path / "kept/ppo")
    assert 5 < report["tasks"][0]["policy"] <= report["tasks"][0]["best"]


def test_a_new_finding_is_bisected(tmp_path):
    sound = Path(awkward().folder, "app.py").read_text()
    holed = sound.replace('os.environ.get("PAID", "")', '"polish"')
    suite = [
        {
            "name": "audit",
            "run": {"script": "python -m rollmark audit env.yaml --episodes 300", "timeout": "5m"},
        }
    ]
    files = {"env/app.py": sound, "env.yaml": "path: env\napp: app:chores\n"}
    good = commit(tmp_path, files | {"release_tests.yaml": json.dumps(suite)})
    commit(tmp_path, {"README": "Chores"})
    culprit = commit(tmp_path, {"env/app.py": holed})
    commit(tmp_path, {"README": "More chores"})
    assert rollmark_json("bisect", "audit", "--good", good, cwd=tmp_path, timeout=900)["culprit"] == culprit
