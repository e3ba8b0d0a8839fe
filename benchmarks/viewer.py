"""How long the viewer takes to open on a million steps, in long episodes and in episodes of one step."""

import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright
from targets import Targets

from rollmark.envs.ends import End
from rollmark.trajectories.batch import pack
from rollmark.trajectories.manifest import claim_folder
from rollmark.trajectories.trajectory import Trajectory
from rollmark.trajectories.writer import TrajectoryWriter

STEPS = 1_000_000


def write_rollout(out: Path, steps: int, length: int) -> None:
    """An observation is four random floats, as CartPole's is, which compress badly."""
    draw = random.Random(0).random

    def episode(number: int) -> Trajectory:
        seen = [f'{{"values":{[draw() for _ in range(4)]}}}' for _ in range(length + 1)]
        rewards = [draw() for _ in range(length)]
        lists = {
            "observations": seen[:-1],
            "actions": ["1"] * length,
            "rewards": rewards,
            "env_rewards": rewards,
        }
        ending = {"end": End.DONE, "score": sum(rewards), "final_observation": seen[-1]}
        return Trajectory(number, {"level": number % 10}, number, **lists, **ending)

    numbers, size = range(steps // length), max(1, 10_000 // length)
    with claim_folder(out, {"env": {}}), TrajectoryWriter(out) as writer:
        for first in numbers[::size]:
            writer.write(pack(list(map(episode, numbers[first : first + size]))))


def seconds_to_open(file: Path) -> float:
    """Until the first episode's observation is on the page."""
    with sync_playwright() as playwright:
        flags = ["--disable-background-networking", "--disable-component-update"]
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags).new_page()
        began = time.perf_counter()
        page.goto(file.as_uri())
        page.wait_for_selector(".fields dd")
        return time.perf_counter() - began


def main(targets: Targets) -> None:
    for length in (STEPS // 5, 20, 1):
        with tempfile.TemporaryDirectory() as folder:
            write_rollout(out := Path(folder, "out"), STEPS, length)
            began, file = time.perf_counter(), Path(folder, "viewer.html")
            command = [sys.executable, "-m", "rollmark", "inspect", out, "--html", file]
            subprocess.run(command, check=True, capture_output=True)
            name = f"{STEPS // length}_episodes"
            targets.show(f"{name}/writing", time.perf_counter() - began, "s")
            targets.show(f"{name}/page", file.stat().st_size / 1e6, "MB")
            targets.at_most(f"{name}/opening", seconds_to_open(file), 2, "s")


if __name__ == "__main__":
    with Targets() as targets:
        main(targets)
