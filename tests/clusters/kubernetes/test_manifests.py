import json
import re
import subprocess

import pytest
from hypothesis import given
from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr

from rollmark.clusters.backend import ClusterRequest
from rollmark.clusters.kubernetes.backend import KubernetesBackend
from rollmark.clusters.kubernetes.manifests import manifests
from rollmark.errors import UsageError
from rollmark.suite.shape import NodeGroup, Software
from tests.clusters.builders import TEMPLATES, request, shapes, template_request
from tests.clusters.programs import write_program


@pytest.mark.parametrize("template", TEMPLATES, ids=lambda path: path.stem)
def test_rays_autoscaler_reads_each_template_as_it_was_meant(template):
    wanted = template_request(template)
    ray_cluster = manifests(wanted)[-1]
    ray_cluster["metadata"]["namespace"] = "default"

    config = _derive_autoscaling_config_from_ray_cr(ray_cluster)

    read = [one["resources"] for one in config["available_node_types"].values()]
    assert [(one["CPU"], one["GPU"]) for one in read] == [(one.cpus, one.gpus) for one in wanted.shape.groups]
    assert config["max_workers"] == wanted.shape.max_workers
    assert ray_cluster["spec"]["enableInTreeAutoscaling"] == (template.stem == "auto_scale")


@given(shapes())
def test_any_shape_keeps_kuberays_rules_and_its_own_limit(shape):
    groups = manifests(ClusterRequest(shape, Software(), 60))[-1]["spec"]["workerGroupSpecs"]

    names = {group["groupName"] for group in groups}
    assert len(names) == len(groups)
    assert all(re.fullmatch("[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", name) for name in names)
    assert all(group["minReplicas"] == group["replicas"] <= group["maxReplicas"] for group in groups)
    assert sum(group["maxReplicas"] for group in groups) == shape.max_workers


@given(shapes())
def test_scripts_are_told_of_what_the_groups_can_bring_at_once(shape):
    spec = manifests(ClusterRequest(shape, Software(), 60))[-1]["spec"]
    groups = [spec["headGroupSpec"], *spec["workerGroupSpecs"]]

    _, *told = KubernetesBackend().fit(shape).maximum

    assert told == [
        sum(group.get("maxReplicas", 1) * float(group["resources"][name]) for group in groups)
        for name in ("CPU", "GPU")
    ]


@pytest.mark.parametrize(
    ("written", "limit"),
    [
        ({}, "6Gi"),
        ({"requests": {"memory": "5Gi"}}, "5Gi"),
        ({"requests": {"memory": "5Gi"}, "limits": {"memory": "9Gi"}}, "9Gi"),
    ],
)
def test_a_memory_request_has_a_limit_by_which_ray_sizes_its_object_store(written, limit):
    head = NodeGroup("head", 4, pod_resources=written)

    pod = manifests(request(head=head))[-1]["spec"]["headGroupSpec"]["template"]["spec"]

    assert pod["containers"][0]["resources"]["limits"] == {"memory": limit}


def test_a_templates_own_pod_resources_are_kept_and_its_gpus_are_asked_for():
    head = NodeGroup("head", 4, gpus=2, pod_resources={"limits": {"cpu": "4", "memory": "9Gi"}})

    pod = manifests(request(head=head))[-1]["spec"]["headGroupSpec"]["template"]["spec"]

    assert pod["containers"][0]["resources"] == {
        "limits": {"cpu": "4", "memory": "9Gi", "nvidia.com/gpu": "2"}
    }
    assert pod["tolerations"][0]["key"] == "nvidia.com/gpu"


def test_ray_does_not_start_after_a_failed_set_up(tmp_path):
    write_program(tmp_path / "python", "echo installed")
    write_program(tmp_path / "sleep", "")
    _, secret, ray_cluster = manifests(request(software=Software(post_build_cmds=("false\necho after",))))
    (ours,) = ray_cluster["spec"]["headGroupSpec"]["template"]["spec"]["containers"][0]["args"]
    variables = {
        "ROLLMARK_SETUP": secret["stringData"]["setup"],
        "PATH": f"{tmp_path}:/bin",
        "HOME": tmp_path,
    }

    as_kuberay_joins_it = f"{ours} && ulimit -n; echo ray starts"
    done = subprocess.run(["bash", "-c", as_kuberay_joins_it], env=variables, capture_output=True, text=True)

    assert (done.returncode, done.stdout) == (1, "installed\n")


def test_no_secret_is_rendered():
    wanted = request(software=Software(env_vars={"HF_TOKEN": "hf-not-for-logs"}))

    text = json.dumps(KubernetesBackend().render(wanted))

    assert wanted.token not in text
    assert "hf-not-for-logs" not in text


def test_a_wheel_that_pods_cannot_read_is_refused(tmp_path):
    wheel = tmp_path / "ray-2.61.0-py3-none-any.whl"
    wheel.touch()
    with pytest.raises(UsageError, match="pods cannot read"):
        manifests(request(software=Software(ray_version=str(wheel))))
