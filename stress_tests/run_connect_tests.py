"""Trains through Ray Client, on nodes that the autoscaler adds for the work and removes after it."""

from pathlib import Path

import ray

import rollmark

with rollmark.suite_script() as script, rollmark.ray_driver():
    if not ray.util.client.ray.is_connected():
        raise rollmark.UsageError("this test needs Ray Client; run it with `rollmark run connect_tests`")
    script.train_with_autoscaling(script.load_experiments(Path(__file__).parent / "connect.yaml"))
