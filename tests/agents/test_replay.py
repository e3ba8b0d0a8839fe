"""Real rollouts of a model and of Harbor, inspected and replayed."""

import pytest

from rollmark.agents.model.rollout import run_model_rollout
from rollmark.agents.model.scripted_engine import ScriptedEngine, ScriptedReply, terminus_reply, turn_of
from rollmark.envs.spec import load_spec
from tests.agents.support import ABACUS, run, write_task
from tests.trajectories.folders import command

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("cluster")]
DOUBLING = {"app": "abacus_app:doubling", "prompt": {"show_metadata": "task"}}


@pytest.mark.parametrize(
    ("keys", "call", "end"),
    [
        ({}, ("act", {"amount": 1}), "gave_up"),
        (DOUBLING, ("double", {"number": 21}), "done"),
    ],
)
def test_an_episode_that_the_model_ended_replays(tmp_path, keys, call, end):
    spec = load_spec({"path": str(ABACUS), **keys})
    with ScriptedEngine(
        lambda request: ScriptedReply("42") if turn_of(request) else ScriptedReply(calls=[call])
    ) as engine:
        run_model_rollout(spec, model="scripted", model_url=engine.url, episodes=2, out=tmp_path)
    summary = command("inspect", tmp_path, "--json").json
    assert (summary["whole"], summary["kind"], summary["ends"]) == (True, "model", {end: 2})
    assert f"[tool call]\n{call[0]}(" in command("inspect", tmp_path, "--episode", 1).out
    assert command("replay", tmp_path)[:2] == (0, "Nothing differs in 2 episodes and 2 steps.\n")


def test_harbor_trials_replay_with_the_recorded_replies(tmp_path):
    def script(request):
        return terminus_reply(done=True) if turn_of(request) else terminus_reply("touch answer", done=True)

    patient = "for i in {1..100}; do [ -e answer ] && break; sleep 0.1; done; ls answer | wc -l"
    for name in ("kept", "regraded"):
        write_task(tmp_path, name, test=f"{patient} > /logs/verifier/reward.txt")
    with ScriptedEngine(script) as engine:
        run(tmp_path, engine.url)
    assert "touch answer" in command("inspect", tmp_path / "out", "--episode", 0).out
    assert "give their config with --env" in command("replay", tmp_path / "out").error
    write_task(tmp_path, "regraded", test="echo 0.5 > /logs/verifier/reward.txt")
    done = command("replay", tmp_path / "out", "--env", tmp_path / "agent.yaml", "--json")
    found = [
        (one["task"], one["field"], one["recorded"], one["replayed"]) for one in done.json["differences"]
    ]
    assert (done.code, done.json["episodes"], found) == (1, 2, [("t::regraded", "reward", 1, 0.5)])
