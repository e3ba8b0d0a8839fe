"""IMPALA on four Atari games. Then more and more sessions, while servers, actors and a node are killed."""

from pathlib import Path

from rollmark.driver import ray_driver
from rollmark.learning.chaos.run import run_drill
from rollmark.learning.config.experiment import load_experiments
from rollmark.learning.run import conclude, run_experiments
from rollmark.learning.script import suite_script

HERE = Path(__file__).parent

with suite_script() as arguments:
    smoke = arguments.smoke_test
    atari = load_experiments([HERE / "atari_impala.yaml"], smoke=smoke)
    [under_fire] = load_experiments([HERE / "under_fire.yaml"], smoke=smoke)
    with ray_driver(nodes=6):
        verdicts = run_experiments(atari, smoke=smoke)
        verdicts.append(run_drill(under_fire, sessions=(4, 8, 16) if smoke else (256, 1024, 4096)))
    conclude(verdicts)
