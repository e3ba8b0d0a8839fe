"""Configs, input rows, routes and timeouts: all that a dry run shows."""

import json

import pytest

from rollmark.agents.harbor.config import load_config
from rollmark.agents.harbor.plan import make_plan
from rollmark.errors import UsageError
from tests.agents.support import write_config, write_input, write_task
from tests.support import REPOSITORY, rollmark, rollmark_json

NESTED = """
mine:
  responses_api_agents:
    mine:
      entrypoint: app.py
      description: Tâches
      concurrency: "12"
      harbor_datasets:
        2024: {local_dataset_path: tasks, workdir: /srv}
      harbor_agent_name: nop
      harbor_agent_import_path:
        responses_api_agents.harbor_agent.custom_agents.terminus_2_nemo_gym:Terminus2NemoGym
      harbor_agent_kwargs: {max_turns: "7", model_info: {max_input_tokens: "4096"}}
      harbor_environment_import_path:
        responses_api_agents.harbor_agent.custom_envs.singularity.singularity:SingularityEnvironment
      harbor_environment_kwargs: {singularity_image_cache_dir: cache}
      model_server: {type: responses_api_models, name: policy}
      harbor_agent_max_timeout: 2h
      harbor_verifier_max_timeout: null
      harbor_jobs_dir: /path/to/jobs
"""


def described(folder, *rows, **keys):
    input_path = write_input(folder, *rows) if rows else None
    return make_plan(write_config(folder, **keys), folder, input_path=input_path, download=False).describe()[
        "tasks"
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_config_of_nemo_gyms_however_it_was_saved(tmp_path, encoding):
    (tmp_path / "my agent.yaml").write_text(NESTED, encoding, newline="\r\n")
    config = load_config(tmp_path / "my agent.yaml")
    settings = config.trial_settings(config.harbor_datasets["2024"].workdir)

    assert (config.agent, config.environment, config.concurrency) == ("terminus-2", "singularity", 12)
    assert settings["agent"]["kwargs"] == {"max_turns": 7, "model_info": {"max_input_tokens": 4096}}
    assert settings["agent"]["max_timeout_sec"] == 7200
    assert settings["environment"]["kwargs"] == {
        "singularity_image_cache_dir": "cache",
        "workdir": "/srv",
    }
    assert config.jobs_folder(tmp_path) == tmp_path / "jobs"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"concurency": 3}, r"agent.yaml:1: unknown key 'concurency'; did you mean 'concurrency'"),
        ({"concurrency": 0}, "concurrency: expected greater than 0"),
        ({"harbor_datasets": {"a": {}}}, "harbor_datasets.a: needs exactly one of"),
        (
            {"harbor_datasets": {"a": {"local_dataset_path": "x", "dataset_name": "y"}}},
            "a: needs exactly one of",
        ),
        ({"harbor_datasets": {"a::b": {"dataset_name": "y"}}}, "the alias 'a::b'"),
        (
            {"harbor_datasets": {"a": {"local_dataset_path": "absent"}}},
            "dataset 'a': local_dataset_path 'absent'",
        ),
        ({"harbor_agent_import_path": "module.Class"}, "'module.Class' is not an import path"),
        ({"harbor_environment_kwargs": {"workdir": "app"}}, "must be an absolute path"),
        ({"harbor_agent_max_timeout": -1}, "harbor_agent_max_timeout: a duration must be above zero"),
        ({"harbor_agent_kwargs": {"llm_kwargs": {"api_key": "sk-1"}}}, "set OPENAI_API_KEY instead$"),
        ({"harbor_agent_kwargs": {"api_base": "http://127.0.0.1:1"}}, "pass --model-url"),
    ],
)
def test_a_bad_config_is_named(tmp_path, keys, message):
    with pytest.raises(UsageError, match=message):
        described(tmp_path, **keys)


@pytest.mark.parametrize(
    ("own", "override", "cap", "multiplier", "expected"),
    [
        (100, None, None, None, 100),
        (100, 30, None, None, 30),
        (100, None, 60, None, 60),
        (40, None, 60, None, 40),
        (100, 500, 60, 2, 120),
        (None, 500, None, 0.5, 250),
        (None, None, 60, 2, None),
    ],
)
def test_timeouts_resolve_as_in_harbor(tmp_path, own, override, cap, multiplier, expected):
    write_task(tmp_path, "a", toml=f"agent.timeout_sec = {own}\nverifier.timeout_sec = {own}" if own else "")
    keys = {f"harbor_{phase}_override_timeout": override for phase in ("agent", "verifier")}
    keys |= {f"harbor_{phase}_max_timeout": cap for phase in ("agent", "verifier")}
    [task] = described(tmp_path, harbor_timeout_multiplier=multiplier, **keys)
    timeouts = task["timeouts"]
    assert timeouts["agent"] == expected
    assert timeouts["verifier"] == (expected or 120)  # a verifier has 600 s by default, which the cap clamps
    assert timeouts["wall_clock"] > (expected or 3600) + timeouts["verifier"]


