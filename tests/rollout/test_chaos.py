"""Long runs: one under fire, and one that is watched for growth."""

import os
import subprocess
import time
from contextlib import suppress
from random import Random

import psutil
import pytest

from rollmark import run_rollout
from tests.envs.support import QUIRKY
from tests.rollout.support import contents, rows
from tests.support import ROLLMARK, wait_until

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("cluster")]
EPISODES = 10_000
HALF_RUN_LONG = "max_steps: 12\ntasks: [{}, {quirk: endless}]"


def own_processes(word):
    """Those of this test's private cluster, whose folder is in their environment."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if (
                word in " ".join(process.cmdline())
                and process.environ().get("RAY_TMPDIR") == os.environ["RAY_TMPDIR"]
            ):
                found.append(process)
    return found


def servers():
    """Each has a watcher as its child, with the same command line."""
    found = own_processes("app_loader.py")
    return [process for process in found if process.ppid() not in {other.pid for other in found}]


def test_killing_servers_actors_and_the_driver_changes_no_row(tmp_path):
    (spec := tmp_path / "env.yaml").write_text(f"path: {QUIRKY}\napp: quirks:walk\n{HALF_RUN_LONG}")
    run_rollout(spec, episodes=EPISODES, out=tmp_path / "calm")
    out, random = tmp_path / "chaos", Random(0)
    command = [*ROLLMARK, "rollout", spec, f"--episodes={EPISODES}", "--placement=server", "--out", out]
    plan = ["server", "actor", "server", "driver", "actor", "server", "actor"]
    driver, parts = subprocess.Popen(command), 0
    try:
        while driver.poll() is None:
            time.sleep(0.1)
            if not plan or (now := len(list(out.glob("episodes/part-*")))) == parts:
                continue
            parts = now  # one blow for each part written, so that they land in mid-run on any machine
            if plan[0] == "driver":
                driver.kill()
                driver.wait()
                driver = subprocess.Popen([*command, "--resume"])
            elif victims := servers() if plan[0] == "server" else own_processes("ray::EnvActor"):
                random.choice(victims).kill()
            else:
                continue
            plan.pop(0)
    finally:
        driver.kill()
    assert (driver.returncode, plan) == (0, [])
    episodes, steps = contents(out)
    assert len(episodes) == EPISODES
    assert (episodes, steps) == contents(tmp_path / "calm")
    assert any(row["attempts"] > 1 for row in rows(out))
    wait_until(lambda: not servers() and not own_processes("ray::EnvActor"), 30, "servers and actors to end")


def test_memory_stays_flat_at_ten_times_the_episodes(tmp_path):
    def peaks(episodes):
        command = [
            *ROLLMARK,
            "rollout",
            "gym:CartPole-v1",
            f"--episodes={episodes}",
            "--out",
            tmp_path / str(episodes),
        ]
        driver_peak = actor_peak = 0
        with psutil.Popen(command) as driver:
            while driver.poll() is None:
                with suppress(psutil.Error):
                    driver_peak = max(driver_peak, driver.memory_info().rss)
                    actor_peak = max(
                        actor_peak, *(one.memory_info().rss for one in own_processes("ray::EnvActor")), 0
                    )
                time.sleep(0.5)
        assert driver.returncode == 0
        return driver_peak, actor_peak

    small, large = peaks(8_000), peaks(80_000)
    print("peak bytes of the driver and of an actor:", small, large)
    assert large[0] < 1.25 * small[0]
    assert large[1] < 1.25 * small[1]
