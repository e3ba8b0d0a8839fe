"""What a run sums up to, and when it may resume."""

from itertools import combinations
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollmark.agents.harbor import run as harbor_run
from rollmark.agents.harbor.plan import make_plan
from rollmark.agents.harbor.report import error_for
from rollmark.agents.harbor.summary import pass_rate, summarize
from rollmark.agents.results import RowSummary
from rollmark.agents.rows import Ending
from rollmark.envs.ends import End
from rollmark.errors import UsageError
from rollmark.trajectories.manifest import recorded
from tests.agents.support import read_rows, row, write_config, write_input, write_task


@given(st.lists(st.sampled_from([0.0, 0.5, 1.0]), min_size=1, max_size=7), st.data())
def test_pass_at_k_is_the_share_of_draws_with_a_pass(rewards, data):
    k = data.draw(st.integers(1, len(rewards)))
    assert pass_rate([rewards], k).value == pytest.approx(
        fmean(1.0 in draw for draw in combinations(rewards, k))
    )


def test_a_fault_lowers_the_coverage_and_not_the_mean():
    rewards = [[1.0, 0.0], [1.0, None], [None, None]]
    results = [
        RowSummary.of(row(task, n, each))
        for task, group in enumerate(rewards)
        for n, each in enumerate(group)
    ]
    metrics = {name: metric.value for name, metric in summarize(results, 0, None).metrics().items()}
    assert metrics == {
        "reward_mean": 2 / 3,
        "coverage": 1 / 2,
        "faults": 0,
        "pass@1": 3 / 4,
        "pass@1_coverage": 2 / 3,
        "pass@2": 1.0,
        "pass@2_coverage": 1 / 3,
    }
    assert summarize(results[4:], 0, None).reward_mean is None
    assert error_for(results[3:]).exit_code == 3


class Resumable:
    """A run whose trials are not played: each gets the next of the given rewards."""

    def __init__(self, folder, monkeypatch):
        self.folder = folder
        monkeypatch.setattr(harbor_run, "harbor_python", lambda: None)
        monkeypatch.setattr(harbor_run, "_play", self.play)
        write_task(folder, "a"), write_task(folder, "b")

    def play(self, player, episodes, file):
        endings = [Ending(End.LOST if each is None else End.DONE, each) for each in self.rewards]
        file.append(
            [player.row(episode, 1, ending) for episode, ending in zip(episodes, endings, strict=True)]
        )

    def __call__(self, *rewards, ids=("t::a", "t::b"), repeats=1, resume=True, **keys):
        self.rewards = rewards
        config, rows = write_config(self.folder, **keys), write_input(self.folder, *ids)
        return harbor_run.run_plan(
            make_plan(config, self.folder / "out", input_path=rows, repeats=repeats), None, resume=resume
        )[0]


@pytest.fixture
def run(tmp_path, monkeypatch):
    return Resumable(tmp_path, monkeypatch)


def test_resuming_plays_faults_new_repeats_and_mended_rows(run, tmp_path):
    assert run(1.0, None, ids=["t::a", "t::b", "t::typo"]).statuses == {
        "completed": 1,
        "lost": 1,
        "invalid": 1,
    }
    summary = run(*[0.0] * 5, ids=["t::a", "t::b", "t::b"], repeats=2, concurrency=9)
    assert (summary.resumed, summary.graded, len(read_rows(tmp_path / "out"))) == (1, 6, 6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"harbor_agent_kwargs": {"max_turns": 3}}, "harbor_agent_kwargs.max_turns was None, and is 3"),
        ({"ids": ["t::b", "t::a"]}, "t::a is no longer row 1 of the input"),
        ({"repeats": 1}, "was run with more than --repeats 1"),
        ({}, "t::b has changed since it was run"),
    ],
)
def test_resuming_refuses_a_changed_run_and_keeps_its_rows(run, tmp_path, change, message):
    run(*[1.0] * 4, repeats=2)
    write_task(tmp_path, "b", test="echo changed")
    with pytest.raises(UsageError, match=message):
        run(**{"repeats": 2, **change})
    assert len(read_rows(tmp_path / "out")) == 4


def test_a_folder_with_rows_needs_resume_and_a_test_must_play_something(run, tmp_path, monkeypatch):
    run(1.0, 1.0, 1.0, 1.0, repeats=2, resume=False)
    assert (recorded(tmp_path / "out", "episodes"), recorded(tmp_path / "out", "repeats")) == (4, 2)
    with pytest.raises(UsageError, match=r"already holds episodes.*--resume"):
        run(repeats=2, resume=False)
    assert run(repeats=2).resumed == 4
    monkeypatch.setenv("TEST_OUTPUT_JSON", str(tmp_path / "result.json"))
    with pytest.raises(UsageError, match="this test would play none"):
        run(repeats=2)


def test_resuming_refuses_a_changed_variable_of_a_verifier(run, tmp_path, monkeypatch):
    write_task(tmp_path, "a", toml='verifier.env = {JUDGE = "${JUDGE_MODEL:-small}"}')
    monkeypatch.setenv("JUDGE_MODEL", "lenient")
    run(1.0, None)
    monkeypatch.setenv("JUDGE_MODEL", "strict")
    with pytest.raises(UsageError, match="the variable JUDGE_MODEL has changed"):
        run(1.0)
    assert "lenient" not in (tmp_path / "out" / "run.json").read_text()


def test_resuming_refuses_a_change_to_what_the_users_agent_imports(run, tmp_path):
    (tmp_path / "my_agent.py").write_text("import prompts")
    (tmp_path / "prompts.py").write_text("SYSTEM = 'Be quick.'")
    run(1.0, None, harbor_agent_import_path="my_agent:Agent")
    (tmp_path / "prompts.py").write_text("SYSTEM = 'Be careful.'")
    with pytest.raises(UsageError, match=r"the file agent:prompts\.py has changed"):
        run(1.0, harbor_agent_import_path="my_agent:Agent")
