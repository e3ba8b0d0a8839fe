"""Agents that need no model, on real Ray and Harbor: the sandbox, the verifier's faults and resuming."""

import json
import os
import socket
import subprocess
from datetime import datetime

import psutil
import pytest

from rollmark.agents.harbor.plan import make_plan
from rollmark.errors import UsageError
from tests.agents.support import (
    outcome,
    processes_named,
    read_rows,
    run,
    write_config,
    write_input,
    write_task,
)
from tests.support import ROLLMARK, rollmark, rollmark_json, wait_until

pytestmark = pytest.mark.usefixtures("cluster")

DAEMON = f"daemon-of-{os.getpid()}"


def sleeper(name):
    return f"exec -a {name} sleep 600"


@pytest.fixture(scope="module")
def solved(cluster, tmp_path_factory):
    folder = tmp_path_factory.mktemp("oracle")
    with socket.create_server(("127.0.0.1", 0)) as ours:
        walls = [
            f"[ ! -e {folder} ]",
            "[ ! -w /usr ]",
            "[ ! -e /tests ]",
            '[ -z "$OPENAI_API_KEY" ]',
            f"! (exec 3<>/dev/tcp/127.0.0.1/{ours.getsockname()[1]})",
        ]
        write_task(folder, "walled-in", solve=" && ".join([*walls, "touch answer"]))
        write_task(folder, "plain")
        write_task(
            folder, "furnished", solve="[ $PWD = /work ] && cp data answer", files={"environment/data": "x"}
        )
        write_task(folder, "daemon", solve=f"setsid bash -c '{sleeper(DAEMON)}' & touch answer")
        write_task(folder, "tidy", solve="rm -r /work; ln -s /etc/passwd /logs/agent/link; kill -9 -1")
        write_task(
            folder,
            "several-rewards",
            test="""echo '{"style": 0.1, "reward": 0.7}' > /logs/verifier/reward.json""",
        )
        counts = """echo '{"tests_run": 12, "passed": 0}' > /logs/verifier/reward.json"""
        write_task(folder, "unnamed-reward", test=counts)
        write_task(folder, "slow-agent", solve="touch answer; sleep 600", toml="agent.timeout_sec = 1000")
        write_task(folder, "no-reward", test="exit 1")
        write_task(folder, "slow-verifier", test="sleep 600", toml="verifier.timeout_sec = 0.1")
        write_task(folder, "unhealthy", toml='environment.healthcheck = {command = "false", retries = 1}')
        write_task(folder, "needs-image", files={"environment/Dockerfile": "FROM scratch"})
        (write_task(folder, "no-test") / "tests" / "test.sh").unlink()
        steps = {f"steps/{step}/instruction.md": "go" for step in "ab"}
        write_task(folder, "two-steps", toml='steps = [{name = "a"}, {name = "b"}]', files=steps)
        keys = {
            "harbor_agent_name": "oracle",
            "harbor_datasets": {"t": {"local_dataset_path": "tasks", "workdir": "/work"}},
            "harbor_environment_kwargs": {"workdir": "/beaten"},
            "harbor_agent_max_timeout": 2,
            "harbor_timeout_multiplier": 2,
            "harbor_jobs_dir": str(folder / "my jobs"),
            "concurrency": 3,
        }
        return folder, run(folder, **keys)


@pytest.mark.parametrize(
    ("task", "expected"),
    [
        ("plain", ("completed", 1.0, False, 1)),
        ("walled-in", ("completed", 1.0, False, 1)),
        ("furnished", ("completed", 1.0, False, 1)),
        ("daemon", ("completed", 1.0, False, 1)),
        ("two-steps", ("completed", 1.0, False, 1)),
        ("tidy", ("completed", 0.0, False, 1)),
        ("several-rewards", ("completed", 0.7, False, 1)),
        ("unnamed-reward", ("invalid", None, False, 1)),
        ("slow-agent", ("agent_timeout", 1.0, False, 1)),
        ("no-reward", ("verifier_error", None, False, 3)),
        ("slow-verifier", ("verifier_error", None, False, 3)),
        ("unhealthy", ("sandbox_error", None, False, 3)),
        ("needs-image", ("unsupported", None, False, 0)),
        ("no-test", ("invalid", None, False, 1)),
    ],
)
def test_the_oracle(solved, task, expected):
    _, rows = solved
    assert outcome(rows[task]) == expected, rows[task]["error"]


def test_no_process_outlives_its_trial(solved):
    assert processes_named(DAEMON) == []


