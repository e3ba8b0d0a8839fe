"""Atari and HalfCheetah for the major algorithms; then offline learning on SAC's rollouts."""

import shutil
from pathlib import Path

import rollmark

HERE = Path(__file__).parent
SCRATCH = HERE.parent / ".rollmark" / "learning"
TEACHER = SCRATCH / "checkpoints" / "sac-halfcheetah"

with rollmark.suite_script() as script, rollmark.ray_driver():
    online = script.load_experiments(HERE)
    if script.smoke_test:
        script.train(online)
    else:
        offline = script.load_experiments(HERE / "offline")
        shutil.rmtree(SCRATCH, ignore_errors=True)
        statuses = script.train(online, checkpoints=TEACHER.parent)
        if statuses[TEACHER.name] == "passed":
            rollmark.run_rollout("gym:HalfCheetah-v5", episodes=200, policy=TEACHER, out=SCRATCH / "rollouts")
            script.train(offline)
        else:
            script.skip(offline, f"{TEACHER.name} did not pass, so there is nothing to record")
