"""How often `compare --env` catches a slowdown of 5%, how often it fails no change, and how long it takes.

    python benchmarks/env_cost.py [--trials N] [--busy N] [ENV ...]

Each env is copied into a new repository. A trial compares a new comment with the base, and then a reset that
spins for 5% of the CPU time that the first comparison measured for an episode. `--busy` adds
processes that spin all the while.
"""

import argparse
import json
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from rollmark.envs.spec import EnvSpec, load_spec
from rollmark.system.git import git

OWN_ENV = {
    "path": str(Path(__file__).parent / "planted_envs"),
    "app": "app:app",
    "env_vars": {"PLANTED": "Feedback"},
}
SLOWDOWN = 0.05
SPIN = """

def _slow_down():
    import functools, time
    from rollmark.envs.hosts.openenv_private import take_apart

    kind = type(take_apart({app}).factory())
    reset = kind.reset

    @functools.wraps(reset)
    def slow_reset(*arguments, **keywords):
        end = time.thread_time() + {seconds}
        while time.thread_time() < end:
            pass
        return reset(*arguments, **keywords)

    kind.reset = slow_reset


_slow_down()
"""


def compare(project: Path) -> tuple[dict, bool, float]:
    """The row of CPU time, whether the command failed, and its seconds."""
    command = [sys.executable, "-m", "rollmark", "compare", "--env", "spec.yaml", "--base", "HEAD", "--json"]
    began = time.monotonic()
    done = subprocess.run(command, cwd=project, capture_output=True, text=True)
    rows = [row for row in json.loads(done.stdout or "[]") if row["metric"] == "cpu_time" and row["base"]]
    if not rows:
        sys.exit(f"it was not measured: {done.stdout}{done.stderr}")
    seconds = time.monotonic() - began
    said = "{verdict}, {change:+.1%} in {pairs} pairs".format(**rows[0])
    print(f"  {said} and {seconds:.1f} s, exit code {done.returncode}", flush=True)
    return rows[0], done.returncode != 0, seconds


def measure(spec: EnvSpec, trials: int, project: Path) -> bool:
    folder = project / spec.folder.name
    shutil.copytree(spec.folder, folder, ignore=shutil.ignore_patterns(".git", ".venv", "__pycache__"))
    written = spec.model_dump(by_alias=True, exclude_defaults=True) | {"path": folder.name}
    (project / "spec.yaml").write_text(json.dumps(written))
    git(project, "init")
    git(project, "add", "--all")
    git(
        project,
        "-c",
        "user.name=Benchmark",
        "-c",
        "user.email=benchmark@example.invalid",
        "commit",
        "-m",
        "Base",
    )
    module, _, app = spec.app.partition(":")
    file = folder / f"{module.replace('.', '/')}.py"
    source = file.read_text()
    false, caught, seconds = 0, 0, []
    for _ in range(trials):
        file.write_text(f"{source}\n# A comment.\n")
        row, failed, unchanged_seconds = compare(project)
        false += failed
        file.write_text(source + SPIN.format(app=app, seconds=SLOWDOWN * row["base"] / 1000))
        row, _, slower_seconds = compare(project)
        caught += row["verdict"] == "worse"
        seconds += [unchanged_seconds, slower_seconds]
    print(
        f"{spec.name}: of {trials}, caught {caught} (target 95%), {false} false (target under 2%), "
        f"median {median(seconds):.0f} s and at most {max(seconds):.0f} s (target 20 s), "
        f"at a load of {os.getloadavg()[0]:.0f}"
    )
    return caught >= 0.95 * trials and false < 0.02 * trials and median(seconds) <= 20


def spin() -> None:
    while True:
        pass


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("envs", nargs="*", default=[OWN_ENV])
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--busy", type=int, default=0)
    arguments = parser.parse_args()
    for _ in range(arguments.busy):
        multiprocessing.Process(target=spin, daemon=True).start()
    met = []
    for env in arguments.envs:
        with tempfile.TemporaryDirectory() as scratch:
            met.append(measure(load_spec(env), arguments.trials, Path(scratch)))
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
