"""The contract of `Backend`, held against every installed back end and against a third party's."""

import json
import time
from contextlib import closing, contextmanager
from dataclasses import replace

import pytest

from rollmark.clusters import registry, targets
from rollmark.clusters.installed import backend_names
from rollmark.clusters.ray_api import RayApi, live_totals
from rollmark.errors import InfraError, UsageError
from rollmark.suite.shape import NodeGroup, Software
from tests.clusters.builders import request
from tests.clusters.harnesses import HARNESSES, harness_of
from tests.clusters.plugins import plugin
from tests.support import rollmark_json, wait_until

KINDS = [*backend_names(), "acme"]
HEAVY = [kind for kind, harness in HARNESSES.items() if harness.is_heavy]
MAY_JOIN = NodeGroup("worker", 1, min_nodes=0, max_nodes=1, instance_type="m5.large")


@contextmanager
def installed(kind, folder):
    with (
        plugin(folder / "site", acme="tests.clusters.acme:AcmeBackend"),
        pytest.MonkeyPatch.context() as patch,
    ):
        for name, value in harness_of(kind).settings.items():
            patch.setenv(name, value)
        yield targets.backend_of(kind), patch


@pytest.fixture(params=KINDS)
def offline(request, tmp_path):
    with installed(request.param, tmp_path) as (backend, _):
        yield backend


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(kind, marks=[pytest.mark.integration, *[pytest.mark.slow] * (kind in HEAVY)])
        for kind in KINDS
    ],
)
def machines(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    with (
        installed(request.param, folder) as (backend, patch),
        harness_of(backend.kind).machines(folder, patch),
    ):
        yield backend


@contextmanager
def launched(backend, wanted):
    """As another process finds it again, which is all that a back end may count on."""
    cluster = targets.launch(backend.kind, wanted)
    try:
        registry.remember(cluster)
        yield targets.resolve_target(wanted.name).cluster
    finally:
        targets.end_cluster(cluster)


def found(backend, name):
    return [cluster for cluster in backend.find() if cluster.name == name]


def nodes_of(backend, cluster, **changes):
    with backend.connect(cluster) as endpoint, closing(RayApi(replace(endpoint, **changes))) as api:
        return live_totals(api.nodes()).nodes


def test_a_back_end_without_a_harness_fails(tmp_path):
    with (
        pytest.raises(pytest.fail.Exception, match="'newcomer' has no harness"),
        installed("newcomer", tmp_path),
    ):
        pass


def test_it_renders_json_without_secrets_and_without_its_machines(offline):
    wanted = request(MAY_JOIN, software=Software(env_vars={"HF_TOKEN": "hf-not-for-logs"}))

    text = json.dumps(offline.render(wanted))

    assert json.loads(text)
    assert wanted.token not in text
    assert "hf-not-for-logs" not in text


def test_it_gives_less_than_a_template_asks_for_only_if_it_says_so(offline):
    shape = request(NodeGroup("worker", 64, 8, 500, 1000)).shape

    fitted = offline.fit(shape)

    assert fitted == shape or offline.capabilities.scales_down
    assert all(given <= asked for given, asked in zip(fitted.maximum, shape.maximum, strict=True))


def test_only_requests_for_the_same_nodes_share_a_cluster(offline):
    key = offline.reuse_key(request())

    assert key == offline.reuse_key(request(lifetime=60))  # which has another name and token, too
    assert key != offline.reuse_key(request(MAY_JOIN))


def test_a_cluster_is_launched_found_used_kept_and_ended(machines, tmp_path):
    backend, wanted = machines, request(MAY_JOIN)
    assert backend.misfits([wanted]) == []
    began = time.time()

    with launched(backend, wanted) as cluster:
        nodes, most = (2, None) if backend.capabilities.fixed_allocation else (1, 2)
        assert (cluster.kind, cluster.token, cluster.nodes) == (backend.kind, wanted.token, nodes)
        assert (cluster.maximum and cluster.maximum["nodes"]) == most
        assert backend.revoked(cluster, began) is None
        assert began - 1 <= cluster.expires_at - wanted.lifetime <= time.time()
        assert backend.diagnose(cluster) == []
        backend.end_orphans(cluster)
        if harness_of(backend.kind).runs_nodes:
            assert nodes_of(backend, cluster) == nodes
            with pytest.raises(UsageError, match="wants a token"):
                nodes_of(backend, cluster, token=None)
            assert_runs_a_test(cluster, tmp_path)

        kept = backend.keep(cluster, 900)

        assert kept == replace(cluster, expires_at=kept.expires_at)
        (listed,) = found(backend, wanted.name)
        assert (listed.kind, listed.token) == (backend.kind, None)
        assert [kept.expires_at, listed.expires_at] == pytest.approx([time.time() + 900] * 2, abs=60, rel=0)

        backend.down(listed)

        assert not found(backend, wanted.name)
        with pytest.raises(InfraError):
            nodes_of(backend, cluster)
        with pytest.raises(InfraError):
            backend.keep(cluster, 900)
        assert not found(backend, wanted.name)
    # Leaving the block has ended it a second time, which must do nothing.


def assert_runs_a_test(cluster, folder):
    suite = [{"name": "hello", "run": {"script": """echo '{"steps": 3}' >"$TEST_OUTPUT_JSON" """}}]
    (folder / "release_tests.yaml").write_text(json.dumps(suite))
    (record,) = rollmark_json("run", "--on", cluster.name, cwd=folder)
    assert (record["status"], record["result"]) == ("passed", {"steps": 3})
    assert record["cluster"]["target"] == cluster.kind


def test_a_cancelled_launch_leaves_nothing(machines):
    wanted = request()
    wanted.cancel.set()

    with pytest.raises(KeyboardInterrupt):
        machines.up(wanted)

    assert not found(machines, wanted.name)


@pytest.mark.slow
def test_a_forgotten_cluster_ends_at_its_deadline(machines):
    with launched(machines, request()) as cluster:
        machines.keep(cluster, 1)

        if harness_of(machines.kind).runs_nodes:
            wait_until(lambda: not found(machines, cluster.name), 90, "the deadline")
        else:  # `cluster reap` goes by this
            wait_until(lambda: found(machines, cluster.name)[0].expires_at < time.time(), 90, "the deadline")
