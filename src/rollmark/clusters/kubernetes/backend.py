"""Clusters on Kubernetes, through KubeRay."""

import json
import math
import re
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import asdict, replace
from datetime import datetime
from typing import Any

from rollmark.clusters.backend import Backend, Cluster, ClusterRequest, Endpoint
from rollmark.clusters.kubernetes.kubectl import NO_KUBERAY, Kubectl
from rollmark.clusters.kubernetes.manifests import NAME_LABEL, TOKEN_KEY, Manifest, manifests
from rollmark.clusters.placement import shared_out
from rollmark.clusters.tunnel import LOOPBACK, tunnel_to
from rollmark.errors import InfraError, RollmarkError, UsageError
from rollmark.suite.shape import ClusterShape

API_PORT, CLIENT_PORT = 8265, 10001
OPERATOR_PATIENCE = 60.0  # seconds for the head's pod to be created
_RAY_CLUSTERS = "rayclusters.ray.io"
_INVALID = re.compile(r"The RayCluster \w+ is invalid")  # its mere warnings have the same `reason`
_NEVER_STARTS = {"CreateContainerConfigError", "ErrImageNeverPull", "ImagePullBackOff", "InvalidImageName"}


class KubernetesBackend(Backend):
    kind = "kubernetes"

    def fit(self, shape: ClusterShape) -> ClusterShape:
        return shared_out(shape)

    def render(self, request: ClusterRequest) -> dict[str, Any]:
        return {"apiVersion": "v1", "kind": "List", "items": manifests(request)}

    def up(self, request: ClusterRequest) -> Cluster:
        job, secret, ray_cluster = manifests(request)
        kubectl = Kubectl.from_environment()
        expires_at = time.time() + request.lifetime
        cluster = Cluster(request.name, self.kind, expires_at, asdict(kubectl), request.token)
        owner = {"apiVersion": "batch/v1", "kind": "Job", "name": request.name}
        owner["uid"] = kubectl.create(job)["metadata"]["uid"]
        with self.down_on_failure(cluster):
            secret["stringData"][TOKEN_KEY] = request.token
            for owned in (secret, ray_cluster):
                owned["metadata"]["ownerReferences"] = [owner]
                kubectl.create(owned)
            _wait_for_head(kubectl, request)
        return cluster

    def connect(self, cluster: Cluster) -> AbstractContextManager[Endpoint]:
        kubectl = Kubectl(**cluster.details)
        if not (head := _head_pod(kubectl, cluster.name)):
            raise InfraError(f"{cluster.name} has no head pod; it may have ended")

        def forwarder(api_port: int, client_port: int) -> list[str]:
            ports = f"{api_port}:{API_PORT}", f"{client_port}:{CLIENT_PORT}"
            return kubectl.command("port-forward", f"--address={LOOPBACK}", head["metadata"]["name"], *ports)

        return tunnel_to(cluster, forwarder)

    def keep(self, cluster: Cluster, seconds: float) -> Cluster:
        kubectl = Kubectl(**cluster.details)
        if not (jobs := kubectl.get("jobs", f"{NAME_LABEL}={cluster.name}")):
            raise InfraError(f"{cluster.name} has ended")
        expires_at = time.time() + seconds
        patch = {"spec": {"activeDeadlineSeconds": math.ceil(expires_at - _started_at(jobs[0]))}}
        kubectl.run("patch", "job", cluster.name, "--type=merge", f"--patch={json.dumps(patch)}")
        return replace(cluster, expires_at=expires_at)

    def down(self, cluster: Cluster) -> None:
        kubectl = Kubectl(**cluster.details)
        # By label, so that somebody else's object of the same name stays. Pods go with the RayCluster.
        ours = f"--selector={NAME_LABEL}={cluster.name}"
        try:
            kubectl.run("delete", _RAY_CLUSTERS, ours, "--wait=false")
        except UsageError as error:
            if not NO_KUBERAY.search(str(error)):
                raise
        kubectl.run("delete", "secrets,jobs", ours, "--wait=false")

    def find(self) -> list[Cluster]:
        kubectl = Kubectl.from_environment()
        return [
            Cluster(
                job["metadata"]["labels"][NAME_LABEL], self.kind, _started_at(job) + lifetime, asdict(kubectl)
            )
            for job in kubectl.get("jobs", NAME_LABEL)
            if (lifetime := job["spec"].get("activeDeadlineSeconds"))
        ]

    def diagnose(self, cluster: Cluster) -> list[str]:
        kubectl = Kubectl(**cluster.details)
        pods = kubectl.get("pods", f"ray.io/cluster={cluster.name}")
        reasons = [reason for pod in pods for reason in (*_faults(pod), *_delays(pod))]
        warnings = _warnings(kubectl, cluster.name)
        return list(dict.fromkeys([*_refusals(kubectl, cluster.name), *warnings, *reasons]))


