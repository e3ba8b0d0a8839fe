"""Atari and HalfCheetah for the major algorithms; then offline learning on SAC's rollouts."""

import shutil
from pathlib import Path

from rollmark.driver import ray_driver, run_rollout
from rollmark.learning.config.experiment import load_experiments
from rollmark.learning.run import conclude, run_experiments, skip_experiments
from rollmark.learning.script import suite_script

HERE = Path(__file__).parent
SCRATCH = HERE.parent / ".rollmark" / "learning"
TEACHER = SCRATCH / "checkpoints" / "sac-halfcheetah"

with suite_script() as arguments, ray_driver():
    if arguments.smoke_test:
        verdicts = run_experiments(load_experiments([HERE], smoke=True), smoke=True)
    else:
        online, offline = load_experiments([HERE]), load_experiments([HERE / "offline"])
        shutil.rmtree(SCRATCH, ignore_errors=True)
        verdicts = run_experiments(online, checkpoints=TEACHER.parent)
        if any(verdict.name == TEACHER.name and verdict.status == "passed" for verdict in verdicts):
            run_rollout("gym:HalfCheetah-v5", episodes=200, policy=TEACHER, out=SCRATCH / "rollouts")
            verdicts += run_experiments(offline)
        else:
            verdicts += skip_experiments(
                offline, f"{TEACHER.name} did not pass, so there is nothing to record"
            )
    conclude(verdicts)
