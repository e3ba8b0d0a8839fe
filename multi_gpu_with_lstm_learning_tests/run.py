"""StatelessCartPole with an LSTM, on two learners."""

from pathlib import Path

from rollmark.driver import ray_driver
from rollmark.learning.config.experiment import load_experiments
from rollmark.learning.run import conclude, run_experiments
from rollmark.learning.script import suite_script

with suite_script() as arguments:
    experiments = load_experiments([Path(__file__).parent], smoke=arguments.smoke_test)
    with ray_driver():
        conclude(run_experiments(experiments, smoke=arguments.smoke_test))
