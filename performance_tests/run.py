"""Each algorithm for a fixed time, then rollouts in both placements. Only an error fails it."""

import tempfile
from pathlib import Path

import ray

import rollmark

with rollmark.suite_script() as script, rollmark.ray_driver():
    # With no GPU the algorithms are skipped, but the rollouts are still measured.
    script.train(script.load_experiments(Path(__file__).parent), optional=True)

    scale = int(ray.cluster_resources()["CPU"]) * (1 if script.smoke_test else 4)
    for placement, episodes in {"embedded": 4000 * scale, "server": 150 * scale}.items():
        with tempfile.TemporaryDirectory() as out:
            played = rollmark.run_rollout("gym:CartPole-v1", episodes=episodes, placement=placement, out=out)
        if played.scored < episodes or played.recovered:
            raise rollmark.RollmarkError(
                f"a rollout in the {placement} placement had faults: {played.errors}"
            )
        print(f"rollout, {placement}: {played.steps_per_s:,.0f} steps/s")
        rollmark.report_metric(
            f"rollout/{placement}/steps_per_s", played.steps_per_s, unit="steps/s", direction="higher"
        )
