import pytest

from rollmark.runner.node.install import unusable_gpus


@pytest.mark.integration
def test_a_torch_that_cannot_use_the_nodes_gpus_is_named_with_the_driver(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert unusable_gpus() is None
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 470.1")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    assert "cannot use its GPUs with driver 470.1" in unusable_gpus()
