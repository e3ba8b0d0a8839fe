"""Starts the Ray nodes of a local cluster. The supervisor runs it as `python -m … FOLDER`."""

import json
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import psutil

from rollmark.clusters.local.supervisor import SWEEP, end_cluster
from rollmark.clusters.ray_private import patient_start, start_head, start_worker
from rollmark.clusters.tunnel import LOOPBACK, free_ports
from rollmark.files.atomic import write_atomically
from rollmark.system.processes import adopt_orphans, end_descendants, reap_children

HEAD_NODE_ID = "f" * 51 + "00000"  # the id by which Ray's one-machine provider knows the head


def main(folder: Path) -> None:
    adopt_orphans()
    ending, from_supervisor = threading.Lock(), os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # which Ray's processes inherit

    def end_with_supervisor() -> None:
        os.read(from_supervisor, 1)
        with ending:
            end_cluster(folder)
            os.killpg(0, signal.SIGKILL)  # ourselves, with whatever another thread has started since

    threading.Thread(target=end_with_supervisor, daemon=True).start()
    try:
        with patient_start():  # the machine may be busy
            addresses = _start_nodes(folder)
        _serve(folder, addresses)
    finally:
        ending.acquire()  # the nodes may have died because that thread is at work


def _serve(folder: Path, addresses: dict[str, str]) -> None:
    """As the nodes' parent, this process tells them apart from a test's orphans.

    It reaps a killed raylet, whose workers would take its zombie for a live node.
    """
    rays_own = {child.pid for child in psutil.Process().children()}
    write_atomically(folder / "ready.json", json.dumps(addresses).encode())
    while rays_own := rays_own - reap_children().keys():
        if (folder / SWEEP).exists():
            end_descendants(spare=rays_own)
            (folder / SWEEP).unlink()
        time.sleep(0.05)


def _start_nodes(folder: Path) -> dict[str, str]:
    plan = json.loads((folder / "plan.json").read_bytes())
    gcs_port, api_port, client_port = free_ports(3)
    head, *workers = [_parameters(node, number, folder) for number, node in enumerate(plan["nodes"])]
    if plan["autoscaler"]:
        config = _autoscaler_config(plan["autoscaler"], f"{LOOPBACK}:{gcs_port}")
        (folder / "autoscaler.json").write_text(json.dumps(config))
        os.environ.update(RAY_FAKE_CLUSTER="1", AUTOSCALER_UPDATE_INTERVAL_S="1")
        head["autoscaling_config"] = str(folder / "autoscaler.json")
        head["env_vars"]["RAY_OVERRIDE_NODE_ID_FOR_TESTING"] = HEAD_NODE_ID
    if plan["actors_only"]:
        head.update(include_dashboard=False, no_monitor=True)
    else:
        head.update(
            include_dashboard=True, dashboard_host=LOOPBACK, dashboard_port=api_port, client_port=client_port
        )
    address = start_head(folder, **head, gcs_server_port=gcs_port)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(lambda worker: start_worker(address, include_log_monitor=False, **worker), workers))
    return {
        "address": address,
        "dashboard_url": f"http://{LOOPBACK}:{api_port}",
        "client_address": f"ray://{LOOPBACK}:{client_port}",
    }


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
