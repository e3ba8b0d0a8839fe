import pytest

from rollmark.errors import UsageError
from rollmark.learning.config.experiment import load_experiments
from tests.learning.support import MINIMAL, written

FILE = """\
DEFAULTS:
  env: gym:CartPole-v1
  run: PPO
  stop: {time_total_s: 2m}
  config: {lr: 0.1, model: {fcnet_hiddens: [8]}}
café:
  pass_criteria: {sampler_results/episode_reward_mean: "150"}
  config: {model: {use_lstm: true}}
  smoke_test:
    seeds: 1
    config: {lr: 0.2}
heavy:
  run: dqn
"""


def test_defaults_are_merged_and_spellings_read(tmp_path):
    first, second = written(tmp_path, FILE)
    assert first.config() == {"lr": 0.1, "model": {"fcnet_hiddens": [8], "use_lstm": True}}
    assert first.fields.pass_criteria == {"episode_return_mean": 150}
    assert (first.fields.stop, first.fields.seeds, second.fields.run) == ({"time_total_s": 120}, 3, "DQN")


def test_a_smoke_run_takes_the_entries_with_a_smoke_block(tmp_path):
    [only] = written(tmp_path, FILE, smoke=True)
    assert (only.name, only.fields.seeds, only.config()["lr"]) == ("café", 1, 0.2)
    assert only.fields.pass_criteria == {"episode_return_mean": 150}


def test_without_any_smoke_block_a_smoke_run_takes_all(tmp_path):
    assert len(written(tmp_path, {"a": MINIMAL, "b": {**MINIMAL}}, smoke=True)) == 2


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_from_windows_reads_the_same(tmp_path, encoding):
    path = tmp_path / "my experiments.yaml"
    path.write_bytes(FILE.replace("\n", "\r\n").encode(encoding))
    saved, clean = load_experiments([path]), written(tmp_path, FILE)
    assert [(one.name, one.fields) for one in saved] == [(one.name, one.fields) for one in clean]


def test_each_grid_combination_is_an_experiment(tmp_path):
    grid = {
        "env": {"grid_search": ["ALE/Pong-v5", "ALE/Qbert-v5"]},
        "config": {"lr": {"grid_search": [1, 2]}},
    }
    experiments = written(tmp_path, {"a": MINIMAL | grid})
    assert [(one.name, one.fields.env, one.config()["lr"]) for one in experiments] == [
        (f"a/{game}/lr={lr}", f"ALE/{game}", lr) for game in ("Pong-v5", "Qbert-v5") for lr in (1, 2)
    ]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"pass_criteria": {"episode_retrun_mean": 1}}, "did you mean 'episode_return_mean'"),
        ({"pass_criteria": {"episode_return_mean": float("nan")}}, "finite"),
        ({"pass_criteria": {"episode_return_mean": "1,5"}}, "'1,5'"),
        ({"pass_criteria": {"episode_return_mean": True}}, "not true or false"),
        ({"pass_criteria": {"episode_return_mean": 1, "episode_reward_mean": 2}}, "two of its names"),
        ({"pass_critera": {}}, "did you mean 'pass_criteria'"),
        ({"stop": {"episode_return_mean": 1}}, "would never end"),
        ({"run": "PP0"}, "did you mean 'PPO'"),
        ({"seeds": 0}, "seeds"),
        ({"env": None}, "expected gym:ID"),
        ({"smoke_test": {"seed": 1}}, "did you mean 'seeds'"),
        ({"smoke_test": 3}, "expected a mapping"),
        ({"config": {"lr": {"grid_search": []}}}, "takes a list"),
        ({"config": {"lr": {"grid_search": list(range(257))}}}, "limit of 256"),
    ],
)
def test_a_mistake_is_named_with_its_line(tmp_path, change, message):
    with pytest.raises(UsageError, match=rf"experiments.yaml:\d+: .*{message}"):
        written(tmp_path, {"a": MINIMAL | change})


@pytest.mark.parametrize("text", ["", "- a\n", "DEFAULTS: {run: PPO}\n", "a: 3\n"])
def test_a_file_with_no_experiment_is_refused(tmp_path, text):
    with pytest.raises(UsageError, match="mapping"):
        written(tmp_path, text)


def test_a_name_is_used_once_across_files(tmp_path):
    written(tmp_path, {"a": MINIMAL})
    (tmp_path / "more.yml").write_text((tmp_path / "experiments.yaml").read_text())
    with pytest.raises(UsageError, match=r"also used at .*experiments\.yaml:2"):
        load_experiments([tmp_path])
