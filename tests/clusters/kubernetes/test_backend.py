"""A real API server with KubeRay's CRD. No operator and no kubelet runs: the tests play their parts."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from rollmark.clusters.kubernetes.backend import KubernetesBackend
from rollmark.errors import InfraError, UsageError
from tests.clusters.builders import TEMPLATES, request, template_request
from tests.clusters.kubernetes.kube import (
    READY,
    add_pod,
    control_plane,
    install_crd,
    kubeconfig,
    kubectl,
    objects,
    path_with_kubelet,
    playing_operator,
    set_status,
    token_of,
)
from tests.support import rollmark, rollmark_json, wait_until

pytestmark = [pytest.mark.integration, pytest.mark.slow]

EVERYTHING = "rayclusters,secrets,jobs,pods"
NO_GPU = {
    "conditions": [
        {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "Insufficient GPUs"}
    ]
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch, control_plane(tmp_path_factory.mktemp("kube"), patch) as url:
        yield url


@pytest.fixture
def backend(server):
    yield KubernetesBackend()
    wait_until(lambda: not objects(EVERYTHING), 90, "the namespace to be empty")


@pytest.fixture
def background():
    with ThreadPoolExecutor() as pool:
        yield pool


def submitted():
    return wait_until(lambda: objects("rayclusters"), 120, "a RayCluster")[0]


def launch(backend, background, wanted, status=READY):
    launching = background.submit(backend.up, wanted)
    ray_cluster = submitted()
    add_pod(ray_cluster, ray_cluster["spec"]["headGroupSpec"], status)
    return launching.result(), ray_cluster


@pytest.mark.parametrize("template", TEMPLATES, ids=lambda path: path.stem)
def test_each_template_comes_up_and_goes_down(backend, background, template):
    wanted = template_request(template)

    cluster, ray_cluster = launch(backend, background, wanted)

    groups = [ray_cluster["spec"]["headGroupSpec"], *ray_cluster["spec"]["workerGroupSpecs"]]
    limits = [group["template"]["spec"]["containers"][0]["resources"].get("limits", {}) for group in groups]
    assert [int(one.get("nvidia.com/gpu", 0)) for one in limits] == [one.gpus for one in wanted.shape.groups]
    assert sum(group.get("replicas", 1) for group in groups) == wanted.shape.minimum.nodes
    assert token_of(ray_cluster) == wanted.token
    for group in groups[1:]:
        add_pod(ray_cluster, group, NO_GPU)
    assert backend.diagnose(cluster) == ["Unschedulable: Insufficient GPUs"] * bool(groups[1:])
    (found,) = backend.find()
    assert (found.name, found.token) == (cluster.name, None)
    backend.down(found)
    backend.down(found)


def test_kubernetes_itself_ends_a_cluster_at_its_deadline_which_can_be_moved(backend, background):
    cluster, _ = launch(backend, background, request(lifetime=20))

    kept = backend.keep(cluster, cluster.expires_at - time.time() + 8)

    wait_until(lambda: not objects(EVERYTHING), 90, "the deadline")
    assert time.time() > kept.expires_at - 1
    with pytest.raises(InfraError, match="has ended"):
        backend.keep(cluster, 60)


def container(**state):
    unstarted = {"image": "", "imageID": "", "ready": False, "restartCount": 0}
    return {"containerStatuses": [{"name": "ray", "state": state, **unstarted}]}


@pytest.mark.parametrize(
    ("status", "start_timeout", "problem"),
    [
        (container(waiting={"reason": "ImagePullBackOff", "message": "no image"}), 600, "BackOff: no image"),
        (container(terminated={"exitCode": 1, "message": "no such package"}), 600, "code 1: no such package"),
        (NO_GPU, 8, "not ready in .* Unschedulable: Insufficient GPUs"),
    ],
)
def test_a_head_that_cannot_start_is_explained(backend, background, status, start_timeout, problem):
    with pytest.raises(InfraError, match=problem):
        launch(backend, background, request(start_timeout=start_timeout), status)


def test_a_head_that_kuberay_deletes_is_explained_by_its_log(backend, background, tmp_path, monkeypatch):
    read = tmp_path / "read"
    monkeypatch.setenv("PATH", path_with_kubelet(tmp_path, "logs", f"echo no such package; touch {read}"))
    launching = background.submit(backend.up, request())
    ray_cluster = submitted()
    pod = add_pod(ray_cluster, ray_cluster["spec"]["headGroupSpec"], {"phase": "Running"})
    wait_until(read.exists, 60, "its log to be read")

    kubectl("delete", "pod", pod)

    with pytest.raises(InfraError, match=r"its pod was deleted.* no such package"):
        launching.result()


def test_a_missing_operator_is_suspected(backend):
    with pytest.raises(InfraError, match="does KubeRay's operator watch this namespace"):
        backend.up(request(start_timeout=1))


def test_a_full_quota_is_quoted(backend, background):
    launching = background.submit(backend.up, request())
    failure = {"type": "ReplicaFailure", "status": "True", "reason": "Failed", "message": "exceeded quota"}
    conditions = [{**failure, "lastTransitionTime": "2026-01-01T00:00:00Z"}]

    set_status(f"raycluster/{submitted()['metadata']['name']}", {"conditions": conditions})

    with pytest.raises(InfraError, match="exceeded quota"):
        launching.result()


def warn(ray_cluster, reason, note):
    """As KubeRay's recorder does."""
    about = {key: ray_cluster["metadata"][key] for key in ("name", "namespace", "uid")}
    event = {
        "apiVersion": "events.k8s.io/v1",
        "kind": "Event",
        "metadata": {"generateName": "event-"},
        "eventTime": "2026-01-01T00:00:00.000000Z",
        "reportingController": "ray.io/kuberay",
        "reportingInstance": "test",
        "action": "Validate",
        "type": "Warning",
        "regarding": {"apiVersion": "ray.io/v1", "kind": "RayCluster", **about},
    }
    kubectl("create", "--filename=-", stdin={**event, "reason": reason, "note": note})


