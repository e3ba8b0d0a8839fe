"""50 model episodes in flight against a slow engine, as a share of the rate that the engine allows.

The engine is scripted and takes one second a call. The time runs from the first reset to the last file.
"""

import tempfile
import time
from pathlib import Path

from targets import Targets

from rollmark.agents.model.rollout import run_model_rollout
from rollmark.agents.model.scripted_engine import ScriptedEngine, ScriptedReply, turn_of
from rollmark.driver import ray_driver
from rollmark.envs.spec import load_spec

IN_FLIGHT, EPISODES, TURNS, SECONDS_A_CALL = 50, 300, 5, 1.0


def push_left_and_right(request):
    time.sleep(SECONDS_A_CALL)
    return ScriptedReply(calls=[("act", {"action": turn_of(request) % 2})])


def main(targets):
    spec = load_spec({"gym": "CartPole-v1", "max_steps": TURNS})
    with ray_driver(), ScriptedEngine(push_left_and_right) as engine, tempfile.TemporaryDirectory() as out:
        summary = run_model_rollout(
            spec,
            model="scripted",
            model_url=engine.url,
            episodes=EPISODES,
            concurrency=IN_FLIGHT,
            out=Path(out),
        )
    assert summary.steps == EPISODES * TURNS, summary
    targets.show("calls_per_s", summary.steps_per_s, "calls/s")
    targets.at_least("share_of_ideal", summary.steps_per_s / (IN_FLIGHT / SECONDS_A_CALL), 0.8, "%")


if __name__ == "__main__":
    with Targets() as targets:
        main(targets)
