"""How a script's block ends. Training is replaced by its results here; tests/learning has the real thing."""

import argparse
import json
import sys
from contextlib import nullcontext

import httpx
import pytest
import yaml

import rollmark
from rollmark.cli.main import main
from rollmark.learning.results import ExperimentResult

pytestmark = pytest.mark.integration  # judging imports Ray

EXPERIMENT = {"env": "gym:CartPole-v1", "run": "PPO", "stop": {"training_iteration": 1}}


@pytest.fixture(autouse=True)
def trained(monkeypatch, tmp_path):
    """Each experiment ends with the status that is its name. Returns the options of each call."""
    calls = []

    def run_experiments(experiments, **options):
        calls.append(options)
        return [ExperimentResult(one.name, one.name, ["no GPU"]) for one in experiments]

    monkeypatch.setattr("rollmark.learning.run.run_experiments", run_experiments)
    monkeypatch.setattr("rollmark.script.ray_driver", nullcontext)
    monkeypatch.setattr(sys, "argv", ["script.py"])
    monkeypatch.setenv("TEST_OUTPUT_JSON", str(tmp_path / "result.json"))
    monkeypatch.chdir(tmp_path)
    for status in ("passed", "failed", "skipped", "infra_error"):
        (tmp_path / f"{status}.yaml").write_text(yaml.safe_dump({status: EXPERIMENT}))
    return calls


def ending(work):
    """The exit code, and what the runner is told besides metrics."""
    try:
        with rollmark.suite_script() as script:
            work(script)
    except SystemExit as leaving:
        code = leaving.code
    else:
        code = 0
    with open("result.json") as file:
        return code, set(json.load(file).get("rollmark", {}))


def train(script, *statuses, **options):
    for status in statuses:
        assert script.train(script.load_experiments(f"{status}.yaml"), **options) == {status: status}


@pytest.mark.parametrize(
    ("statuses", "expected"),
    [
        (["passed"], (0, set())),
        (["failed", "passed"], (1, set())),
        (["infra_error", "passed"], (3, {"infra_error"})),
        (["infra_error", "failed"], (1, set())),
        (["skipped"], (0, {"skipped"})),
        (["skipped", "passed"], (0, set())),
    ],
)
def test_every_experiment_of_the_block_counts(statuses, expected):
    assert ending(lambda script: train(script, *statuses)) == expected


def test_leaving_early_does_not_hide_a_failure():
    assert ending(lambda script: (train(script, "failed"), sys.exit()))[0] == 1


@pytest.mark.parametrize(("status", "code"), [("skipped", 0), ("failed", 1)])
def test_an_optional_experiment_may_be_skipped_but_may_not_fail(status, code):
    assert ending(lambda script: train(script, status, optional=True)) == (code, set())


def test_a_script_that_skips_all_its_experiments_is_skipped():
    ended = ending(lambda script: script.skip(script.load_experiments("passed.yaml"), "no data"))
    assert ended == (0, {"skipped", "skipped_parts"})


@pytest.mark.parametrize(
    ("work", "message"),
    [
        (lambda script: script.train([]), "one or more experiments"),
        (lambda script: script.train("passed.yaml"), "from load_experiments"),
        (lambda script: script.train_under_chaos([], sessions=(4, 8, 16)), "one or more experiments"),
        (lambda script: script.train_under_chaos([], sessions=(4, 8)), "three counts"),
        (lambda script: script.run_agent("agent.yaml", repeats=0), "at least 1"),
        (lambda script: script.load_experiments("nothing.yaml"), "nothing.yaml: no such file"),
    ],
)
def test_a_call_that_would_test_nothing_is_refused(work, message, capsys):
    assert ending(work)[0] == 2
    assert message in capsys.readouterr().err


def test_a_script_may_have_arguments_of_its_own(trained):
    parser = argparse.ArgumentParser()
    parser.add_argument("--size", type=int)
    sys.argv += ["--size", "3", "--smoke-test"]
    with rollmark.suite_script(parser) as script:
        train(script, "passed")
    assert (script.size, script.smoke_test, trained[0]["smoke"]) == (3, True, True)


@pytest.mark.parametrize(
    ("in_a_smoke_run", "flags"), [("1", ["--smoke-test"]), ("", ["--smoke-test"]), ("", [])]
)
def test_learn_takes_its_flags_also_as_a_suites_script(trained, monkeypatch, in_a_smoke_run, flags):
    monkeypatch.setenv("IS_SMOKE_TEST", in_a_smoke_run)
    sys.argv += ["learn", "passed.yaml", "failed.yaml", "--checkpoints", "policies", *flags]
    with pytest.raises(SystemExit, match="1"):
        main()
    assert (trained[0]["smoke"], trained[0]["checkpoints"].name) == (bool(flags), "policies")


def test_a_scripted_model_answers_from_the_messages():
    with rollmark.scripted_model(lambda messages: messages[-1]["content"].upper()) as url:
        request = {"model": "any", "messages": [{"role": "user", "content": "hello"}]}
        answer = httpx.post(f"{url}/chat/completions", json=request, trust_env=False).json()
    assert answer["choices"][0]["message"]["content"] == "HELLO"