def test_harbor_applies_the_timeout_that_the_dry_run_shows(solved):
    folder, rows = solved
    planned = {route.name: route.task for route in make_plan(folder / "agent.yaml", folder).routes}
    assert planned["slow-agent"].timeouts.agent == 4.0
    assert "after 4.0 seconds" in rows["slow-agent"]["metadata"]["exception_info"]["exception_message"]


def test_every_attempt_keeps_its_logs_in_the_jobs_folder(solved):
    folder, _ = solved
    assert len(list(folder.glob("my jobs/t/no-reward__*/result.json"))) == 3


def test_trials_overlap_up_to_the_concurrency(solved):
    folder, _ = solved
    results = [json.loads(path.read_text()) for path in folder.glob("my jobs/t/*/result.json")]
    spans = [
        [datetime.fromisoformat(result[key]) for key in ("started_at", "finished_at")] for result in results
    ]
    assert 1 < max(sum(start <= moment < end for start, end in spans) for moment, _ in spans) <= 3


SAYS_WHETHER_TO_DELETE = """
from pathlib import Path
from rollmark.agents.harbor.isolated.bubblewrap import BubblewrapEnvironment

class Sandbox(BubblewrapEnvironment):
    async def stop(self, delete):
        Path(__file__).with_name("delete").write_text(str(delete))
        await super().stop(delete)
"""


@pytest.mark.slow
@pytest.mark.parametrize(("keys", "delete"), [({}, "False"), ({"harbor_no_delete": False}, "True")])
def test_the_reward_key_and_whether_the_sandbox_may_delete_its_image(tmp_path, keys, delete):
    write_task(tmp_path, "both", test="""echo '{"style": 0.1, "reward": 0.7}' > /logs/verifier/reward.json""")
    write_task(tmp_path, "lacks-it")
    (tmp_path / "own_sandbox.py").write_text(SAYS_WHETHER_TO_DELETE)
    keys = {**keys, "harbor_agent_name": "oracle", "harbor_environment_import_path": "own_sandbox:Sandbox"}
    rows = run(tmp_path, reward_key="style", **keys)
    assert outcome(rows["both"]) == ("completed", 0.1, False, 1), rows["both"]["error"]
    assert outcome(rows["lacks-it"]) == ("invalid", None, False, 1)
    assert (tmp_path / "delete").read_text() == delete


def test_doing_nothing_scores_zero_and_a_bad_row_does_not_end_the_run(tmp_path):
    write_task(tmp_path, "plain")
    config = write_config(tmp_path, harbor_agent_name="nop")
    rows = write_input(tmp_path, "t::plain", "t::plane")
    result = tmp_path / "result.json"
    done = rollmark(
        *("agent", "run", config, "--input", rows, "--repeats", 2, "--out", tmp_path / "out", "--json"),
        env={"TEST_OUTPUT_JSON": str(result)},
    )
    summary = json.loads(done.stdout)
    assert done.returncode == 2
    assert "input.jsonl:2: the dataset 't' has no task 'plane'; did you mean 'plain'?" in done.stderr
    assert (summary["reward_mean"], summary["coverage"]) == (0.0, 0.5)
    assert summary["pass_at_k"]["2"] == {"value": 0.0, "coverage": 0.5}
    reported = {entry["perf_metric_name"] for entry in json.loads(result.read_text())["perf_metrics"]}
    assert {"reward_mean", "coverage", "pass@1", "pass@2", "pass@2_coverage"} <= reported


def test_a_killed_run_leaves_no_sandbox_and_resumes_with_every_row_once(tmp_path):
    name = f"killed-of-{os.getpid()}"
    write_task(tmp_path, "plain", solve=f"({sleeper(name)}) & sleep 0.5; touch answer")
    config, out = write_config(tmp_path, harbor_agent_name="oracle", concurrency=2), tmp_path / "out"
    command = ["agent", "run", str(config), "--repeats", "8", "--out", str(out)]
    file = out / "rollouts.jsonl"
    with subprocess.Popen([*ROLLMARK, *command]) as first:
        wait_until(
            lambda: file.exists() and file.read_bytes().count(b"\n") >= 2 and processes_named(name), 200
        )
        first.kill()
    wait_until(lambda: not processes_named(name), 60, "the sandboxes to end")
    before = file.read_bytes().splitlines(keepends=True)
    with file.open("ab") as torn:
        torn.write(before[0][:100])

    assert "already holds episodes" in rollmark(*command).stderr
    summary = rollmark_json(*command, "--resume")

    assert 2 <= summary["resumed"] == len(before) < 8
    assert file.read_bytes().startswith(b"".join(before))
    assert sorted((row["_ng_rollout_index"], row["reward"]) for row in read_rows(out)) == [
        (n, 1.0) for n in range(8)
    ]


