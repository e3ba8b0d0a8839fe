"""Trains the experiments in RLlib experiment files on OpenEnv environments, and judges them."""

import argparse
from pathlib import Path

from rollmark.driver import ray_driver
from rollmark.learning.config.experiment import load_experiments
from rollmark.learning.run import conclude, run_experiments
from rollmark.learning.script import suite_script


def main() -> None:
    parser = argparse.ArgumentParser("python -m rollmark.learning", description=__doc__)
    parser.add_argument(
        "files", nargs="+", type=Path, metavar="FILE", help="an experiment file, or a folder of them"
    )
    parser.add_argument(
        "--checkpoints", type=Path, metavar="DIR", help="keep each experiment's best policy here"
    )
    with suite_script(parser) as arguments:
        experiments = load_experiments(arguments.files, smoke=arguments.smoke_test)
        with ray_driver():
            conclude(
                run_experiments(experiments, smoke=arguments.smoke_test, checkpoints=arguments.checkpoints)
            )


if __name__ == "__main__":
    main()
