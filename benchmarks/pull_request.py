"""How long the written pull-request workflow takes for each branch of a project, after the install.

    python benchmarks/pull_request.py PROJECT BRANCH ...

Each branch is one commit on top of its base. It runs the workflow's own `run:` steps in a new clone, one job
after the other. It needs a project, so `make bench` leaves it out.
"""

import argparse
import os
import subprocess
import tempfile
import time
from pathlib import Path

import yaml
from targets import Targets

from rollmark.system.git import git

TARGET_SECONDS = 60


def run_job(project: Path, branch: str, job: str, scratch: Path) -> float:
    """Prints the job's summary and its exit code, and returns its seconds."""
    git(scratch, "clone", "--branch", branch, str(project), "work")
    workflow = yaml.safe_load((scratch / "work/.github/workflows/rollmark-smoke.yml").read_text())
    [step] = (one for one in workflow["jobs"][job]["steps"] if "run" in one)
    summary = scratch / "summary"
    summary.touch()
    variables = {**os.environ, **workflow["env"], **workflow["jobs"][job].get("env", {})}
    variables |= {"BASE": "HEAD^1", "RUNNER_TEMP": str(scratch), "GITHUB_STEP_SUMMARY": str(summary)}
    began = time.monotonic()
    done = subprocess.run(["bash", "-eo", "pipefail", "-c", step["run"]], cwd=scratch / "work", env=variables)
    seconds = time.monotonic() - began
    print(f"{summary.read_text()}{branch}: {job} exited with {done.returncode}", flush=True)
    return seconds


parser = argparse.ArgumentParser()
parser.add_argument("project", type=Path)
parser.add_argument("branches", nargs="+")
with Targets(parser) as targets:
    for branch in targets.options.branches:
        total = 0.0
        for job in ("smoke", "compare"):
            with tempfile.TemporaryDirectory() as folder:
                seconds = run_job(targets.options.project.resolve(), branch, job, Path(folder))
            targets.show(f"{branch}/{job}", seconds, "s")
            total += seconds
        targets.at_most(f"{branch}/both_jobs", total, TARGET_SECONDS, "s")
