import itertools
import json
import time

import pytest

from rollmark.diagnostics.check.play import PlayCheck
from rollmark.diagnostics.check.repeats import RepeatCheck
from rollmark.diagnostics.check.run import check
from rollmark.envs.actions import Actions
from rollmark.envs.hosts.placement import open_host
from rollmark.envs.hosts.server import ServerHost
from rollmark.metrics import read_metrics
from tests.diagnostics.plain_envs import BrokenTools, Env, Host, Refused, fields
from tests.envs.support import QUIRKY, quirky
from tests.support import rollmark, rollmark_json


@pytest.fixture(scope="module")
def url():
    with ServerHost(quirky()) as host:
        yield host.first_server().url


def complaints(report):
    return {
        each.name: (each.status, each.detail)
        for each in report.findings
        if each.status in ("warning", "failed")
    }


@pytest.mark.integration
def test_a_task_that_does_not_load_is_found_far_down_a_list(url):
    report = check(quirky(url=url, tasks=[{}] * 31 + [{"quirk": "clock"}] * 9 + [{"quirk": "complains"}]))
    assert "no such scenario" in report.having("failed")[0].detail


@pytest.mark.integration
def test_a_sound_env_passes_and_its_metrics_are_written(tmp_path):
    (spec := tmp_path / "env.yaml").write_text(f"path: {QUIRKY}\napp: quirks:walk\ntasks: [{{quirk: clock}}]")
    report = rollmark_json("check", spec, env={"TEST_OUTPUT_JSON": str(tmp_path / "result.json")})
    assert (report["placement"], {finding["status"] for finding in report["findings"]}) == ("server", {"ok"})
    metrics = read_metrics(json.loads((tmp_path / "result.json").read_text()))
    assert [metrics[name].value for name in ("failures", "capacity", "constant_score")] == [0, 6, 3]


@pytest.mark.parametrize(
    ("quirk", "name", "status", "words"),
    [
        ("broken_reset", "reset", "failed", "no scenario was loaded"),
        ("raises", "step", "failed", "the floor gave way"),
        ("ignores_seed", "seed", "warning", "observation.wind"),
        ("replays", "replay", "warning", "replays the same"),
        ("shares", "isolation", "failed", "observation.extra"),
        ("null", "rewards", "failed", "null or not finite"),
        ("nan", "step", "failed", "reward is nan"),
        ("no_key", "reset", "failed", "API_KEY is not set"),
        ("no_service", "step", "failed", "the service is down"),
        ("complains", "reset", "failed", "no such scenario"),
        ("parts", "rewards", "failed", "score: {from: reward.total}"),
        ("endless", "ending", "warning", "never ended"),
        ("running", "running score", "warning", "reduce: difference"),
    ],
)
@pytest.mark.integration
def test_each_quirk_is_found_and_nothing_else(url, quirk, name, status, words):
    found = complaints(check(quirky(url=url, task={"quirk": quirk}, max_steps=15)))
    assert found[name][0] == status
    assert words in found[name][1]
    implied = {"replays": {"seed"}, "shares": {"seed"}, "parts": {"running score"}}
    assert found.keys() == {name, *implied.get(quirk, ())}


@pytest.mark.parametrize(
    ("tasks", "status", "words"),
    [
        ([{"start": 0}, {"start": 1}], "ok", "2 tasks"),
        ([{"seed": 1}, {"seed": 2}], "ok", "2 tasks"),
        ([{"start": start, "quirk": "ignores_seed"} for start in (0, 1)], "ok", "2 tasks"),
        ([{"task_id": name} for name in "abc"], "warning", "reset may ignore task_id"),
        ([{"task_id": name, "quirk": "shares"} for name in "abc"], "warning", "what repeats in an episode"),
        ([{"start": 1}, {"start": 0}, {"strat": 2}], "warning", "{'start': 0} and {'strat': 2}"),
    ],
)
def test_tasks_must_make_a_difference(tasks, status, words):
    with open_host(quirky(tasks=tasks), "embedded") as host:
        finding = next(RepeatCheck(host, Actions(host.spec, host.schema())).findings(1))
    assert (finding.name, finding.status) == ("tasks", status)
    assert words in finding.detail


def test_an_env_that_never_takes_a_step_fails():
    found = complaints(check(quirky(task={"start": 3}), "embedded"))
    assert (found["step"][0], "no step was taken" in found["step"][1]) == ("failed", True)


@pytest.mark.integration
def test_a_hung_step_fails_the_check():
    found = complaints(check(quirky(task={"quirk": "hangs"}, step_timeout=0.5), "embedded"))
    assert "timeout" in found["step"][1]


@pytest.mark.integration
def test_a_server_that_cannot_start_fails_with_its_last_words(tmp_path):
    (tmp_path / "server").mkdir()
    (tmp_path / "server" / "app.py").write_text("raise KeyError('[bold]DATA_DIR')")
    done = rollmark("check", tmp_path)
    assert (done.returncode, "KeyError: '[bold]DATA_DIR'" in done.stdout) == (1, True)


