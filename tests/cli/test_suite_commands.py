import subprocess
import sys

import pytest

from tests.support import REPOSITORY, rollmark, rollmark_json

SUITE = """
- name: "[red]t"
  frequency: weekly
  cluster: {compute_template: t.yaml}
  run: {script: python t.py, timeout: 2h}
  smoke_test: {frequency: nightly, run: {timeout: 60}}
"""
TEMPLATE = """
head_node_type: {instance_type: m5.xlarge}
worker_node_types: [{instance_type: g4dn.12xlarge, min_workers: 2, max_workers: 3}]
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "release_tests.yaml").write_text(SUITE)
    (tmp_path / "t.yaml").write_text(TEMPLATE)
    return tmp_path


def test_list_needs_no_template_and_validate_does(folder):
    (folder / "t.yaml").unlink()
    [test] = rollmark_json("list", "--smoke", cwd=folder)
    assert [test[key] for key in ("name", "script", "timeout", "frequency")] == [
        "[red]t",
        "python t.py",
        60,
        "nightly",
    ]
    assert "[red]t" in rollmark("list", cwd=folder).stdout
    refused = rollmark("validate", cwd=folder)
    assert (refused.returncode, refused.stderr[:29]) == (2, "error: release_tests.yaml:4: ")


def test_a_dry_run_sizes_the_template_and_leaves_no_trace(folder):
    [test] = rollmark_json("run", "--dry-run", cwd=folder)
    assert (test["timeout"], test["cluster"]) == (7200, {"nodes": 3, "cpus": 100, "gpus": 8})
    assert test["max_node_hours"] > 4 * 2
    assert not (folder / ".rollmark").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run --frequency monthly", "no test is selected"),
        ("run --failed", "none failed"),
        ("run --max-gpus 8", "can never fit --max-gpus 8: it needs up to 4 nodes, 148 CPUs, 12 GPUs"),
        ("run --on kubernets", "did you mean 'kubernetes'"),
        ("run --on ray://head:10001", "URL of a Ray dashboard"),
        ("run --keep-on-failure long", "--keep-on-failure: 'long' is not a duration"),
        ("run --junit t.yaml/junit.xml", "cannot be written"),
        ("list --suite release_test.yaml", "did you mean 'release_tests.yaml'"),
        ("logs t", "has no run of 't'"),
        ("cluster up t.yaml --name My_Cluster", "lower-case letters"),
        ("cluster down nothing", "no cluster 'nothing' is up"),
    ],
)
def test_bad_usage_exits_2_with_its_cause(folder, arguments, message):
    done = rollmark(*arguments.split(), cwd=folder)
    assert done.returncode == 2
    assert message in done.stderr
    assert "Traceback" not in done.stderr


def test_our_own_suite_is_valid():
    assert rollmark_json("validate", cwd=REPOSITORY)["notes"] == []


def test_list_imports_nothing_heavy(folder):
    command = [sys.executable, "-X", "importtime", "-m", "rollmark", "list"]
    report = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in report.splitlines()}
    assert "yaml" in imported
    assert not imported & {"ray", "torch", "openenv", "numpy", "pandas", "boto3", "jinja2", "httpx"}


def test_a_folder_with_no_suite_is_told_how_to_get_one(tmp_path):
    done = rollmark("list", cwd=tmp_path)
    assert (done.returncode, "`rollmark init`" in done.stderr) == (2, True)


def test_a_missing_suite_suggests_init_also_beside_other_yaml_files(tmp_path):
    (tmp_path / "openenv.yaml").touch()
    assert "`rollmark init` writes a suite" in rollmark("run", cwd=tmp_path).stderr
