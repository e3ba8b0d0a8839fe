"""The parent of all that one Ray node runs. It ends those processes, and no others, when stdin closes.

`srun` starts it as `python -m …`. It reads two lines: the step's plan, and the head's address.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from typing import Any

from rollmark.clusters.inheriting import NO_PRESTART, NO_USAGE_STATS, NOT_INHERITED, short_temp_folder
from rollmark.system.processes import adopt_orphans, end_descendants, reap_children

REPORT = "rollmark-report "  # begins a line for the job
_DEFAULTS = {
    # Imports from a shared disk are slow.
    "RAY_agent_register_timeout_ms": "300000",
    "RAY_DASHBOARD_STARTUP_TIMEOUT_S": "300",
    **NO_PRESTART,
}


def report(**facts: Any) -> None:
    print(f"\n{REPORT}{json.dumps(facts)}", flush=True)


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    adopt_orphans()
    name = os.environ["SLURMD_NODENAME"]
    if not (plan := json.loads(sys.stdin.readline() or "null")):
        return
    node = plan["nodes"][name]
    if not (is_head := name == plan["head"]):
        node["head"] = json.loads(sys.stdin.readline() or "null")
    if is_head or node["head"]:
        folder = tempfile.mkdtemp(prefix="rm-", dir=short_temp_folder())
        try:
            if not _run_ray(node, _environment(folder, plan["token"]), folder):
                report(ended=f"Ray ended on {name}", is_head=is_head)
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            end_descendants()
            reap_children()
            shutil.rmtree(folder, ignore_errors=True)


def _run_ray(node: dict[str, Any], variables: dict[str, str], folder: str) -> bool:
    """Whether it ran until we were told to end."""
    command = [sys.executable, "-m", "rollmark.clusters.slurm.ray_node", json.dumps(node)]
    ray = subprocess.Popen(command, stdin=subprocess.DEVNULL, env=variables, cwd=folder)

    def read_to_the_end() -> None:
        while os.read(0, 4096):
            pass

    listener = threading.Thread(target=read_to_the_end, daemon=True)
    listener.start()
    while listener.is_alive() and ray.pid not in reap_children():
        listener.join(0.5)
    return not listener.is_alive()


def _environment(folder: str, token: str) -> dict[str, str]:
    return {
        **_DEFAULTS,
        **{name: value for name, value in os.environ.items() if name not in NOT_INHERITED},
        "PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", os.defpath)]),
        "RAY_TMPDIR": folder,  # two clusters that share one run each other's jobs
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": token,
        **NO_USAGE_STATS,
    }


if __name__ == "__main__":
    main()
