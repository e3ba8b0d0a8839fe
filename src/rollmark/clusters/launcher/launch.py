"""The code path that AWS and SSH hosts share: a config for Ray's cluster launcher, `ray up`, and a tunnel."""

import json
import math
import os
import re
import shlex
import sys
import tempfile
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from rollmark.clusters.backend import Cluster, ClusterRequest, Endpoint
from rollmark.clusters.install import ray_build, setup_commands
from rollmark.clusters.launcher.login import Login
from rollmark.clusters.launcher.node import FAILURE_BEGINS, FAILURE_ENDS, UPLOADS
from rollmark.clusters.launcher.script import node_script
from rollmark.clusters.placement import plain_names
from rollmark.clusters.tunnel import LOOPBACK, tunnel_to
from rollmark.errors import InfraError, UsageError
from rollmark.files.logs import end_of, printable
from rollmark.suite.shape import NodeGroup
from rollmark.system.children import Tethered

# Apart from Ray's defaults, so that a Ray which a host already runs is left in peace.
GCS_PORT, API_PORT, CLIENT_PORT = 24379, 24265, 24001
DEFAULT_IDLE_MINUTES = 5

NODE_SCRIPT = "node.py"  # `launch` writes it beside the config
ON_NODE = f'"${{ROLLMARK_NODE_PYTHON:-python3}}" ~/{UPLOADS}/{NODE_SCRIPT}'
_RAY_START = (
    "python -m ray.scripts.scripts start --min-worker-port=0 --max-worker-port=0"
    " --dashboard-agent-listen-port=0 ${ROLLMARK_NODE_IP:+--node-ip-address=$ROLLMARK_NODE_IP}"
)
_START_HEAD = (
    "GRPC_ENABLE_FORK_SUPPORT=0 "  # gRPC's fork handlers can crash the server that Ray Client forks
    f"{_RAY_START} --head --port={GCS_PORT} --ray-client-server-port={CLIENT_PORT}"
    f" --include-dashboard=true --dashboard-host={LOOPBACK} --dashboard-port={API_PORT}"
    " --autoscaling-config=$HOME/ray_bootstrap_config.yaml --disable-usage-stats"
)
_START_WORKER = f"{_RAY_START} --address=$RAY_HEAD_IP:{GCS_PORT}"


def launcher_config(
    request: ClusterRequest, *, provider: dict[str, Any], auth: dict[str, str], nodes: list[dict[str, Any]]
) -> dict[str, Any]:
    """`nodes` holds the provider's own settings for each of the shape's groups."""
    shape = request.shape
    # Ray puts them in commands, unquoted.
    names = plain_names((group.name for group in shape.groups), keep="_.")
    node_types = dict(zip(names, map(_node_type, shape.groups, nodes), strict=True))
    node_types[names[0]].update(min_workers=0, max_workers=0)
    uploads = filter(None, [Path(NODE_SCRIPT), ray_build(request.software).wheel_file])
    setup = enumerate(setup_commands(request.software, UPLOADS), 1)
    # Every list of commands is given: Ray's defaults install a nightly build and run `ray stop`.
    return {
        "cluster_name": own_name(request.name),
        "provider": provider,
        "auth": auth,
        "auth_mode": "token",
        "max_workers": shape.max_workers,
        "idle_timeout_minutes": DEFAULT_IDLE_MINUTES if shape.idle_minutes is None else shape.idle_minutes,
        "upscaling_speed": max(1, shape.max_workers),
        "head_node_type": names[0],
        "available_node_types": node_types,
        "file_mounts": {f"~/{UPLOADS}/{file.name}": str(file) for file in uploads},
        "cluster_synced_files": [],
        "initialization_commands": [],
        "setup_commands": [f"{ON_NODE} setup {step} {shlex.quote(command)}" for step, command in setup],
        "head_setup_commands": [],
        "worker_setup_commands": [],
        "head_start_ray_commands": [f"{ON_NODE} start {shlex.quote(_START_HEAD)}"],
        "worker_start_ray_commands": [f"{ON_NODE} start {shlex.quote(_START_WORKER)}"],
    }


def own_name(name: str) -> str:
    """The launcher takes over any cluster of the name that it is given, so ours are set apart."""
    return name if name.startswith("rollmark-") else f"rollmark-{name}"


def launch(config: dict[str, Any], request: ClusterRequest) -> None:
    """Starts the head. Its autoscaler then starts the workers."""
    with tempfile.TemporaryDirectory(prefix="rollmark-") as folder, tempfile.TemporaryFile("a+b") as log:
        Path(folder, "cluster.yaml").write_text(json.dumps(config))
        Path(folder, NODE_SCRIPT).write_text(node_script())
        command = [sys.executable, "-m", "ray.scripts.scripts", "up", "cluster.yaml", "--yes"]
        command += ["--no-config-cache", "--disable-usage-stats", "--log-color=false", "--log-style=pretty"]
        variables = {
            "RAY_AUTH_TOKEN": request.token,
            "RAY_UP_enable_autoscaler_v2": "1",
            "TMPDIR": folder,
            "PYTHONUNBUFFERED": "1",
        }
        with Tethered(command, log, cwd=folder, env={**os.environ, **variables}) as launcher:
            request.wait_for(lambda: launcher.poll() is not None, request.start_timeout)
            exit_code = launcher.poll()
        if exit_code != 0:
            in_time = f" in {request.start_timeout:g} s" if exit_code is None else ""
            raise InfraError(f"the head of {request.name} did not start{in_time}: {_cause(end_of(log))}")


def connect_to_head(cluster: Cluster, head: Login) -> AbstractContextManager[Endpoint]:
    def forwarder(api_port: int, client_port: int) -> list[str]:
        api = f"-L{LOOPBACK}:{api_port}:{LOOPBACK}:{API_PORT}"
        client = f"-L{LOOPBACK}:{client_port}:[{cluster.details['head_ip']}]:{CLIENT_PORT}"
        return head.command("-N", api, client)

    return tunnel_to(cluster, forwarder)


def _node_type(group: NodeGroup, node_config: dict[str, Any]) -> dict[str, Any]:
    resources = {"CPU": math.ceil(group.cpus), "GPU": group.gpus, **group.resources}
    for name, amount in resources.items():
        if amount != int(amount):
            raise UsageError(f"{group.name}: Ray's launcher takes whole resources, not {amount:g} of {name}")
    return {
        "min_workers": group.min_nodes,
        "max_workers": group.max_nodes,
        "resources": {name: int(amount) for name, amount in resources.items()},
        "labels": dict(group.labels),
        "node_config": node_config,
    }


def _cause(output: str) -> str:
    """The few lines that matter, out of the launcher's hundreds."""
    output = printable(output)
    from_node = re.findall(f"{FAILURE_BEGINS}\n(.*?)\n{FAILURE_ENDS}", output, re.DOTALL)
    from_aws = re.findall(r"An error occurred \(.*?(?=, retrying\.|$)", output, re.MULTILINE)
    last_lines = [line.strip()[:300] for line in output.splitlines() if line.strip()][-8:]
    if told := from_node or from_aws:
        return str(told[-1])
    return "\n".join(last_lines)
