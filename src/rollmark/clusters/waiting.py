"""`wait_cluster.py`: waits for a cluster's nodes from inside one of its jobs."""

import argparse
import os
import time
from contextlib import nullcontext

import ray

from rollmark import phrasing
from rollmark.system.deadline import Deadline


def main() -> int:
    parser = argparse.ArgumentParser(description="Wait for live nodes, the head included; exit 1 if late.")
    parser.add_argument("num_nodes", type=int, metavar="NUM_NODES")
    parser.add_argument("max_time_s", type=float, metavar="MAX_TIME_S")
    parser.add_argument("--feedback_interval_s", type=float, default=10)
    given = parser.parse_args()
    arrived = wait_for_nodes(given.num_nodes, given.max_time_s, feedback_interval=given.feedback_interval_s)
    return 0 if arrived else 1


def wait_for_nodes(count: int, timeout: float, *, feedback_interval: float = 10) -> bool:
    """Waits until the test's cluster has enough live nodes. It never starts a cluster.

    Args:
        count: How many nodes, the head included. Dead nodes, which Ray goes on listing, do not count.
        timeout: The most seconds to wait.
        feedback_interval: Seconds between the lines that it prints.

    Returns:
        Whether they were there in time.

    Raises:
        ConnectionError: If there is no cluster to join.

    Example:
        >>> if not rollmark.wait_for_nodes(6, timeout=600):
        ...     raise rollmark.InfraError("the workers did not come")
    """
    wanted, are = phrasing.count(count, "node"), "is" if count == 1 else "are"
    with nullcontext() if ray.is_initialized() else ray.init(os.environ.get("RAY_ADDRESS", "auto")):
        deadline, feedback = Deadline(timeout), Deadline(0)
        while (alive := sum(node["Alive"] for node in ray.nodes())) < count:
            waited = timeout - deadline.left
            if deadline.passed:
                print(f"Gave up after {waited:.0f} s with {alive} of {wanted} alive.")
                return False
            if feedback.passed:
                print(f"{alive} of {wanted} {are} alive after {waited:.0f} s.")
                feedback = Deadline(feedback_interval)
            time.sleep(0.5)
    print(f"{alive} of {wanted} {are} alive.")
    return True
