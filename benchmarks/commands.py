"""The CPU time and the output of each command that starts no cluster, on a small input and on a large one.

On the small input, that is nearly all start-up. A busy machine changes CPU time less than the clock.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from history_scale import Nightly
from large_inputs import capped
from targets import Targets

from rollmark.envs.ends import End
from rollmark.trajectories.batch import pack
from rollmark.trajectories.manifest import claim_folder
from rollmark.trajectories.trajectory import Trajectory
from rollmark.trajectories.writer import TrajectoryWriter


class Size(NamedTuple):
    tests: int  # in the suite
    stored_tests: int
    nights: int
    episodes: int
    tasks: int
    steps: int  # of one long episode


SIZES = {
    "small": Size(tests=5, stored_tests=5, nights=10, episodes=100, tasks=5, steps=10),
    "large": Size(tests=1000, stored_tests=100, nights=365, episodes=1_000_000, tasks=100_000, steps=200_000),
}
COMMANDS = [
    "--help",
    "list",
    "validate",
    "run --dry-run",
    "cluster list",
    "gate --branch main",
    "regressions",
    "history",
    "history test_0",
    "history --csv",
    "logs test_0",
    "dashboard --out dashboard",
    "quarantine test_1 --for 1d --reason noise",
    "prune --older-than 30d --dry-run",
    "inspect episodes",
    "inspect episodes --episode 7",
    "inspect episodes --episode 7 --json",
    "inspect tasks",
    "inspect tasks --against tasks",
    "inspect long --episode 0",
    "export tasks --tasks tasks.jsonl",
]


def write_rollout(out: Path, episodes: int, tasks: int, steps: int) -> None:
    draw = random.Random(0).random

    def episode(number: int) -> Trajectory:
        seen, rewards = [f'{{"at":{step}}}' for step in range(steps)], [draw() / steps] * steps
        played = {"observations": seen, "actions": ["1"] * steps, "rewards": rewards, "env_rewards": rewards}
        ending = {"end": End.DONE, "score": sum(rewards), "score_found": True, "final_observation": "{}"}
        return Trajectory(number, {"task": number % tasks}, number, **played, **ending)

    settings = {"env": {"gym": "CartPole-v1"}, "policy": "random", "seed": 0}
    with claim_folder(out, settings), TrajectoryWriter(out) as writer:
        for first in range(0, episodes, 10_000):
            writer.write(pack([episode(number) for number in range(first, min(episodes, first + 10_000))]))


def write_project(folder: Path, size: Size) -> None:
    suite = [{"name": f"test_{number}", "run": {"script": "true"}} for number in range(size.tests)]
    (folder / "release_tests.yaml").write_text("".join(f"- {json.dumps(test)}\n" for test in suite))
    Nightly(folder / ".rollmark", size.stored_tests, size.nights).run(size.nights)
    write_rollout(folder / "episodes", size.episodes, tasks=10, steps=1)
    write_rollout(folder / "tasks", 2 * size.tasks, size.tasks, steps=1)
    write_rollout(folder / "long", 1, tasks=1, steps=size.steps)
    # Only the first reader of a store builds its index.
    subprocess.run([sys.executable, "-m", "rollmark", "regressions"], cwd=folder, capture_output=True)


def measure(targets: Targets, folder: Path, name: str) -> None:
    for command in COMMANDS:
        if targets.options.only in command:
            cost, printed, _ = capped(folder, *command.split(), may_fail=True)
            targets.show(f"{name}/{command}", cost.seconds, "s")
            if printed > 10**5:
                targets.show(f"{name}/{command}/output", printed / 1e6, "MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--only", default="", help="the commands that hold this text")
    with Targets(parser) as targets:
        for name, size in SIZES.items():
            with tempfile.TemporaryDirectory() as scratch:
                write_project(Path(scratch), size)
                measure(targets, Path(scratch), name)
