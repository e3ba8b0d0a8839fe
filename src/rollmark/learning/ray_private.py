"""The private names of Ray's that training needs."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import ray

from rollmark.system.overrides import overridden

ON_THE_HEAD = {"node:__internal_head__": 0.001}


@contextmanager
def learners_on_loopback() -> Iterator[None]:
    """On a cluster that is confined to loopback, learners built in the block meet through a file.

    They would otherwise meet at torch's TCP store, which listens on every interface.
    """
    if ray.util.get_node_ip_address() != "127.0.0.1":
        yield
        return
    from ray.train.torch import config as torch_config

    def join_through_a_file(**options: Any) -> None:  # runs on each learner
        from ray.train.torch.config import _setup_torch_process_group

        for variable in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
            os.environ.setdefault(variable, "lo" if sys.platform == "linux" else "lo0")
        _setup_torch_process_group(**options | {"init_method": f"file://{folder}/learners"})

    with (
        tempfile.TemporaryDirectory() as folder,
        overridden(vars(torch_config), {"_setup_torch_process_group": join_through_a_file}),
    ):
        yield


def freeze_rllibs_filter(connector: Any) -> bool:
    """For the MeanStdFilter of an earlier checkpoint. False if it was saved empty, and must learn."""
    states = connector.get_state().values()
    has_statistics = any(stats["num_pushes"] > 1 for state in states for stats in state["running_stats"])
    connector._update_stats = not has_statistics
    return has_statistics


def seed_replay_buffer(algorithm: Any, seed: int) -> None:
    """`config.seed` does not reach the buffer's generator, so DQN and SAC would differ from run to run."""
    if algorithm.local_replay_buffer is not None:
        algorithm.local_replay_buffer.rng = np.random.default_rng(seed)
