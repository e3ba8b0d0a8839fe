import os
from importlib import metadata

import pytest

from rollmark.errors import UsageError
from rollmark.runner.upload import packages
from rollmark.runner.upload.files import all_files
from rollmark.runner.upload.requirements import job_requirements, missing_requirements, own_requirements
from rollmark.suite.plan import PlannedTest


def test_a_folder_past_the_limit_names_its_largest_part(tmp_path, monkeypatch):
    monkeypatch.setattr(packages, "MAX_ZIP_BYTES", 2**20)
    (tmp_path / "weights.pt").write_bytes(os.urandom(2**21))
    with pytest.raises(UsageError, match=r"weights.pt \(2 MiB\)"):
        packages.zip_files(tmp_path, all_files(tmp_path))


def test_only_what_a_cluster_lacks_is_installed():
    wanted = ["PyYAML>=6", "numpy<2", "six", "ray==1.0", "git+https://example.invalid/x.git"]
    installed = {"pyyaml": "6.0", "numpy": "2.1", "ray": "2.61.0"}
    assert missing_requirements(wanted, installed) == ["numpy<2", "six", wanted[-1]]
    for_a_bare_ray = missing_requirements(own_requirements("learn"), {"ray": "2.61.0"})
    assert {"torch", "lz4"} <= set(for_a_bare_ray)
    [gymnasium] = [line for line in for_a_bare_ray if line.startswith("gymnasium")]
    assert "==" in gymnasium


def test_nodes_get_the_runners_versions_of_only_what_the_job_needs(tmp_path):
    def installed(command, *named):
        test = PlannedTest("a", command, 60, tmp_path)
        return job_requirements(
            test, packages.zip_files(tmp_path, all_files(tmp_path)), named, {"ray": "2.61.0"}
        )

    torch, openenv = (f"{name}=={metadata.version(name).partition('+')[0]}" for name in ("torch", "openenv"))
    plain = installed("rollmark rollout my_env --policy random")
    assert openenv in plain
    assert not any(line.startswith(("torch", "lz4", "boto3", "plotly")) for line in plain)
    assert {torch, f"lz4=={metadata.version('lz4')}"} <= set(installed("rollmark learn a.yaml"))
    assert torch in installed("rollmark rollout my_env --policy /shared/best")
    (tmp_path / "run.py").write_text("import torch")
    assert torch in installed("python run.py")
    named = installed("python run.py", "torch==2.0.1", "pytest", "numpy<1")
    assert {"torch==2.0.1", f"pytest=={pytest.__version__}", "numpy<1"} <= set(named)
    assert torch not in named
