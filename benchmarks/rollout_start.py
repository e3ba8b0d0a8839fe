"""A whole `rollmark rollout` of ten episodes, against a script that starts bare Ray and runs one task."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from targets import Targets

from rollmark.clusters.connect import ATTACH_VARIABLE
from rollmark.clusters.local.backend import LOOPBACK_ONLY
from rollmark.metrics import RESULT_VARIABLE

APP = Path(__file__).resolve().parent / "cartpole_env"
BARE = "import ray; ray.init({}); assert ray.get(ray.remote(lambda: 1).remote()) == 1"
COMMANDS = {
    "rollout": ["-m", "rollmark", "rollout", APP, "--episodes=10", "--max-unscored=0", "--out=out"],
    "bare_ray": ["-c", BARE.format("")],
    "bare_ray_without_dashboard": ["-c", BARE.format("include_dashboard=False")],
}
ROUNDS = 3


def seconds_of(arguments):
    """Each starts a cluster of its own, also when this script is a test on another."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("RAY_") and name not in (ATTACH_VARIABLE, RESULT_VARIABLE)
    }
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # a short path, for Ray's sockets
        # Without this file in its home, Ray asks cloud metadata services where it runs.
        Path(folder, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        variables = {**inherited, **LOOPBACK_ONLY, "HOME": folder, "RAY_TMPDIR": folder}
        began = time.perf_counter()
        done = subprocess.run(
            [sys.executable, *arguments], cwd=folder, env=variables, capture_output=True, text=True
        )
        if done.returncode:
            raise RuntimeError(f"{arguments} failed:\n{done.stderr}")
        return time.perf_counter() - began


def main():
    with Targets() as targets:
        rounds = [list(map(seconds_of, COMMANDS.values())) for _ in targets.rounds(ROUNDS)]
        ours, bare, lean = medians = list(map(statistics.median, zip(*rounds, strict=True)))
        for name, seconds in zip(COMMANDS, medians, strict=True):
            targets.show(name, seconds, "s")
        targets.at_most("rollout/against_bare_ray", ours / bare, 1, "×")
        targets.show("rollout/against_bare_ray_without_dashboard", ours / lean, "×")


if __name__ == "__main__":
    main()
