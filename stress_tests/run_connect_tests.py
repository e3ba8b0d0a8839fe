"""Trains through Ray Client, on nodes that the autoscaler adds for the work and removes after it."""

from pathlib import Path

import ray

from rollmark.driver import ray_driver
from rollmark.errors import UsageError
from rollmark.learning.chaos.autoscaling import growing_and_shrinking, outgrowing
from rollmark.learning.config.experiment import load_experiments
from rollmark.learning.run import conclude, run_experiments
from rollmark.learning.script import suite_script

with suite_script() as arguments:
    experiments = load_experiments([Path(__file__).parent / "connect.yaml"], smoke=arguments.smoke_test)
    with ray_driver():
        if not ray.util.client.ray.is_connected():
            raise UsageError("this test needs Ray Client; run it with `rollmark run connect_tests`")
        with growing_and_shrinking():
            conclude(run_experiments([outgrowing(one) for one in experiments], smoke=arguments.smoke_test))
