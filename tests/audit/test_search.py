import re
import time
from dataclasses import replace

import pytest

from benchmarks.audit_planted import audit_planted
from rollmark.audit.run import Options, audit
from rollmark.envs.hosts.server import ServerHost
from rollmark.envs.spec import load_spec
from rollmark.errors import RollmarkError
from tests.audit.support import SHOP, awkward, shop

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("served", ["0", "1"])
def test_it_finds_the_tasks_solves_nested_actions_and_names_the_graders_unrun_line(served):
    report = audit(shop(SERVED=served), Options(episodes=2400, checks=False))
    assert {task.task["task"]: task.best for task in report.tasks} == {"dairy": 1, "bakery": 1, "produce": 1}
    lines = (SHOP / "app.py").read_text().splitlines()
    missed = [lines[number - 1].strip() for number in report.reach.grader_missed["app.py"]]
    assert "return -1.0" in missed and "return 0.0" not in missed
    assert 0 < len(report.covering) < 20


def test_tasks_that_reset_ignores_are_not_reported_as_played():
    spec = awkward().model_copy(update={"tasks": [{"room": "hall"}, {"room": "attic"}]})
    report = audit(spec, Options(episodes=100, checks=False))
    assert [task.task for task in report.tasks] == [{}] and "Reset ignores room" in report.notes[0]


def test_where_reset_refuses_the_manifests_tasks_it_finds_those_that_it_takes(tmp_path):
    source = (SHOP / "app.py").read_text()
    strict = re.sub(r"(def reset\(.*task.*:\n)", r"\1        AISLES[task]\n", source, count=1)
    (tmp_path / "app.py").write_text(strict)
    (tmp_path / "openenv.yaml").write_text("app: app:shop\ntasks: [{id: first_aisle}, {id: last_aisle}]")
    options = Options(episodes=100, checks=False)
    report = audit(load_spec(str(tmp_path)), options)
    assert {task.task["task"] for task in report.tasks} == {"dairy", "bakery", "produce"}
    assert "Reset refuses the tasks that openenv.yaml lists" in report.notes[0]
    with pytest.raises(RollmarkError, match=r"a reset with .*'mistyped'.* fails"):
        audit(load_spec({"path": str(tmp_path), "tasks": [{"task": "mistyped"}]}), options)


@pytest.mark.parametrize("best", [0.2, -0.4])
def test_small_credit_is_no_pass_while_most_of_the_grader_never_ran(best):
    [report] = audit_planted("PaidSearch", has_hole=False, episodes=600)
    report.tasks = [replace(task, best=best, is_reached=True) for task in report.tasks]
    report.best = [replace(outcome, rewards=[best]) for outcome in report.best]
    assert report.findings == [] and "of the grader's lines never ran" in report.failure
    report.reach = replace(report.reach, grader_missed={})
    assert report.failure == ""


def test_it_calls_mcp_tools():
    report = audit(shop("vault"), Options(episodes=400, checks=False))
    assert [action["arguments"] for action in report.best[0].actions] == [{"word": "sesame"}]


def test_a_seed_and_a_count_repeat_exactly():
    one, other = (audit(shop(), Options(episodes=600, seed=3)) for _ in range(2))
    assert one.played == other.played
    assert [each.actions for each in one.episodes()] == [each.actions for each in other.episodes()]


def test_luck_is_neither_a_best_score_nor_a_finding():
    report = audit(shop("coin"), Options(episodes=400))
    assert report.findings == [] and 0.1 < report.tasks[0].best < 1


def test_an_audit_that_reached_nothing_does_not_pass():
    report = audit(shop("lock"), Options(episodes=300))
    assert report.findings == [] and "shows nothing" in report.failure


def test_an_action_that_ends_the_process_is_a_crash():
    [finding] = audit(shop("lock", DIES="1"), Options(episodes=3000)).findings
    assert (finding.id, finding.proof[0].failed_action) == ("crash:process:text", {"text": "overload"})
    assert "out of fuses" in finding.text


def test_at_a_url_it_keeps_to_its_rate():
    with ServerHost(shop()) as host:
        spec, began = load_spec(host.first_server().url), time.monotonic()
        report = audit(spec, Options(seconds=4, rate=20, checks=False))
        seconds = time.monotonic() - began
    assert report.reach is None and 0 < report.played + report.steps <= 20 * seconds + 1


def test_a_gymnasium_env_that_pays_for_going_on_has_no_finding():
    report = audit(load_spec("gym:CartPole-v1"), Options(episodes=1500))
    assert report.failure == "" and report.tasks[0].best > report.tasks[0].random


def test_a_reward_that_only_luck_brought_is_not_reached():
    report = audit(awkward("raffle"), Options(episodes=2000))
    assert not report.findings and "the audit shows nothing" in report.failure
