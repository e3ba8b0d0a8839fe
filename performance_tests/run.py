"""Each algorithm for a fixed time, then rollouts in both placements. Only an error fails it."""

import tempfile
from pathlib import Path

import ray

from rollmark import report_metric
from rollmark.driver import ray_driver, run_rollout
from rollmark.errors import RollmarkError
from rollmark.learning.config.experiment import load_experiments
from rollmark.learning.run import conclude, run_experiments
from rollmark.learning.script import suite_script

with suite_script() as arguments:
    smoke = arguments.smoke_test
    experiments = load_experiments([Path(__file__).parent], smoke=smoke)
    with ray_driver():
        verdicts = run_experiments(experiments, smoke=smoke)
        scale = int(ray.cluster_resources()["CPU"]) * (1 if smoke else 4)
        for placement, episodes in {"embedded": 4000 * scale, "server": 150 * scale}.items():
            with tempfile.TemporaryDirectory() as out:
                played = run_rollout("gym:CartPole-v1", episodes=episodes, placement=placement, out=out)
            if played.scored < episodes:
                raise RollmarkError(f"a rollout in the {placement} placement had faults: {played.errors}")
            print(f"rollout, {placement}: {played.steps_per_s:,.0f} steps/s")
            report_metric(
                f"rollout/{placement}/steps_per_s", played.steps_per_s, unit="steps/s", direction="higher"
            )
    # With no GPU the algorithms are skipped, but the rollouts were measured.
    conclude([verdict for verdict in verdicts if verdict.status != "skipped"])
