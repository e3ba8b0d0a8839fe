"""Starts the Ray nodes of a local cluster. The supervisor runs it as `python -m … FOLDER`."""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from rollmark.clusters.ray_private import start_head, start_worker
from rollmark.clusters.tunnel import LOOPBACK, free_ports
from rollmark.files.atomic import write_atomically

HEAD_NODE_ID = "f" * 51 + "00000"  # the id by which Ray's one-machine provider knows the head


def main(folder: Path) -> None:
    plan = json.loads((folder / "plan.json").read_bytes())
    gcs_port, api_port, client_port = free_ports(3)
    head, *workers = [_parameters(node, number, folder) for number, node in enumerate(plan["nodes"])]
    if plan["autoscaler"]:
        config = _autoscaler_config(plan["autoscaler"], f"{LOOPBACK}:{gcs_port}")
        (folder / "autoscaler.json").write_text(json.dumps(config))
        os.environ.update(RAY_FAKE_CLUSTER="1", AUTOSCALER_UPDATE_INTERVAL_S="1")
        head["autoscaling_config"] = str(folder / "autoscaler.json")
        head["env_vars"]["RAY_OVERRIDE_NODE_ID_FOR_TESTING"] = HEAD_NODE_ID
    address = start_head(
        folder,
        **head,
        gcs_server_port=gcs_port,
        include_dashboard=True,
        dashboard_host=LOOPBACK,
        dashboard_port=api_port,
        ray_client_server_port=client_port,
    )
    with ThreadPoolExecutor(os.cpu_count()) as pool:  # more at once would trip Ray's fixed 30 s limit
        list(pool.map(lambda worker: start_worker(address, include_log_monitor=False, **worker), workers))
    addresses = {
        "address": address,
        "dashboard_url": f"http://{LOOPBACK}:{api_port}",
        "client_address": f"ray://{LOOPBACK}:{client_port}",
    }
    write_atomically(folder / "ready.json", json.dumps(addresses).encode())
    # As the nodes' parent, this process tells them apart from a test's orphans. It reaps a killed
    # raylet, whose workers would take its zombie for a live node.
    with suppress(ChildProcessError):
        while True:
            os.wait()


def _parameters(node: dict[str, Any], number: int, folder: Path) -> dict[str, Any]:
    return {
        "node_ip_address": LOOPBACK,
        "num_cpus": node["cpus"],
        "num_gpus": len(node["gpu_ids"]),
        "resources": node["resources"],
        "labels": node["labels"],
        "object_store_memory": node["object_store_memory"],
        "env_vars": {"CUDA_VISIBLE_DEVICES": ",".join(node["gpu_ids"])},
        # Ray's own numbering of sockets races when nodes start together.
        "raylet_socket_name": str(folder / f"raylet{number}"),
        "plasma_store_socket_name": str(folder / f"plasma{number}"),
        # A node replaces a job's folder when it unpacks it, so nodes cannot share one.
        "runtime_env_dir_name": f"runtime_resources{number}",
        "dashboard_agent_listen_port": 0,
        "min_worker_port": 0,
        "max_worker_port": 0,
    }


def _autoscaler_config(wanted: dict[str, Any], address: str) -> dict[str, Any]:
    head_type = "ray.head.default"
    node_types = {**wanted["node_types"], head_type: {"resources": {}, "max_workers": 0}}
    commands = ["initialization", "setup", "head_setup", "worker_setup", "head_start_ray", "worker_start_ray"]
    return {
        "cluster_name": "rollmark",
        "provider": {
            "type": "external",
            "module": "rollmark.clusters.ray_private.LocalNodeProvider",
            "gcs_address": address,
            "use_node_id_as_ip": True,
            "disable_node_updaters": True,
            "disable_launch_config_check": True,
        },
        "max_workers": wanted["max_workers"],
        "idle_timeout_minutes": wanted["idle_seconds"] / 60,
        "upscaling_speed": 1.0,
        "head_node_type": head_type,
        "available_node_types": {name: {**one, "node_config": {}} for name, one in node_types.items()},
        "auth": {},
        "file_mounts": {},
        "cluster_synced_files": [],
        **{f"{name}_commands": [] for name in commands},
    }


if __name__ == "__main__":
    main(Path(sys.argv[1]))
