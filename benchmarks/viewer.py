"""How long the viewer takes to write, to open and to step: on a million steps, and on Pong's frames."""

import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from playwright.sync_api import sync_playwright
from targets import Targets

from rollmark.envs.ends import End
from rollmark.trajectories.batch import pack
from rollmark.trajectories.manifest import claim_folder
from rollmark.trajectories.trajectory import Trajectory
from rollmark.trajectories.writer import TrajectoryWriter

STEPS = 1_000_000
PONG_FRAMES = 5000
# There and back, so that an episode of one step moves too. Reading the height makes the browser lay it out.
MILLISECONDS_A_STEP = """async () => {
  const began = performance.now();
  for (let step = 1; step <= 20; step++) {
    await change({step});
    document.body.offsetHeight;
    await change({step: 0});
    document.body.offsetHeight;
  }
  return (performance.now() - began) / 40;
}"""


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


def write_pong(out: Path) -> None:
    spec = out.with_name("pong.yaml")
    spec.write_text(f"gym: ALE/Pong-v5\nmax_steps: {PONG_FRAMES // 10}\n")
    rollmark("rollout", spec, "--episodes", "10", "--out", out)


def rollmark(*arguments: str | Path) -> None:
    subprocess.run([sys.executable, "-m", "rollmark", *arguments], check=True, capture_output=True)


def browser_cpu_seconds() -> float:
    """Over all of its processes. Unlike the time on the clock, it hardly grows on a busy machine."""
    seconds = 0.0
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            times = process.cpu_times()
            seconds += times.user + times.system
    return seconds


def measure(targets: Targets, name: str, out: Path) -> None:
    began, spent, file = time.perf_counter(), os.times().children_user, out.with_name("viewer.html")
    rollmark("inspect", out, "--html", file)
    targets.show(f"{name}/writing", time.perf_counter() - began, "s")
    targets.show(f"{name}/writing_cpu", os.times().children_user - spent, "s")
    targets.show(f"{name}/page", file.stat().st_size / 1e6, "MB")
    with sync_playwright() as playwright:
        flags = ["--disable-background-networking", "--disable-component-update"]
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags).new_page()
        began, spent = time.perf_counter(), browser_cpu_seconds()
        page.goto(file.as_uri())
        page.wait_for_selector(".seen dd")
        targets.at_most(f"{name}/opening", time.perf_counter() - began, 2, "s")
        targets.show(f"{name}/opening_cpu", browser_cpu_seconds() - spent, "s")
        targets.at_most(f"{name}/stepping", page.evaluate(MILLISECONDS_A_STEP), 100, "ms")


def main(targets: Targets) -> None:
    for length in (STEPS // 5, 20, 1):
        with tempfile.TemporaryDirectory() as folder:
            write_rollout(out := Path(folder, "out"), STEPS, length)
            measure(targets, f"{STEPS // length}_episodes", out)
    with tempfile.TemporaryDirectory() as folder:
        write_pong(out := Path(folder, "out"))
        measure(targets, "pong", out)


if __name__ == "__main__":
    with Targets() as targets:
        main(targets)
