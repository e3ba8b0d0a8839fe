"""A template and an app config, as Kubernetes objects. Nothing here calls Kubernetes.

A RayCluster has no deadline. So it is owned by a Job that runs no pod and does have one: Kubernetes itself
then fails the Job, deletes it, and collects what it owned.
"""

import math
import re
import shlex
from typing import Any

from rollmark.clusters.backend import ClusterRequest
from rollmark.clusters.install import container_image, ray_build, setup_commands
from rollmark.clusters.placement import plain_names, shared_out
from rollmark.errors import UsageError
from rollmark.suite.shape import NodeGroup

Manifest = dict[str, Any]

NAME_LABEL = "rollmark-cluster"
TOKEN_KEY = "auth_token"  # where KubeRay looks in the Secret
GPU = "nvidia.com/gpu"
CPU_SHARE = 0.8  # of the instance type's, so that a pod fits on a node of that type beside its daemons
MEMORY_GI_PER_CPU = 1.5  # likewise, for the leanest common types, which have 2
_SET_UP = "/tmp/rollmark-set-up"


def manifests(request: ClusterRequest) -> list[Manifest]:
    """The Job, the Secret without the token, and the RayCluster."""
    if wheel := ray_build(request.software).wheel_file:
        raise UsageError(f"pods cannot read {wheel}; give ray_version as a URL that they can reach")
    image = container_image(request.shape, request.software)
    return [_deadline(request, image), _secret(request), _ray_cluster(request, image)]


def _object(request: ClusterRequest, version: str, kind: str, **body: Manifest) -> Manifest:
    metadata = {"name": request.name, "labels": {NAME_LABEL: request.name}}
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **body}


def _deadline(request: ClusterRequest, image: str) -> Manifest:
    never_run = {"restartPolicy": "Never", "containers": [{"name": "deadline", "image": image}]}
    spec = {
        "parallelism": 0,
        "completions": 1,
        "activeDeadlineSeconds": math.ceil(request.lifetime),
        "ttlSecondsAfterFinished": 0,
        "template": {"spec": never_run},
    }
    return _object(request, "batch/v1", "Job", spec=spec)


def _secret(request: ClusterRequest) -> Manifest:
    """The set-up is here because its commands may hold credentials."""
    steps = [f"bash -ec {shlex.quote(command)}" for command in setup_commands(request.software)]
    setup = "\n".join(["cd", *steps, f"touch {_SET_UP}"])
    return _object(request, "v1", "Secret", stringData={"setup": setup})


def _ray_cluster(request: ClusterRequest, image: str) -> Manifest:
    shape = shared_out(request.shape)
    # They become parts of pods' names, beside KubeRay's own for the head.
    _, *names = plain_names(["headgroup", *(group.name.lower() for group in shape.workers)], keep="")
    workers = [
        {
            "groupName": name,
            "replicas": group.min_nodes,
            "minReplicas": group.min_nodes,
            "maxReplicas": group.max_nodes,
            **_group(request, group, image),
        }
        for name, group in zip(names, shape.workers, strict=True)
    ]
    spec = {
        "rayVersion": re.sub(r"\.?(dev|rc).*", "", ray_build(request.software).version),
        "authOptions": {"mode": "token", "secretName": request.name},
        "enableInTreeAutoscaling": shape.autoscales,
        "headGroupSpec": {"serviceType": "ClusterIP", **_group(request, shape.head, image)},
        "workerGroupSpecs": workers,
    }
    if shape.autoscales:
        idle = {} if shape.idle_minutes is None else {"idleTimeoutSeconds": round(shape.idle_minutes * 60)}
        spec["autoscalerOptions"] = {"version": "v2", **idle}
    return _object(request, "ray.io/v1", "RayCluster", spec=spec)


def _group(request: ClusterRequest, group: NodeGroup, image: str) -> Manifest:
    container = {
        "name": "ray",
        "image": image,
        # KubeRay appends its own start command. It deletes a failed pod at once, so we pause to be read.
        "args": ['bash -ec "$ROLLMARK_SETUP" || { sleep 15; exit 1; }'],
        "env": [
            {"name": "ROLLMARK_SETUP", "valueFrom": {"secretKeyRef": {"name": request.name, "key": "setup"}}},
            {"name": "RAY_USAGE_STATS_ENABLED", "value": "0"},
            {"name": "GRPC_ENABLE_FORK_SUPPORT", "value": "0"},  # else Ray Client's server can crash
        ],
        "resources": _pod_resources(group),
        # Holds off KubeRay's liveness probe, which would end a pod that is still installing.
        "startupProbe": {
            "exec": {"command": ["test", "-e", _SET_UP]},
            "periodSeconds": 5,
            "failureThreshold": math.ceil(request.start_timeout / 5),
        },
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    if request.software.privileged:
        container["securityContext"] = {"privileged": True}
    pod: Manifest = {"containers": [container], "restartPolicy": "Never"}
    if group.gpus:
        pod["tolerations"] = [{"key": GPU, "operator": "Exists", "effect": "NoSchedule"}]
    resources = {"CPU": math.ceil(group.cpus), "GPU": math.ceil(group.gpus), **group.resources}
    return {
        "rayStartParams": {},
        "resources": {name: f"{amount:.15g}" for name, amount in resources.items()},
        "labels": dict(group.labels),
        "template": {"metadata": {"labels": {NAME_LABEL: request.name}}, "spec": pod},
    }


def _pod_resources(group: NodeGroup) -> Manifest:
    cpus = max(1, group.cpus)
    fitted = {
        "cpu": f"{round(cpus * CPU_SHARE * 1000)}m",
        "memory": f"{math.ceil(cpus * MEMORY_GI_PER_CPU)}Gi",
    }
    resources = {kind: dict(amounts) for kind, amounts in group.pod_resources.items()} or {"requests": fitted}
    # KubeRay sizes /dev/shm by the request. With no limit, Ray sizes its object store by the whole
    # machine, finds that it does not fit there, and puts it on disk.
    if memory := resources.get("requests", {}).get("memory"):
        resources.setdefault("limits", {}).setdefault("memory", memory)
    if group.gpus:
        resources.setdefault("limits", {}).setdefault(GPU, str(math.ceil(group.gpus)))
    return resources
