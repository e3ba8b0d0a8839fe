"""Waits for live nodes, the head included, and exits 1 at the deadline."""

import argparse
import sys

import rollmark

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("num_nodes", type=int, metavar="NUM_NODES")
parser.add_argument("max_time_s", type=float, metavar="MAX_TIME_S")
parser.add_argument("--feedback_interval_s", type=float, default=10)
given = parser.parse_args()
if not rollmark.wait_for_nodes(
    given.num_nodes, given.max_time_s, feedback_interval=given.feedback_interval_s
):
    sys.exit(1)
