from types import SimpleNamespace

import pytest

from rollmark.envs.spec import load_spec
from rollmark.rollout.recorded_env import recorded_spec


@pytest.mark.parametrize("manifest", ["tasks: [easy, hard]", "tasks: [not: valid: yaml"])
def test_a_run_without_tasks_takes_none_from_the_manifest(tmp_path, manifest):
    (tmp_path / "openenv.yaml").write_text(manifest)
    spec = load_spec({"path": str(tmp_path), "app": "app:app", "tasks": []})
    rollout = SimpleNamespace(settings={"env": spec.identity()})
    assert not recorded_spec(rollout, str(tmp_path)).tasks