def test_each_row_is_routed_or_told_why_not(tmp_path):
    write_task(tmp_path, "a::b", toml='environment.workdir = "/own"')
    write_task(tmp_path, "torn", toml="[agent")
    write_task(tmp_path, "odd", toml='agent.timeout_sec = "soon"')
    datasets = {
        "plain": {"local_dataset_path": "tasks"},
        "moved": {"local_dataset_path": "tasks", "workdir": "/alias"},
        "hub": {"dataset_name": "bench", "dataset_version": 2.0},
        "gone": {"local_dataset_path": "absent"},
    }
    problems = {
        "plain": "input.jsonl:4: instance_id 'plain' is not of the form alias::task",
        "plane::a": "unknown dataset alias 'plane'; did you mean 'plain'?",
        "plain::../tasks/torn": "has no task '../tasks/torn'",
        "plain::torn": "task.toml: not valid TOML",
        "plain::odd": "task.toml: a value has the wrong type",
        "gone::a": "local_dataset_path 'absent'",
    }
    rows = ["plain::a::b", " moved :: a::b ", "hub::x", *problems, {"instance": "plain::a"}]
    own, moved, hub, *refused, nameless = described(tmp_path, *rows, harbor_datasets=datasets)

    assert (own["task"], own["workdir"], own["source"]) == ("a::b", "/own", str(tmp_path / "tasks" / "a::b"))
    assert (moved["workdir"], moved["problem"]) == ("/alias", None)
    assert (hub["source"], hub["timeouts"], hub["problem"]) == ("registry: bench@2.0", None, None)
    for task, problem in zip(refused, problems.values(), strict=True):
        assert problem in task["problem"]
    assert "missing key 'instance_id'" in nameless["problem"]


@pytest.mark.parametrize(
    ("task", "need"),
    [
        ({"files": {"environment/Dockerfile": ""}}, "environment/Dockerfile"),
        ({"toml": 'environment.docker_image = "debian:13"'}, "the image debian:13"),
        ({"toml": "environment.allow_internet = true"}, "a network"),
        ({"toml": 'verifier.network_mode = "public"'}, "a network"),
        ({"toml": "environment.gpus = 1"}, "an accelerator"),
        ({"toml": 'agent.user = "guest"'}, "the user guest"),
        (
            {"toml": 'environment.mcp_servers = [{name = "m", url = "http://m/"}]'},
            "the MCP server at http://m/",
        ),
    ],
)
def test_bubblewrap_refuses_what_it_cannot_give_and_docker_is_asked(tmp_path, task, need):
    write_task(tmp_path, "a", **task)
    assert f"t::a needs {need}, which the bubblewrap sandbox cannot give" in described(tmp_path)[0]["problem"]
    assert described(tmp_path, harbor_environment_type="docker")[0]["problem"] is None


ROWS = [{"instance_id": "t::é", "note": "a\u2028b"}, {"instance_id": "t::b"}]
LINES = [json.dumps(row, ensure_ascii=False) for row in ROWS]


@pytest.mark.parametrize(
    "content",
    [
        "\n".join(LINES).encode(),
        "\r\n\r\n  ".join(["", *LINES, ""]).encode("utf-16"),
        b"".join(f"{line}\n".encode("utf-8-sig") for line in LINES),
        json.dumps(ROWS, indent=2).encode(),
    ],
)
def test_input_however_it_was_saved(tmp_path, content):
    write_task(tmp_path, "é"), write_task(tmp_path, "b")
    (tmp_path / "rows").write_bytes(content)
    routes = make_plan(write_config(tmp_path), tmp_path, input_path=tmp_path / "rows").routes
    assert [(route.row, route.refusal) for route in routes] == [(row, None) for row in ROWS]


def test_a_line_that_is_not_a_row_spoils_only_itself(tmp_path):
    write_task(tmp_path, "b")
    (tmp_path / "rows").write_text("\n".join(['{"instance_id": ', "[" * 100_000, "3", LINES[1]]))
    *spoiled, fine = make_plan(write_config(tmp_path), tmp_path, input_path=tmp_path / "rows").routes
    assert fine.refusal is None
    for number, route in enumerate(spoiled, 1):
        assert route.refusal.error.startswith(f"{tmp_path / 'rows'}:{number}: ")


def test_a_dry_run_needs_no_harbor_and_writes_nothing(tmp_path):
    config, options = (
        REPOSITORY / "agent_rollout_tests" / "agent.yaml",
        {"cwd": tmp_path, "env": {"ROLLMARK_HARBOR_PYTHON": "absent"}},
    )
    plan = rollmark_json("agent", "run", config, "--dry-run", **options)
    assert [task["timeouts"]["agent"] for task in plan["tasks"]] == [300] * 3
    assert "shell::fix-script" in rollmark("agent", "run", config, "--dry-run", **options).stdout
    assert list(tmp_path.iterdir()) == []


def test_the_manuals_config_loads(tmp_path):
    blocks = (REPOSITORY / "docs/topics/agents.md").read_text().split("```")
    example = next(block for block in blocks if "harbor_datasets:" in block).removeprefix("yaml\n")
    write_task(tmp_path, "a", toml="agent.timeout_sec = 7200")
    (tmp_path / "agent.yaml").write_text(example)
    plan = make_plan(tmp_path / "agent.yaml", tmp_path)
    assert plan.routes[0].task.timeouts.agent == 1800
