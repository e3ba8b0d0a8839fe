import json
import re
import subprocess
from dataclasses import replace

import pytest

from rollmark import run_rollout
from rollmark.envs.hosts.server import ServerHost
from rollmark.metrics import read_metrics
from rollmark.rollout import collect
from rollmark.rollout.actors import pool
from rollmark.rollout.shipping import Shipping
from rollmark.trajectories import writer
from rollmark.trajectories.reader import Rollout
from tests.envs.support import QUIRKY, is_gone, quirky
from tests.rollout.support import contents, rows
from tests.support import ROLLMARK, rollmark, rollmark_json, wait_until

pytestmark = pytest.mark.usefixtures("cluster")


def spec_file(folder, **keys):
    (path := folder / "env.yaml").write_text(json.dumps({"path": str(QUIRKY), "app": "quirks:walk", **keys}))
    return path


def test_a_short_rollout_shows_the_last_thing_that_its_policy_printed(tmp_path):
    (tmp_path / "policy.py").write_text(
        "def act(seen):\n    print('at', seen['position'])\n    return {'move': 'right'}"
    )
    done = rollmark("rollout", spec_file(tmp_path), "--policy=policy.py:act", "--episodes=1", cwd=tmp_path)
    assert re.findall(r"\bat (\d)$", done.stderr, re.MULTILINE) == ["0", "1", "2"]


def test_episodes_are_the_same_in_every_placement_and_with_any_number_of_actors(tmp_path):
    keys = {"tasks": [{"quirk": ""}, {"quirk": "endless"}, {"quirk": "null"}], "max_steps": 20}
    options = {"episodes": 60, "seed": 7}
    summary = run_rollout(quirky(**keys), out=tmp_path / "embedded", actors=2, **options)
    run_rollout(
        quirky(**keys), out=tmp_path / "server", placement="server", actors=1, concurrency=8, **options
    )
    with ServerHost(quirky()) as host:
        run_rollout(quirky(url=host.first_server().url, **keys), out=tmp_path / "url", **options)
    episodes, steps = contents(tmp_path / "embedded")
    assert (episodes, steps) == contents(tmp_path / "server") == contents(tmp_path / "url")
    assert [(row["seed"], json.loads(row["task"])) for row in episodes] == [
        (7 + number, keys["tasks"][number % 3]) for number in range(60)
    ]
    assert {(row["end"], row["steps"]) for row in episodes[1::3]} == {("max_steps", 20)}
    assert (summary.scored, summary.steps) == (60, len(steps))
    assert summary.score_mean * 60 == pytest.approx(sum(step["reward"] for step in steps))
    assert not any('"position":-2' in step["observation"] and "left" in step["action"] for step in steps)


def test_parts_that_actors_encode_resume_and_replay_like_any_other(tmp_path, monkeypatch):
    spec, out = spec_file(tmp_path), tmp_path / "out"
    run_rollout(spec, episodes=90, actors=1, out=tmp_path / "plain")
    run_rollout(spec, episodes=30, actors=1, out=out)
    monkeypatch.setattr(collect, "Shipping", lambda run, actors: Shipping(run, 10**9))
    monkeypatch.delattr(writer, "step_tables")  # so the driver cannot encode
    monkeypatch.setattr(pool, "FEW_ACTORS", 1)
    summary = run_rollout(spec, episodes=90, out=out, resume=True)
    assert contents(out) == contents(tmp_path / "plain")
    monkeypatch.delattr("rollmark.driver.connected")  # with nothing to play, it needs no Ray
    assert summary == replace(
        run_rollout(spec, episodes=90, out=out, resume=True),
        steps_per_s=summary.steps_per_s,
        score_mean=pytest.approx(summary.score_mean),
    )
    assert rollmark_json("replay", out, "--env", spec)["changed"] == 0


@pytest.mark.parametrize("placement", ["embedded", "server"])
def test_faults_are_retried_and_never_scored(tmp_path, placement):
    once = {quirk: tmp_path / quirk for quirk in ("hangs", "exits")}
    tasks = [
        {},
        {"quirk": "raises"},
        *({"quirk": quirk, "once": str(path)} for quirk, path in once.items()),
        {},
    ]

    class Stubborn:
        def __init__(self, seed):
            self.move = "up" if seed == 4 else "right"

        def act(self, observation):
            return self.move

    spec, out = quirky(tasks=tasks, step_timeout=2), tmp_path / "out"
    summary = run_rollout(spec, episodes=5, policy=Stubborn, placement=placement, concurrency=1, out=out)
    assert [(row["end"], row["score"], row["attempts"]) for row in rows(out)] == [
        ("done", 3, 1),
        ("env_error", None, 3),
        ("done", 3, 2),
        ("done", 3, 2),
        ("invalid_action", None, 1),
    ]
    assert summary.score_mean == 3
    assert is_gone(int(once["hangs"].read_text()))