def _wait_for_head(kubectl: Kubectl, request: ClusterRequest) -> None:
    started = time.monotonic()
    first_pod, last_log_lines = None, ""
    while not request.cancel.is_set():
        head = _head_pod(kubectl, request.name)
        waited = time.monotonic() - started
        pod = head and head["metadata"]["uid"]
        first_pod = first_pod or pod
        if head and _condition(head, "Ready").get("status") == "True":
            return
        if pod != first_pod:
            reasons = [f"its pod was deleted, as KubeRay does with one that fails. {last_log_lines}".strip()]
        elif head:
            reasons = list(_faults(head))
            if waited > request.start_timeout:
                reasons += [f"it was not ready in {waited:.0f} s", *_delays(head)]
            with suppress(RollmarkError):  # it has not begun to run
                last_log_lines = kubectl.run("logs", head["metadata"]["name"], "--container=ray", "--tail=15")
        else:
            warnings = _warnings(kubectl, request.name)
            if invalid := [text for text in warnings if _INVALID.match(text)]:
                raise UsageError(*(f"KubeRay refused {request.name}: {text}" for text in invalid))
            reasons = list(_refusals(kubectl, request.name))
            if not reasons and waited > min(OPERATOR_PATIENCE, request.start_timeout):
                causes = warnings or ["does KubeRay's operator watch this namespace?"]
                reasons = [f"no pod was made in {waited:.0f} s", *causes]
        if reasons:
            raise InfraError(f"the head of {request.name} did not start: {'; '.join(reasons)}")
        request.cancel.wait(min(5, 0.2 + waited / 10))
    raise KeyboardInterrupt


def _head_pod(kubectl: Kubectl, name: str) -> Manifest | None:
    pods = kubectl.get("pods", f"ray.io/cluster={name},ray.io/node-type=head")
    return next((pod for pod in pods if "deletionTimestamp" not in pod["metadata"]), None)


def _faults(pod: Manifest) -> Iterator[str]:
    """What waiting will not cure."""
    for container in pod["status"].get("containerStatuses", []):
        waiting, ended = (container["state"].get(state, {}) for state in ("waiting", "terminated"))
        if waiting.get("reason") in _NEVER_STARTS:
            yield f"{waiting['reason']}: {waiting.get('message', '')}"
        elif ended:
            yield f"{container['name']} ended with exit code {ended['exitCode']}: {ended.get('message', '')}"


def _delays(pod: Manifest) -> Iterator[str]:
    if (scheduled := _condition(pod, "PodScheduled")).get("status") == "False":
        yield f"{scheduled.get('reason')}: {scheduled.get('message')}"


def _refusals(kubectl: Kubectl, name: str) -> Iterator[str]:
    """Why the operator could not create pods: a quota, say."""
    for ray_cluster in kubectl.get(_RAY_CLUSTERS, f"{NAME_LABEL}={name}"):
        if (failure := _condition(ray_cluster, "ReplicaFailure")).get("status") == "True":
            yield failure["message"]


def _warnings(kubectl: Kubectl, name: str) -> list[str]:
    """The operator's Events, which are all that it says of a spec that it refuses."""
    found: list[str] = []
    for ray_cluster in kubectl.get(_RAY_CLUSTERS, f"{NAME_LABEL}={name}"):
        # By uid, since the Events of an earlier cluster of this name stay for an hour.
        about = f"type=Warning,involvedObject.uid={ray_cluster['metadata']['uid']}"
        with suppress(UsageError):  # the user may not be allowed to list them
            found += [event.get("message", "") for event in kubectl.get("events", about, by="field-selector")]
    return list(dict.fromkeys(found))


def _condition(resource: Manifest, kind: str) -> Manifest:
    return next((one for one in resource.get("status", {}).get("conditions", []) if one["type"] == kind), {})


def _started_at(job: Manifest) -> float:
    started = job.get("status", {}).get("startTime") or job["metadata"]["creationTimestamp"]
    return datetime.fromisoformat(started).timestamp()
