import subprocess
import sys

import pytest
from ray._private import services

from rollmark.clusters.ray_private import patient_start


def test_a_node_is_waited_for_while_its_own_raylet_lives(monkeypatch):
    answers = iter([None, {"registered": True}])

    def get_node(address, node_id):
        if not (answer := next(answers, None)):
            raise RuntimeError("not registered")
        return answer

    monkeypatch.setattr(services, "get_node", get_node)
    raylet = [sys.executable, "-Sc", "open(0).read()", "--node_id=slow"]
    with subprocess.Popen(raylet, stdin=subprocess.PIPE), patient_start():
        assert services.get_node("head", "slow") == {"registered": True}
        with pytest.raises(RuntimeError, match="not registered"):
            services.get_node("head", "dead")
