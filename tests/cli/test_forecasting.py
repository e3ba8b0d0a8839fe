import json

import pytest
import yaml
from typer.testing import CliRunner

from rollmark.cli.main import app
from rollmark.suite.learning_files import stages_in

EXPERIMENT = {
    "env": "gym:CartPole-v1",
    "run": "PPO",
    "stop": {"time_total_s": "10m"},
    "config": {"num_gpus": 1},
}


def dry_run(folder, run, *flags, instance="g5.xlarge", **keys):
    files = {
        "release_tests.yaml": [{"name": "t", "cluster": {"compute_template": "c.yaml"}, "run": run, **keys}],
        "c.yaml": {"region": "us-west-2", "head_node_type": {"name": "head", "instance_type": instance}},
        "e.yaml": {"ppo": EXPERIMENT},
    }
    for name, content in files.items():
        (folder / name).write_text(yaml.safe_dump(content))
    suite = str(folder / "release_tests.yaml")
    return CliRunner().invoke(app, ["run", "--dry-run", "--on", "aws", "--suite", suite, *flags])


@pytest.mark.integration
@pytest.mark.parametrize(
    "run", [{"script": "rollmark learn e.yaml"}, {"script": "python mine.py", "experiments": ["e.yaml"]}]
)
def test_trials_that_must_queue_past_the_timeout_are_warned_of(tmp_path, run):
    late = dry_run(tmp_path, run | {"timeout": "30m"})
    assert "Trials that start at once: 1. At worst they take 33m of the 30m allowed." in late.stdout
    assert "warning: t may not end in time" in late.stderr
    [plan] = json.loads(dry_run(tmp_path, run | {"timeout": "1h"}, "--json").stdout)
    assert (plan["trials"]["worst_seconds"], plan["trials"]["warnings"]) == (1980, [])


@pytest.mark.integration
def test_a_cluster_without_gpus_trains_nothing_unless_cpus_may_stand_in(tmp_path):
    run = {"script": "python -m rollmark learn e.yaml", "timeout": "1h"}
    assert "t would train nothing" in dry_run(tmp_path, run, instance="m7i.xlarge").stderr
    on_cpus = dry_run(tmp_path, run, "--cpu-fallback", instance="m7i.xlarge")
    assert ("ppo: trains on CPUs" in on_cpus.stdout, on_cpus.stderr) == (True, "")


def test_a_declared_file_must_exist(tmp_path):
    assert "no 'gone.yaml'" in str(
        dry_run(tmp_path, {"script": "true", "experiments": ["gone.yaml"]}).exception
    )


def test_what_cannot_work_on_rented_nodes_is_said_first(tmp_path):
    variables = {"MODEL_URL": "http://localhost:8000/v1"}
    notes = dry_run(tmp_path, {"script": "rollmark agent run a.yaml"}, app_env_vars=variables).stderr
    assert "MODEL_URL is a loopback address" in notes
    assert "`privileged: true`" in notes


@pytest.mark.parametrize(
    ("command", "stages"),
    [
        (
            "rollmark learn --checkpoints 'my out' a.yaml 'b c.yaml' --smoke-test | tee log",
            [["a.yaml", "b c.yaml"]],
        ),
        (
            "rollmark learn *.yaml && python -m rollmark learn \\\n a.yaml",
            [["a.yaml", "b c.yaml"], ["a.yaml"]],
        ),
        ("rollmark learn a.yaml $OTHER", []),
        ("python train.py a.yaml", []),
    ],
)
def test_files_are_found_in_a_command(tmp_path, command, stages):
    for name in ("a.yaml", "b c.yaml"):
        (tmp_path / name).touch()
    assert [[path.name for path in stage] for stage in stages_in(command, tmp_path)] == stages