def test_a_spec_that_kuberay_refuses_is_quoted_and_is_not_held_against_the_next(backend, background):
    launching = background.submit(backend.up, request(name="again"))

    warn(submitted(), "InvalidRayClusterSpec", "The RayCluster spec is invalid default/again: bad label")

    with pytest.raises(UsageError, match=r"KubeRay refused again: .*bad label"):
        launching.result()
    wait_until(lambda: not objects(EVERYTHING), 90, "the first to go")
    launching = background.submit(backend.up, request(name="again", start_timeout=20))
    warn(submitted(), "InvalidRayClusterSpec", "RayCluster spec warning default/again: only a hint")
    with pytest.raises(InfraError, match=r"no pod was made in \d+ s; RayCluster spec warning[^;]*$"):
        launching.result()


def test_ctrl_c_during_a_launch_leaves_nothing(backend, background):
    wanted = request()
    launching = background.submit(backend.up, wanted)
    submitted()

    wanted.cancel.set()

    assert isinstance(launching.exception(), KeyboardInterrupt)


def test_a_name_that_is_taken_is_refused_and_its_holder_is_spared(backend):
    kubectl("create", "secret", "generic", "theirs")

    with pytest.raises(UsageError, match="already exists"):
        backend.up(request(name="theirs"))

    assert [one["kind"] for one in objects(EVERYTHING)] == ["Secret"]
    kubectl("delete", "secret", "theirs")


def test_wrong_settings_are_named(server, tmp_path):
    (tmp_path / "nodes.yaml").write_text("head_node: {instance_type: m5.large}")
    for variables, problem in [
        (
            {"KUBECONFIG": str(kubeconfig(tmp_path / "config", server, "wrong-token"))},
            "credentials",
        ),
        ({"KUBECONFIG": str(tmp_path / "none")}, "needs a current context"),
        ({"ROLLMARK_KUBE_NAMESPACE": "nowhere"}, '"nowhere" not found'),
    ]:
        done = rollmark("cluster", "up", "nodes.yaml", "--on", "kubernetes", cwd=tmp_path, env=variables)

        assert done.returncode == 2, done.stderr
        assert problem in done.stderr, done.stderr
        assert "wrong-token" not in done.stderr


def test_reap_ends_only_our_expired_clusters(backend, background):
    fresh, _ = launch(backend, background, request(name="fresh"))
    job = backend.render(request(name="old", lifetime=1))["items"][0]
    job["spec"]["managedBy"] = "example.com/nobody"  # as if the controllers were down
    kubectl("create", "--filename=-", stdin=job)
    kubectl("create", "--filename=-", stdin={**job, "metadata": {"name": "theirs"}})
    time.sleep(1)

    reaped = rollmark_json("cluster", "reap", "--on", "kubernetes")

    assert [cluster["name"] for cluster in reaped] == ["old"]
    assert [one["metadata"]["name"] for one in objects("jobs")] == ["fresh", "theirs"]
    backend.down(fresh)
    kubectl("delete", "job", "theirs")


def test_a_suite_runs_on_a_ray_head_that_has_the_secrets_token(backend, tmp_path, monkeypatch):
    suite = [{"name": "hello", "run": {"script": """echo '{"steps": 3}' >"$TEST_OUTPUT_JSON" """}}]
    (tmp_path / "release_tests.yaml").write_text(json.dumps(suite))

    with playing_operator(tmp_path, monkeypatch):
        (record,) = rollmark_json("run", "--on", "kubernetes", cwd=tmp_path)

    assert (record["status"], record["result"]) == ("passed", {"steps": 3})


def test_a_missing_kuberay_is_named(backend):
    kubectl("delete", "crd", "rayclusters.ray.io")
    try:
        with pytest.raises(UsageError, match=r"KubeRay 1\.6 or later must be installed"):
            backend.up(request())
        assert not objects("secrets,jobs")
    finally:
        install_crd()
