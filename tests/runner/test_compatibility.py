import tomllib
from importlib import metadata

import pytest

from rollmark.clusters.backend import ClusterRequest
from rollmark.suite.shape import Software, single_node
from rollmark.system.supported import NEWEST_RAY, OLDEST_RAY, OLDEST_RAY_TO_LEARN, minor_release
from tests.runner.support import entry, project
from tests.support import REPOSITORY, rollmark

RANGE = "Rollmark needs Ray 2.55 to 2.61"


def test_the_range_is_the_one_that_is_declared_and_tested():
    declared = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    below = f"<2.{minor_release(NEWEST_RAY)[1] + 1}"
    assert f"ray[client,default]>={OLDEST_RAY},{below}" in declared["dependencies"]
    assert f"ray[rllib,tune]>={OLDEST_RAY_TO_LEARN},{below}" in declared["optional-dependencies"]["learn"]
    assert f" ray=={OLDEST_RAY}.0 " in (REPOSITORY / "Makefile").read_text()


@pytest.mark.parametrize(
    ("ray", "run", "problem"),
    [
        ("2.9.3", {}, RANGE),
        ("2.54.1", {}, RANGE),
        ("3.0.0.dev0", {}, RANGE),
        ("2.57.0", {"script": "rollmark learn a.yaml"}, "the test a uses RLlib"),
        ("2.57.0", {"use_connect": True}, f"needs this machine's {metadata.version('ray')}"),
    ],
)
def test_a_cluster_whose_ray_we_cannot_use_gets_no_job(toy, tmp_path, ray, run, problem):
    head = toy.heads[toy.up(ClusterRequest(single_node(), Software(), 60)).name]
    head.ray_version, url = ray, f"http://127.0.0.1:{head.server_port}"
    project(tmp_path, [entry("a", **{"script": "true", **run})])

    done = rollmark("run", "--on", url, cwd=tmp_path)

    assert (done.returncode, head.jobs) == (2, {})
    assert f"{url} has Ray {ray}, but " in done.stderr and problem in done.stderr
    if minor_release(ray) < minor_release(OLDEST_RAY):
        assert RANGE in rollmark("prune", "--older-than=1d", "--on", url).stderr


@pytest.mark.parametrize(("ray", "exit_code"), [("2.54.0", 2), ("2.55.0", 0), ("3.0.0.dev0", 0)])
def test_a_test_may_name_a_newer_ray_to_launch_but_no_older_one(tmp_path, ray, exit_code):
    project(tmp_path, [entry("a", "true", {"cluster": {"ray_version": ray}})])

    done = rollmark("run", "--dry-run", "--on", "kubernetes", cwd=tmp_path)

    assert (done.returncode, RANGE in done.stderr) == (exit_code, bool(exit_code))
