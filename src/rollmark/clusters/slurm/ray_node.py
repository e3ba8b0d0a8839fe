"""Starts Ray on one of Slurm's nodes, on ports that are free. Run as `python -m … NODE_JSON`."""

import ipaddress
import json
import os
import shutil
import socket
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
import ray

from rollmark.clusters.ray_private import patient_start, start_head, start_worker
from rollmark.clusters.slurm.node import report
from rollmark.clusters.tunnel import free_ports
from rollmark.files.text import MIB
from rollmark.phrasing import count
from rollmark.system.deadline import wait_for
from rollmark.system.proxies import unproxied

OBJECT_STORE_SHARE = 0.3  # of the memory, as in Ray
LEAST_OBJECT_STORE = 80 * MIB  # Ray takes no less
CLIENT_PATIENCE = 120  # seconds for Ray Client's server to listen


def main(node: dict[str, Any]) -> None:
    folder = Path(os.environ["RAY_TMPDIR"])
    parameters = {
        "node_ip_address": _address(node["address"]),
        "num_cpus": node["cpus"],
        "num_gpus": node["gpus"],
        "resources": node["resources"],
        "labels": node["labels"],
        "env_vars": {"CUDA_VISIBLE_DEVICES": ",".join(gpu_ids(node["gpus"]))},
        "temp_dir": str(folder / "ray"),  # a worker would take the head's path
        "dashboard_agent_listen_port": 0,
        "min_worker_port": 0,
        "max_worker_port": 0,
        **memory_sizes(node["memory"] * MIB, node["cpus"]),
    }
    try:
        with patient_start():  # Ray's agents import much, and from a shared disk
            _start(node, parameters, folder)
    except Exception as error:  # Ray raises no narrower kind, and its logs go with the folder
        logs = (log.read_text(errors="replace") for log in folder.glob("ray/session_latest/logs/raylet.err"))
        sys.exit("\n".join([*(text.strip()[:1000] for text in logs), f"{type(error).__name__}: {error}"]))
    with suppress(ChildProcessError):  # it reaps a killed raylet, whose zombie would pass for a live node
        while True:
            os.wait()


def _start(node: dict[str, Any], parameters: dict[str, Any], folder: Path) -> None:
    address = parameters["node_ip_address"]
    # A login node's proxy is inherited, and Ray Client's server would ask its own node's agent through it.
    os.environ.update(unproxied(os.environ, address, "127.0.0.1", "localhost"))
    if "head" in node:
        start_worker(node["head"], **parameters)
        report()
    else:
        api_port, client_port, *others = free_ports(4, "")
        os.environ.update(DASHBOARD_METRIC_PORT=str(others[0]), AUTOSCALER_METRIC_PORT=str(others[1]))
        ports = {"dashboard_port": api_port, "client_port": client_port}
        head = start_head(folder, **parameters, **ports, include_dashboard=True, dashboard_host=address)
        wait_for(lambda: _answers(address, client_port), CLIENT_PATIENCE, every=0.5)
        report(
            address=head,
            dashboard_url=f"http://{address}:{api_port}",
            client_address=f"ray://{address}:{client_port}",
        )


def gpu_ids(wanted: int) -> list[str]:
    """Only those that Slurm gave us. Ray would believe any number, and use another job's devices."""
    given = [
        one for one in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",") if one not in ("", "NoDevFiles")
    ]
    if len(given) < wanted:
        gpus = count(wanted, "GPU")
        sys.exit(f"the template asks for {gpus}, and Slurm's CUDA_VISIBLE_DEVICES names {len(given)}")
    return given[:wanted]


def memory_sizes(allocated: int, cpus: int) -> dict[str, int]:
    """Ray would go by the whole machine, and be killed at the job's limit."""
    memory = allocated or psutil.virtual_memory().total * min(1, max(1, cpus) / (os.cpu_count() or 1))
    store = min(memory * OBJECT_STORE_SHARE, shutil.disk_usage("/dev/shm").free * 0.9)
    return {"object_store_memory": int(max(store, LEAST_OBJECT_STORE)), "memory": int(memory - store)}


def _answers(address: str, port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((address, port)) == 0


def _address(known_to_slurm: str) -> str:
    """Debian's /etc/hosts gives a machine's own name a loopback address, which no other node can use."""
    address = socket.gethostbyname(known_to_slurm)
    return str(ray.util.get_node_ip_address()) if ipaddress.ip_address(address).is_loopback else address


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
