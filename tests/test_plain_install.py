"""An install without the extra [learn], on the oldest Ray. `make test-oldest-ray` runs these in one."""

import json
from importlib import metadata
from importlib.util import find_spec

import pytest

from rollmark import RolloutPool
from rollmark.system.supported import OLDEST_RAY
from tests.released.support import unpacked
from tests.serving.support import serving
from tests.support import REPOSITORY, rollmark, rollmark_json

pytestmark = [pytest.mark.plain_install, pytest.mark.integration]


def test_this_is_such_an_install():
    assert not find_spec("torch")
    assert metadata.version("ray").startswith(f"{OLDEST_RAY}.")


def test_the_starter_passes_and_its_workflows_stay_light(tmp_path):
    assert "No `learning` test: it needs the extra [learn]" in rollmark("init", cwd=tmp_path).stdout
    assert "[learn]" not in (tmp_path / ".github/actions/rollmark/action.yml").read_text()
    statuses = {run["name"]: run["status"] for run in rollmark_json("run", cwd=tmp_path)}
    assert statuses == dict.fromkeys(["check", "stress", "rollout"], "passed")
    assert rollmark("dashboard", "--out", "site", cwd=tmp_path).returncode == 0


def test_a_rollout_is_recorded_without_a_warning(tmp_path):
    done = rollmark("rollout", "gym:CartPole-v1", "--episodes=6", "--placement=server", "--out", tmp_path)
    assert done.returncode == 0 and "Warning" not in done.stderr, done.stderr
    assert rollmark_json("inspect", tmp_path)["scored"] == 6


@pytest.mark.parametrize("options", [[], ["--template", REPOSITORY / "compute_templates/0gpus_4cpus.yaml"]])
def test_an_env_is_served_and_its_tasks_are_exported(tmp_path, options):
    with serving("gym:CartPole-v1", "--sessions", 2, "--out", "out", *options, cwd=tmp_path) as served:
        with served.client() as client:
            for steps in (1, 2):
                client.ask("reset", {"seed": 7})
                assert [client.ask("step", {"action": 0})["reward"] for _ in range(steps)] == [1] * steps
        assert served.stop() == 0
    assert rollmark_json("export", "out", "--tasks", "tasks.jsonl", cwd=tmp_path)["tasks"] == 1


def test_a_pool_plays():
    with RolloutPool("gym:CartPole-v1", actors=1) as pool:
        assert [one.score > 0 for one in pool.play(lambda seen: 0, episodes=4)] == [True] * 4


@pytest.mark.parametrize(
    "command",
    [
        ["learn", "experiments.yaml"],
        ["rollout", "gym:CartPole-v1", "--policy", "filtered"],
        ["run", "trains"],
        ["run", "plays"],
        ["run", "scripted"],
    ],
    ids=" ".join,
)
def test_what_needs_the_extra_says_so_before_a_cluster_starts(tmp_path, command):
    unpacked(REPOSITORY / "tests/released/a7dcef3/checkpoints.tar.xz", tmp_path)
    (tmp_path / "train.py").write_text("script.train(script.load_experiments('experiments.yaml'))")
    scripts = {
        "trains": "rollmark learn experiments.yaml",
        "plays": "rollmark rollout gym:CartPole-v1 --policy filtered",
        "scripted": "python train.py",
    }
    suite = [{"name": name, "run": {"script": script, "timeout": 60}} for name, script in scripts.items()]
    (tmp_path / "release_tests.yaml").write_text(json.dumps(suite))

    done = rollmark("--debug", *command, cwd=tmp_path)

    assert done.returncode == 2
    assert "needs the extra [learn], and this Python lacks torch" in done.stderr.splitlines()[-1]
    assert "supervisor" not in done.stderr  # the program that starts a local cluster


def test_a_remote_learning_test_is_planned_on_a_ray_that_can_train(tmp_path):
    (tmp_path / "e.yaml").touch()

    def plan(**cluster):
        test = {"name": "a", "cluster": cluster, "run": {"script": "rollmark learn e.yaml", "timeout": 60}}
        (tmp_path / "release_tests.yaml").write_text(json.dumps([test]))
        return rollmark("run", "--dry-run", "--on", "kubernetes", cwd=tmp_path)

    assert "Rollmark needs Ray 2.61" in plan().stderr
    done = plan(ray_version="2.61.0")
    assert (done.returncode, "trials of learning tests are not shown" in done.stderr) == (0, True)
