"""Trains the experiments in RLlib experiment files on OpenEnv environments, and judges them."""

import argparse
from pathlib import Path

from rollmark.script import learn

if __name__ == "__main__":  # `rollmark learn` by its first name; argparse also takes `--smoke` and the like
    parser = argparse.ArgumentParser("python -m rollmark.learning", description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help="an experiment file, or a folder")
    parser.add_argument("--checkpoints", type=Path, metavar="DIR", help="keep each experiment's best policy")
    parser.add_argument("--smoke-test", action="store_true", help="run the smoke_test blocks")
    parser.add_argument("--cpu-fallback", action="store_true", help="train on CPUs where GPUs are lacking")
    learn(**vars(parser.parse_args()))