@pytest.mark.slow
def test_a_trial_whose_process_is_killed_is_played_again(tmp_path):
    name = f"victim-of-{os.getpid()}"
    write_task(tmp_path, "plain", solve=f"(exec -a {name} sleep 3); touch answer")
    config, out = write_config(tmp_path, harbor_agent_name="oracle"), tmp_path / "out"
    with subprocess.Popen([*ROLLMARK, "agent", "run", config, "--out", out]) as running:
        for victim in ("bwrap", "python"):  # first the sandbox, then Harbor's process
            [sleeping] = wait_until(lambda: processes_named(name), 200)
            family = sleeping.parents()
            outermost = max(number for number, each in enumerate(family) if each.name() == "bwrap")
            family[outermost + (victim == "python")].kill()
            psutil.wait_procs([sleeping], 30)
    assert running.returncode == 0
    assert outcome(read_rows(out)[0]) == ("completed", 1.0, False, 3)


@pytest.mark.slow
def test_an_agent_and_an_environment_by_import_path_get_their_kwargs(tmp_path, monkeypatch):
    (tmp_path / "my_parts.py").write_text(
        """
from harbor.agents.nop import NopAgent
from rollmark.agents.harbor.isolated.bubblewrap import BubblewrapEnvironment

class Typist(NopAgent):
    options_model = None

    def __init__(self, *args, command, **kwargs):
        super().__init__(*args, **kwargs)
        self.command = command

    async def run(self, instruction, environment, context):
        assert "crash" not in instruction
        await environment.exec(self.command)

class Furnished(BubblewrapEnvironment):
    def __init__(self, *args, gift, **kwargs):
        super().__init__(*args, **kwargs)
        self.gift = gift

    async def start(self, force_build):
        await super().start(force_build)
        await self.upload_file(self.gift, "/app/gift")
"""
    )
    write_task(tmp_path, "plain")
    write_task(tmp_path, "crash")
    monkeypatch.chdir(tmp_path)  # which is not the actor's folder
    rows = run(
        tmp_path,
        harbor_agent_name="nop",
        harbor_agent_import_path="my_parts:Typist",
        harbor_agent_kwargs={"command": "mv gift answer"},
        harbor_environment_type="docker",
        harbor_environment_import_path="my_parts:Furnished",
        harbor_environment_kwargs={"gift": "my_parts.py"},
    )
    assert outcome(rows["plain"]) == ("completed", 1.0, False, 1)
    assert outcome(rows["crash"]) == ("agent_error", None, False, 3)


@pytest.mark.slow
def test_a_dataset_comes_from_a_registry(tmp_path):
    task = {"name": "plain", "path": str(write_task(tmp_path, "plain"))}
    registry = [{"name": "chores", "version": "1.0", "description": "", "tasks": [task]}]
    (tmp_path / "registry.json").write_text(json.dumps(registry))
    dataset = {"dataset_name": "chores", "dataset_version": 1.0, "registry_path": "registry.json"}
    datasets = {"r": dataset, "x": dataset | {"dataset_name": "absent"}}
    rows = write_input(tmp_path, "r::plain", "r::plane", "x::other")
    rows = run(tmp_path, input_path=rows, harbor_agent_name="oracle", harbor_datasets=datasets)
    assert rows["plain"]["reward"] == 1.0
    assert "did you mean 'plain'" in rows["plane"]["error"]
    assert "cannot fetch absent" in rows["other"]["error"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"harbor_agent_import_path": "absent:Agent"}, "agent 'absent:Agent'"),
        ({"harbor_agent_name": "nop", "harbor_environment_type": "dokcer"}, "did you mean 'docker'"),
        (
            {
                "harbor_agent_import_path": "harbor.agents.terminus_2:Terminus2",
                "harbor_agent_kwargs": {"tempo": 1},
            },
            "Unknown option 'tempo'",
        ),
    ],
)
def test_what_would_fail_every_trial_is_refused_first(tmp_path, keys, message):
    write_task(tmp_path, "plain")
    with pytest.raises(UsageError, match=message):
        run(tmp_path, **keys)
