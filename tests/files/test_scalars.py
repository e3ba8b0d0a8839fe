"""What YAML takes for a number or a boolean, in each kind of file that users write."""

import json
import pickle

import pytest

from rollmark.agents.harbor.config import load_config
from rollmark.envs.actions import Actions
from rollmark.envs.spec import load_spec
from rollmark.files.scalars import plain
from rollmark.files.yaml_file import parse_yaml
from rollmark.learning.config.experiment import load_experiments
from rollmark.starter.spec_text import spec_text
from rollmark.suite.loader import load_suite
from rollmark.suite.planner import make_plan
from rollmark.system.notes import note_once

SPELLINGS = (
    "007 0022 -010 +1 0x1F 1_000 12:30 1:00:00 1.10 1e3 .5 .inf off NO on Yes True true 7 2026-03-01 ="
)


@pytest.fixture
def write(tmp_path):
    note_once.cache_clear()

    def write_file(name, text):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write_file


@pytest.mark.parametrize("text", SPELLINGS.split())
def test_where_text_is_meant_it_arrives_as_written(write, text):
    tags = "aws: {TagSpecifications: [{Tags: [{Key: k, Value: X}]}], Ebs: {VolumeSize: '50'}}"
    write("c.yaml", f"head_node: {{resources: {{CPU: 1}}, labels: {{X: X}}}}\n{tags}".replace("X", text))
    write("a.yaml", f"env_vars: {{A: {text}}}")
    entry = """
        - name: "t_{{v}}"
          matrix: {setup: {v: [X]}}
          cluster: {app_config: a.yaml, compute_template: c.yaml, byod: {runtime_env: {B: X}}}
          run: {script: "echo {{v}}", args: [X]}
        - {name: X, run: {script: a}}
    """
    suite = load_suite(write("s.yaml", entry.replace("X", text)))
    (first, second), _ = make_plan(suite, [test.full for test in suite.tests])
    assert (first.name, second.name, first.command) == (f"t_{text}", text, f"echo {text} {text}")
    assert first.software.env_vars == {"A": text, "B": text}
    assert first.shape.head.labels == {text: text}
    assert first.shape.head.aws["TagSpecifications"][0]["Tags"] == [{"Key": "k", "Value": text}]
    assert first.shape.head.aws["Ebs"] == {"VolumeSize": 50}

    lines = "url: http://h\nname: X\nenv_vars: {A: X}\nactions: [{answer: X, words: [X]}]".replace("X", text)
    fields = {"answer": {"type": "string"}, "words": {"type": "array", "items": {"enum": [text]}}}
    copied = spec_text(parse_yaml(lines, "f"), {})  # as `init` does
    for spec in (load_spec(write("env.yaml", lines)), load_spec(write("copy.yaml", copied))):
        assert (spec.name, spec.env_vars) == (text, {"A": text})
        listed = Actions(pickle.loads(pickle.dumps(spec)), {"action": {"properties": fields}}).listed
        assert listed == [{"answer": text, "words": [text]}]


def test_where_a_number_or_a_boolean_is_meant_it_is_one(write):
    text = "- {name: t, stable: No, repeated_run: 1_0, run: {script: a, timeout: 1:00:00, use_connect: On}}"
    entry = load_suite(write("s.yaml", text)).check().tests[0].full.entry
    assert (entry.stable, entry.repeated_run, entry.run.timeout, entry.run.use_connect) == (
        False,
        10,
        3600,
        True,
    )
    spec = load_spec(
        write("env.yaml", "url: http://h\nmask: off\nactions: [{go: yes, n: 007}, {go: 'no', n: 08}]")
    )
    fields = {"go": {"type": "boolean"}, "n": {"anyOf": [{"type": "integer"}, {"type": "null"}]}}
    listed = Actions(spec, {"action": {"properties": fields}}).listed
    assert json.dumps(listed) == '[{"go": true, "n": 7}, {"go": false, "n": 8}]'
    assert spec.mask == "false"
    assert json.dumps(plain(parse_yaml("{on: [False, 0x10, 0.50]}", "f"))) == '{"on": [false, 16, 0.5]}'


def test_tasks_are_read_as_reset_declares_them_and_a_doubt_is_noted(write, tmp_path, capsys):
    write(
        "app.py",
        "from openenv import create_app\napp = 1\n"
        "class Env:\n  def reset(self, task_id: str, hard: bool, level: int, other=None): ...",
    )
    write("openenv.yaml", "app: app:app\ntasks: [007, 1.10, off]")
    assert load_spec(tmp_path).tasks == [{"task_id": text} for text in ("007", "1.10", "off")]
    spec = load_spec(
        write("env.yaml", "path: .\ntasks:\n- {task_id: NO, hard: no, level: 07}\n- {other: NO}")
    )
    assert json.dumps(spec.tasks) == '[{"task_id": "NO", "hard": false, "level": 7}, {"other": false}]'
    assert capsys.readouterr().err == (
        f"note: {tmp_path}/env.yaml:4: `other: NO` is read as false; "
        'write "NO" if it is text, or else false\n'
    )


def test_an_action_of_no_known_type_is_noted(write, capsys):
    spec = load_spec(write("env.yaml", "url: http://h\nactions: [{arguments: {at: 12:30, on: True}}]"))
    assert Actions(spec, {}).listed == [{"arguments": {"at": 750, "on": True}}]
    [line] = capsys.readouterr().err.splitlines()
    assert "`at: 12:30` is read as 750" in line


def test_what_is_passed_to_harbor_has_plain_types(write, capsys):
    kwargs = "{stream: False, thinking: off, temperature: null, max_turns: 010, collect_rollout_details: no}"
    datasets = "{007: {dataset_name: a, dataset_version: 1.10}}"
    text = f"concurrency:\nharbor_datasets: {datasets}\nharbor_agent_kwargs: {kwargs}"
    config = load_config(write("agent.yaml", text))
    assert config.harbor_datasets["007"].dataset_version == "1.10"
    falses = dict.fromkeys(["stream", "thinking", "collect_rollout_details"], False)
    assert config.harbor_agent_kwargs.given() == {**falses, "temperature": None, "max_turns": 10}
    [line] = capsys.readouterr().err.splitlines()
    assert "agent.yaml:3: `thinking: off` is read as false" in line


def test_an_experiments_name_and_settings_keep_their_meaning(write):
    text = """
        DEFAULTS:
        007:
          env: gym:X
          run: PPO
          seeds:
          stop: {timesteps_total: 1_000}
          config:
            use_gae: {grid_search: [yes]}
            train_batch_size: {grid_search: [1_000]}
            lr: {grid_search: [1e-4]}
            env_config: {map: 08:15, start: 12:30, slippery: False}
    """
    [experiment] = load_experiments([write("e.yaml", text)])
    assert experiment.name == "007/use_gae=True/train_batch_size=1000/lr=1e-4"
    assert experiment.config()["use_gae"] is True and experiment.config()["env_config"]["slippery"] is False
    [doubt] = experiment.doubts()
    assert "e.yaml:12: `start: 12:30` is read as 750" in doubt


def test_init_quotes_text_that_would_be_read_as_a_number():
    assert parse_yaml(spec_text({"tasks": [{"id": "12e3"}]}, {}), "f") == {"tasks": [{"id": "12e3"}]}
