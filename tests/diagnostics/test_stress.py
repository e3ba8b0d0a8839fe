import json
import sys
from unittest.mock import Mock

import pytest

from rollmark.diagnostics import stress as stressing
from rollmark.diagnostics.stress import stress
from rollmark.envs.actions import Actions
from rollmark.envs.spec import load_spec
from rollmark.metrics import read_metrics
from tests.envs.support import QUIRKY, RIGHT, quirky
from tests.support import rollmark_json

pytestmark = pytest.mark.integration


def test_the_ramp_ends_at_the_servers_capacity(tmp_path):
    (spec := tmp_path / "env.yaml").write_text(f"path: {QUIRKY}\napp: quirks:walk\ntasks: [{{pause: 0.01}}]")
    report = rollmark_json(
        "stress", spec, "--seconds=0.2", env={"TEST_OUTPUT_JSON": str(tmp_path / "result.json")}
    )
    assert [(level["sessions"], level["errors"]) for level in report["levels"]] == [
        (1, 0),
        (2, 0),
        (4, 0),
        (6, 0),
    ]
    assert "capacity of 6" in report["limit"]
    result = json.loads((tmp_path / "result.json").read_text())
    metrics = {name: metric.value for name, metric in read_metrics(result).items()}
    assert (metrics["sessions_held"], metrics["error_rate"]) == (6, 0)
    assert 10 <= metrics["p50_ms"] <= metrics["p95_ms"] <= metrics["p99_ms"]
    assert metrics["memory_mb"] > 10
    assert [curve["kind"] for curve in result["rollmark"]["curves"]] == ["stress", "stress"]


@pytest.mark.parametrize(("placement", "longest"), [("server", 0.1), ("embedded", sys.getswitchinterval())])
def test_many_clients_of_a_server_wait_quietly_for_the_gil(placement, longest, monkeypatch):
    before, during = sys.getswitchinterval(), []
    monkeypatch.setattr("rollmark.envs.threads._SWITCH_SECONDS_A_THREAD", 0.1)
    monkeypatch.setattr(stressing._Client, "play", lambda *_: during.append(sys.getswitchinterval()))
    stress(quirky(), placement, max_sessions=1, seconds=0.1)
    assert (max(during), sys.getswitchinterval()) == pytest.approx((longest, before), abs=1e-5)


@pytest.mark.parametrize("quirk", ["hangs", "spins"])
def test_the_ramp_ends_at_the_first_level_with_errors(quirk):
    # Session n starts with seed n, so only a level of more than 3 sessions meets the fault.
    spec = quirky(task={"quirk": quirk, "only_seed": 3}, step_timeout=0.5)
    report = stress(spec, "embedded", seconds=0.2)
    assert (report.highest_held.sessions, report.levels[-1].sessions, report.levels[-1].errors) == (2, 4, 1)
    assert "timeout" in report.limit


def test_a_level_is_not_held_when_a_client_itself_breaks(monkeypatch):
    monkeypatch.setattr(Actions, "random_player", lambda *_: Mock(side_effect=[RIGHT, KeyError("name")]))
    with pytest.raises(KeyError, match="name"):
        stress(quirky(), "embedded", max_sessions=1, seconds=5)


def test_the_time_of_resets_is_shown():
    [level] = stress(quirky(task={"slow": 0.05}, max_steps=1), "embedded", max_sessions=1, seconds=0.2).levels
    assert level.reset_p95_ms >= level.reset_p50_ms >= 50
    assert 0.5 < level.reset_share < 1
    assert level.resets - level.steps in (0, 1)


@pytest.mark.parametrize(("task", "words"), [({"quirk": "no_key"}, "API_KEY"), ({"start": 3}, "no step")])
def test_an_env_whose_episodes_end_at_reset_holds_nothing(task, words):
    report = stress(quirky(task=task), "embedded", seconds=0.01)
    assert (report.highest_held, words in report.limit) == (None, True)


def test_a_server_that_dies_holds_nothing():
    report = stress(quirky(task={"quirk": "exits"}), seconds=0.2)
    assert (report.highest_held, "lost" in report.limit) == (None, True)


@pytest.mark.slow
def test_one_server_holds_1024_sessions():
    assert stress(load_spec("gym:CartPole-v1"), max_sessions=1024, seconds=0.2).highest_held.sessions == 1024
