"""The full-size suite's placement groups on Ray's real scheduler, with each template's logical resources."""

import math
import time
from contextlib import contextmanager
from dataclasses import replace
from functools import cache

import pytest
import ray

from rollmark.cli.forecasting import forecast_for
from rollmark.clusters.aws.backend import AwsBackend
from rollmark.clusters.backend import ClusterRequest
from rollmark.clusters.inheriting import NO_PRESTART
from rollmark.clusters.local import backend as local
from rollmark.clusters.local.scaling import Machine
from rollmark.clusters.placement import spare_nodes
from rollmark.clusters.ray_private import driver_environment
from rollmark.learning.config.experiment import load_experiments
from rollmark.learning.config.sizing import cluster_capacity, rllib_request
from rollmark.learning.forecast import START_SECONDS
from rollmark.learning.resolve import size_experiments
from rollmark.learning.trials.tuning import placement_groups
from rollmark.suite.loader import load_suite
from rollmark.suite.planner import make_plan
from rollmark.suite.shape import ClusterShape, NodeGroup, Software
from tests.learning.support import MINIMAL, written
from tests.support import REPOSITORY, wait_until

pytestmark = pytest.mark.integration


@cache
def planned(smoke=False):
    suite = load_suite(REPOSITORY / "release_tests.yaml")
    tests, _ = make_plan(suite, [test.smoke if smoke else test.full for test in suite.tests])
    return {test.name: test for test in tests}


LEARNING_TESTS = [name for name, test in planned().items() if test.experiments]


@contextmanager
def logical_cluster(shape, monkeypatch):
    """With every node that the autoscaler could add."""
    groups = [*(group for group in shape.workers for _ in range(group.min_nodes)), *spare_nodes(shape)]
    workers = tuple(replace(group, min_nodes=1, max_nodes=1) for group in groups)
    monkeypatch.setattr(local, "this_machine", lambda: Machine(1, tuple(map(str, range(99)))))
    monkeypatch.setattr(local.LocalBackend, "fit", lambda _, shape: shape)
    monkeypatch.setattr(local, "START_TIMEOUT", 500)
    backend = local.LocalBackend()
    software = Software(None, NO_PRESTART)  # or each node would start a process for every CPU that it claims
    request = ClusterRequest(ClusterShape(shape.head, workers, len(workers)), software, 1800)
    cluster = backend.up(request)
    variables = {
        "RAY_TMPDIR": cluster.details["folder"],
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": request.token,
    }
    try:
        with driver_environment(local.LOOPBACK_ONLY | variables), ray.init(cluster.details["address"]):
            wait_until(lambda: len(ray.nodes()) == 1 + len(workers), 60)
            yield
    finally:
        backend.down(cluster)


def placed(groups):
    """The numbers of those that Ray has placed, once it has placed no other for a while."""

    def now():
        return {
            n for n, group in groups.items() if ray.util.placement_group_table(group)["state"] == "CREATED"
        }

    seen = wait_until(now, 60, "a trial to be placed")
    while len(seen) < len(groups):
        time.sleep(4)
        if seen == (seen := now()):
            break
    return seen


def rehearse(requests, seconds):
    """How many start at once, and when the last ends, if each holds its place for its `seconds`."""
    groups = {number: request.to_placement_group() for number, request in enumerate(requests)}
    ends, clock, at_once = {}, 0, len(placed(groups))
    while groups:
        ends = {number: ends.get(number, clock + seconds[number]) for number in placed(groups)}
        clock = min(ends.values())
        for number in (number for number, end in ends.items() if end == clock):
            ray.util.remove_placement_group(groups.pop(number))
    return at_once, clock


def trials_of(experiments):
    configs, resolution = size_experiments(experiments, cluster_capacity())
    assert (resolution.skipped, resolution.notes) == ({}, [])
    trials = [one for one in experiments for _ in range(one.fields.seeds)]
    seconds = [START_SECONDS + one.fields.stop.get("time_total_s", math.inf) for one in trials]
    return [configs[one.name] for one in trials], seconds


@pytest.mark.slow
@pytest.mark.timeout(1200)
@pytest.mark.parametrize("name", LEARNING_TESTS)
def test_a_full_test_ends_in_time_on_its_template_and_the_dry_run_foresaw_it(name, monkeypatch):
    test = planned()[name]
    with logical_cluster(test.shape, monkeypatch):
        stages = [trials_of(load_experiments(files)) for files in test.experiments]
        found = [rehearse(placement_groups(configs), seconds) for configs, seconds in stages]
    at_once, seconds = zip(*found, strict=True)
    foreseen = forecast_for(test, AwsBackend())
    print(name, at_once, sum(seconds), foreseen.worst_seconds)
    assert sum(seconds) < test.timeout
    assert list(at_once) == foreseen.at_once


@pytest.mark.slow
def test_samplers_leave_a_small_gpu_node_to_the_learners(tmp_path, monkeypatch):
    shape = ClusterShape(NodeGroup("head", 8, 4), (NodeGroup("samplers", 64),), 1)
    fields = {"seeds": 4, "stop": {"time_total_s": 40}, "config": {"num_gpus": 1, "num_env_runners": 16}}
    with logical_cluster(shape, monkeypatch):
        configs, seconds = trials_of(written(tmp_path, {"a": MINIMAL | fields}))
        assert rehearse(map(rllib_request, configs), seconds) == (1, 400)
        assert rehearse(placement_groups(configs), seconds) == (4, 100)
        fields["config"]["placement_strategy"] = "SPREAD"
        configs, _ = trials_of(written(tmp_path, {"a": MINIMAL | fields}))
        assert {request.strategy for request in placement_groups(configs)} == {"SPREAD"}


@pytest.mark.parametrize("smoke", [False, True])
def test_the_dry_run_finds_that_every_trial_of_the_suite_has_a_limit_and_ends_in_time(smoke):
    for name in LEARNING_TESTS:
        test = planned(smoke)[name]
        found = forecast_for(test, AwsBackend())
        assert (found.skipped, found.notes) == ({}, [])
        assert 0 < found.worst_seconds < test.timeout, name
        assert smoke or all(one.limit_seconds for one in found.experiments)


def test_no_smoke_run_starts_a_large_cluster():
    assert all(
        test.shape.minimum.cpus <= 16 and not test.shape.minimum.gpus for test in planned(True).values()
    )
