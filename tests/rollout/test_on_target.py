import shutil
from types import SimpleNamespace

import pytest

from rollmark.cli.remote import run_on
from tests.envs.support import QUIRKY
from tests.rollout.support import rows
from tests.support import rollmark, rollmark_json


def test_the_cluster_is_the_templates(toy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "big.yaml").write_text("head_node: {instance_type: m5.4xlarge}")
    launch, sizes = toy.up, []
    monkeypatch.setattr(toy, "up", lambda request: sizes.append(request.shape.head.cpus) or launch(request))
    run_on("toy", ["--version"], inputs=[], out=None, template="big.yaml")
    assert sizes == [16]


def test_a_part_that_the_job_replaced_does_not_stay_here(toy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (old := tmp_path / "out/episodes/part-000000.parquet").parent.mkdir(parents=True)
    old.write_text("only faults")
    replace = "mv rollmark-out/episodes/part-00000{0,1}.parquet"
    monkeypatch.setattr("rollmark.cli.remote.shlex", SimpleNamespace(join=lambda words: replace))
    assert run_on("toy", ["rollout"], inputs=[], out=tmp_path / "out") == 0
    assert [path.name for path in old.parent.iterdir()] == ["part-000001.parquet"]


@pytest.mark.slow
def test_a_rollout_on_another_cluster_comes_back_and_resumes(tmp_path):
    shutil.copytree(QUIRKY, tmp_path / "my env")
    (tmp_path / "env.yaml").write_text("path: my env\napp: quirks:walk")
    (tmp_path / "policy.py").write_text("def act(observation):\n    return 'right'")
    (tmp_path / "one.yaml").write_text("head_node: {instance_type: m5.large}")
    name = rollmark_json("cluster", "up", "one.yaml", "--lifetime", "15m", cwd=tmp_path)["name"]
    try:
        for episodes in (4, 9):
            options = ["--on", name, "--policy", "policy.py:act", "--episodes", episodes, "--out", "my out"]
            summary = rollmark_json("rollout", "env.yaml", "--resume", *options, cwd=tmp_path)
            assert (summary["episodes"], summary["score_mean"]) == (episodes, 3)
            assert [row["episode"] for row in rows(tmp_path / "my out")] == list(range(episodes))
    finally:
        rollmark("cluster", "down", name)