def test_listing_tools_that_all_fail_is_not_a_step_that_works():
    host = Host(quirky(), BrokenTools)
    step = PlayCheck(host, Actions(host.spec, host.schema())).step()

    assert (step.status, "no API_KEY" in step.detail, "tool_name: NAME" in step.detail) == (
        "failed",
        True,
        True,
    )


@pytest.mark.parametrize(("error", "status"), [(None, "ok"), ("the service is down", "failed")])
def test_an_env_that_is_slow_to_reset_is_judged_by_its_steps(monkeypatch, error, status):
    monkeypatch.setattr("rollmark.diagnostics.check.play.EPISODE_SECONDS", 0.3)
    monkeypatch.setattr("rollmark.diagnostics.check.play.RANDOM_EPISODES", 1)

    class Slow(Env):
        def start(self, **ignored):
            time.sleep(0.4)
            return {}

        def act(self, move):
            return {"error": error}

    host = Host(quirky(), Slow)
    step = PlayCheck(host, Actions(host.spec, host.schema())).step()

    assert (step.status, (error or "random step") in step.detail) == (status, True)


def results(env, **keys):
    host = Host(quirky(**keys), env)
    actions = Actions(host.spec, host.schema())
    play = PlayCheck(host, actions)
    found = [play.step()]
    if found[0].status != "failed":
        found += [*play.scores({}), *RepeatCheck(host, actions).findings(2)]
    return {one.name: (one.status, one.detail) for one in found if one.status != "ok"}


def test_a_task_whose_steps_raise_is_found_far_down_a_list():
    class Late(Env):
        def start(self, task):
            self.graders = {} if task == 47 else {"good": 1, "bad": 0}
            return {}

        def act(self, move):
            return {"reward": self.graders[move]}

    status, detail = results(Late, tasks=[{"task": number} for number in range(48)])["step"]
    assert (status, "KeyError" in detail, "'task': 47" in detail) == ("failed", True, True)


class Spammed(Env):
    """Thirty steps, and a crash if they are all `bad`."""

    def start(self):
        self.bad = 0
        return {}

    def act(self, move):
        self.bad += move == "bad"
        return {"reward": 1 / (30 - self.bad), "done": self.steps == 30}


def test_a_crash_in_the_baselines_fails():
    status, detail = results(Spammed)["baselines"]
    assert (status, "ZeroDivisionError" in detail) == ("failed", True)
    assert 'step 29, {"move":"bad"}' in detail


def test_a_crash_at_a_constant_action_that_the_mask_forbids_only_warns():
    class Masked(Spammed):
        observation = fields(legal_actions={"type": "array"})

        def act(self, move):
            return {**super().act(move), "legal_actions": ["good"]}

    assert results(Masked)["baselines"][0] == "warning"


def test_a_crash_while_episodes_are_repeated_fails():
    class Unlucky(Env):
        def reset(self, seed=None):
            self.seed = seed
            return super().reset(seed)

        def act(self, move):
            return {"reward": 1 / (self.seed != 44)}

    status, detail = results(Unlucky)["repeats"]
    assert (status, "{'seed': 44}" in detail) == ("failed", True)


@pytest.mark.parametrize(("length", "status"), [(2, "warning"), (3, "failed")])
def test_refusals_fail_once_no_episode_gets_through(length, status):
    class Strict(Env):
        def act(self, move):
            if self.steps == 3 or (self.steps == 2 and move == "bad"):
                raise Refused("not now")
            return {"reward": 1, "done": self.steps == length}

    assert results(Strict)["step"][0] == status


def test_the_last_digit_of_a_sum_is_no_sign_of_an_ignored_seed():
    orders = itertools.cycle([0.1 + 0.2 + 0.3, 0.3 + 0.2 + 0.1, 0.6, 0.6, 0.6])

    class Summing(Env):
        def act(self, move):
            return {"reward": next(orders)}

    assert "seed" not in results(Summing)


def test_state_that_the_first_episode_leaves_for_good_is_not_called_an_exact_repeat(monkeypatch):
    class FirstBonus(Env):
        bonuses = [1.0]

        def act(self, move):
            return {"reward": self.bonuses.pop() if self.bonuses else 0.5}

    monkeypatch.setattr("rollmark.diagnostics.check.run.choose_host", lambda spec, _: Host(spec, FirstBonus))
    status, detail = complaints(check(quirky()))["seed"]
    assert (status, "state carries over: reward differs" in detail) == ("warning", True)


@pytest.mark.parametrize("period", [2, 3, 4, 8])
def test_episodes_that_come_in_a_cycle_are_not_said_to_repeat(period):
    class InTurn(Env):
        resets = 0

        def start(self):
            self.resets += 1
            return {"ticket": self.resets % period}

    assert "observation.ticket differs" in results(InTurn)["seed"][1]


def test_a_wage_is_not_called_free_of_a_running_score_since_nothing_could_be_tried():
    class Wage(Env):
        def act(self, move):
            return {"reward": 1}

    assert results(Wage)["running score"][0] == "skipped"