@pytest.mark.slow
def test_an_episode_that_kills_its_server_takes_no_neighbour_with_it(tmp_path):
    spec = quirky(task={"quirk": "exits", "only_seed": 2, "pause": 0.1})
    run_rollout(spec, episodes=6, placement="server", concurrency=6, actors=1, out=tmp_path)
    assert [row["end"] for row in rows(tmp_path)] == ["done", "done", "lost", "done", "done", "done"]


@pytest.mark.slow
@pytest.mark.parametrize("quirk", ["hangs", "holds_the_lock"])
def test_an_env_that_always_hangs_ends_as_a_timeout(tmp_path, quirk):
    spec = quirky(task={"quirk": quirk, "only_seed": 1}, step_timeout=1, reset_timeout=1)
    run_rollout(spec, episodes=3, concurrency=1, out=tmp_path)
    assert [(row["end"], row["attempts"]) for row in rows(tmp_path)] == [
        ("done", 1),
        ("timeout", 3),
        ("done", 1),
    ]


@pytest.mark.slow
def test_a_killed_command_resumes_and_refuses_a_changed_spec(tmp_path):
    out, result = tmp_path / "out", tmp_path / "result.json"
    spec = spec_file(tmp_path, tasks=[{"pause": 0.02}])
    arguments = [
        "rollout",
        spec,
        "--episodes=120",
        "--concurrency=2",
        '--policy=constant:"right"',
        "--out",
        out,
    ]
    with subprocess.Popen([*ROLLMARK, *arguments]) as first:
        wait_until(lambda: list(out.glob("episodes/part-*")), 120, "the first part")
        first.kill()
    assert len(rows(out)) < 120
    arguments.append("--resume")
    summary = rollmark_json(*arguments, env={"TEST_OUTPUT_JSON": str(result)})
    assert (summary["episodes"], summary["steps"], summary["ends"]) == (120, 360, {"done": 120})
    assert ([row["episode"] for row in rows(out)], len(rows(out, "steps"))) == (list(range(120)), 360)
    assert read_metrics(json.loads(result.read_text()))["steps_per_s"].value == summary["steps_per_s"]
    spec_file(tmp_path, tasks=[{"pause": 0.02}], max_steps=2)
    refused = rollmark(*arguments)
    assert (refused.returncode, "max_steps was 1000, and is 2" in refused.stderr) == (2, True)


def test_a_run_with_no_score_fails_with_the_cause(tmp_path):
    done = rollmark(
        "rollout", spec_file(tmp_path, tasks=[{"quirk": "broken_reset"}]), "--episodes=1", cwd=tmp_path
    )
    assert done.returncode == 1
    assert "no episode was scored: 1 × env_error: AttributeError: no scenario was loaded" in done.stderr


def test_a_crash_that_a_retry_gets_past_fails_the_command(tmp_path):
    spec = spec_file(tmp_path, tasks=[{}, {"quirk": "raises", "once": str(tmp_path / "once")}])
    out, result = tmp_path / "out", tmp_path / "result.json"
    options = [
        "--episodes=4",
        "--max-unscored=0",
        "--concurrency=1",
        '--policy=constant:"right"',
        "--out",
        out,
    ]
    done = rollmark("rollout", spec, *options, env={"TEST_OUTPUT_JSON": str(result)})
    metrics = read_metrics(json.loads(result.read_text()))
    assert (done.returncode, metrics["crashes"].value, metrics["error_rate"].value) == (1, 1, 0.25)
    assert [row["end"] for row in rows(out)] == ["done"] * 4
    [[crash]] = Rollout(out).retried.values()
    assert (crash.episode, crash.failed_action) == (1, '{"move":"right"}')
    assert "the floor gave way" in crash.error


@pytest.mark.slow
def test_an_episode_that_kills_its_actor_keeps_its_steps(tmp_path):
    summary = run_rollout(
        quirky(task={"quirk": "exits"}), episodes=1, policy='constant:"right"', out=tmp_path
    )
    [row] = rows(tmp_path)
    assert (row["end"], row["failed_action"], summary.faults) == ("lost", '{"move":"right"}', {"lost": 3})
