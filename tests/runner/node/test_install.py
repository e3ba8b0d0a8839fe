from dataclasses import replace

import pytest
from rich.console import Console

from rollmark.clusters.ray_api import RayApi, RayNode
from rollmark.clusters.targets import Target
from rollmark.history.store.store import open_store
from rollmark.reports.progress import Progress
from rollmark.runner import attempt
from rollmark.runner.node.install import unusable_gpus
from rollmark.runner.runner import Runner
from rollmark.runner.snapshot import Snapshot
from rollmark.suite.plan import PlannedTest
from rollmark.suite.shape import NodeGroup, single_node


@pytest.mark.integration
def test_a_torch_that_cannot_use_the_nodes_gpus_is_named_with_the_driver(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert unusable_gpus() is None
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 470.1")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    assert "cannot use its GPUs with driver 470.1" in unusable_gpus()


@pytest.mark.parametrize(
    ("code", "gpus", "is_tried"),
    [("import torch", 1, True), ("import jax  # learn", 1, False), ("import torch", 0, False)],
)
def test_a_torch_that_is_already_there_is_tried_before_a_test_on_gpus(
    toy, tmp_path, monkeypatch, code, gpus, is_tried
):
    monkeypatch.setattr(attempt, "INSTALL", "false")  # as the trial ends on a node with the wrong driver
    head = RayNode(
        "n", "127.0.0.1", alive=True, lost=False, cpus=2, gpus=gpus, is_head=True, gpu_model="H100"
    )
    monkeypatch.setattr(RayApi, "nodes", lambda api: [head])
    (project := tmp_path / "project").mkdir()
    (project / "train.py").write_text(code)
    shape = replace(single_node(), head=NodeGroup("head", 2, gpus=1))

    with Runner(Target("toy"), open_store(str(tmp_path / "store")), Progress(Console(quiet=True))) as runner:
        [record] = runner.run_suite([PlannedTest("t", "true", 60, project, shape=shape)], Snapshot())

    expected = ("infra_error", "install") if is_tried else ("passed", None)
    assert (record.status, record.attempts[-1].phase) == expected
    assert ("(H100)" in record.cluster.hardware) == bool(gpus)  # another model starts another series
