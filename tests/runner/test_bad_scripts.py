"""One run of many tests on one real cluster. Each test here reads what became of one of them."""

import hashlib
import os
import socketserver
import subprocess
import threading
import zipfile
from importlib.util import find_spec
from xml.etree import ElementTree

import pytest

from tests.clusters.programs import write_program
from tests.runner.support import Runner, entry, project, statuses, stored
from tests.support import ROLLMARK, rollmark, rollmark_json

pytestmark = pytest.mark.integration

SECRET = "sk-not-for-the-records"


class RecordingProxy(socketserver.StreamRequestHandler):
    def handle(self):
        self.server.requests.append(self.rfile.readline().decode().strip())
        self.wfile.write(b"HTTP/1.1 204 No Content\r\n\r\n")


def writes(text):
    return f"echo '{text}' >$TEST_OUTPUT_JSON"


def suite(scratch):
    bounded = {"metrics": {"error_rate": {"max": 0.001}}}
    older = scratch / "older.json"
    older.write_text('{"error_rate": 0}')
    described = {
        "cluster": {"app_config": "app.yaml", "byod": {"runtime_env": ["COLOUR=green", "MY_API_KEY"]}},
        "artifacts": {"plot": "plot.bin", "checkpoints": "checkpoints", "old": str(older)},
        "metrics": {"*/steps_per_s": {"unit": "steps/s", "direction": "higher", "min_change": "5%"}},
    }
    smoke_only = {"frequency": "weekly", "smoke_test": {"frequency": "nightly"}}
    flaky = f"test -e {scratch}/tried || (touch {scratch}/tried; false)"
    asks_proxy = "python -c 'import httpx; httpx.get(\"http://control.invalid/\")'"
    return [
        {"name": "DEFAULTS", "frequency": "nightly"},
        entry("describes itself", "python describes_itself.py", described | smoke_only, args=["a b; c"]),
        entry("exits 1", "python exits_1.py"),
        entry("hangs", "python hangs.py", timeout=2),
        entry("litters", f"python litters.py {scratch}/pids"),
        entry("looks for litter", f"python looks_for_litter.py {scratch}/pids"),
        entry("no result", "true", bounded),
        entry("broken JSON", writes('{"error_rate": ')),
        entry("NaN", writes('{"error_rate": NaN}'), bounded),
        entry("older result", "true", bounded, results=str(older)),
        entry("floods", "python floods.py"),
        entry("flaky", f"./succeeds.sh && ({flaky})", num_retries=2),
        entry("repeated", asks_proxy, {"repeated_run": 2}),
        entry("slow prepare", f"touch {scratch}/ran", prepare="sleep 100", prepare_timeout=1),
        entry("long running", "python beats.py", timeout=4, long_running=True, max_update_delay=60),
        entry("client", "python uses_client.py", use_connect=True, prepare="echo prepared"),
        entry("skips", writes('{"rollmark": {"skipped": "no GPU"}}')),
        entry("waits in vain", "true", wait_for_nodes={"num_nodes": 3}),
    ]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("scratch")
    folder = project(tmp_path_factory.mktemp("a project é"), suite(scratch))
    write_program(folder / "succeeds.sh", "true")
    (folder / ".env").write_text("TOKEN=1")
    (folder / "app.yaml").write_text(f"post_build_cmds: [touch {scratch}/built]")
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), RecordingProxy) as proxy:
        proxy.requests = []
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{proxy.server_address[1]}"
        variables = {"http_proxy": url, "https_proxy": url, "no_proxy": ""}
        variables |= {name.upper(): value for name, value in variables.items()}
        arguments = ["--frequency", "nightly", "--junit", "reports/junit.xml"]
        runner = Runner(folder, *arguments, env=variables | {"MY_API_KEY": SECRET}).finish()
        proxy.shutdown()
    assert runner.results, runner.stderr
    runner.scratch, runner.proxied = scratch, proxy.requests
    return runner


@pytest.mark.parametrize(
    ("name", "attempts", "phase", "reason"),
    [
        ("exits 1", ["failed"], "script", "exited with code 1"),
        ("hangs", ["timeout"], "script", "limit of 2 s"),
        ("litters", ["passed"], None, ""),
        ("no result", ["failed"], "script", "error_rate is missing"),
        ("broken JSON", ["failed"], "script", "not valid JSON"),
        ("NaN", ["failed"], "script", "error_rate is NaN"),
        ("older result", ["failed"], "script", "error_rate is missing"),
        ("floods", ["passed"], None, ""),
        ("flaky", ["failed", "passed"], None, ""),
        ("slow prepare", ["timeout"], "prepare", "limit of 1 s"),
        ("long running", ["passed"], None, ""),
        ("client", ["passed"], None, ""),
        ("skips", ["skipped"], None, "no GPU"),
        ("waits in vain", ["infra_error"], "wait_for_nodes", "waits for 3 nodes"),
    ],
)
def test_each_ends_with_the_right_status_and_a_record(run, name, attempts, phase, reason):
    result = run.by_name[name]
    assert statuses(result) == attempts, result
    assert result["attempts"][-1]["phase"] == phase
    assert reason in (result["reason"] or "")
    [record] = stored(run.folder).records(name)
    assert (record.status, record.flaky) == (attempts[-1], name == "flaky")


def test_failures_decide_the_exit_code_and_nothing_is_left(run):
    assert run.exit_code == 1
    run.assert_nothing_is_left()
    assert not list((run.folder / ".rollmark" / "running").iterdir())


def test_the_tests_share_one_cluster_which_is_cleaned_between_them(run):
    assert list(run.seen.values()).count("gcs_server") == 1
    found = run.by_name["looks for litter"]["result"]
    assert found == {"noted": 5, "alive": 0, "actors": 0, "groups_made": 1, "groups": 0}


def test_the_cluster_stays_on_loopback_and_calls_nobody(run):
    assert run.proxied == ["GET http://control.invalid/ HTTP/1.1"] * 2  # what a test asked on purpose
    assert {address.removeprefix("::ffff:") for address in run.listening | run.peers} <= {"127.0.0.1", "::1"}
    assert run.listening


def test_a_script_gets_its_contract(run):
    result = run.by_name["describes itself"]
    assert result["smoke"]
    assert result["result"]["arguments"] == ["a b; c", "--smoke-test"]
    expected = {
        "IS_SMOKE_TEST": "1",
        "COLOUR": "green",
        "HOME": os.environ["HOME"],
        "MY_API_KEY": "[redacted]",
    }
    assert result["result"]["variables"] == expected
    assert "hangs.py" in result["result"]["files"]
    assert not {".env", ".rollmark"} & set(result["result"]["files"])
    assert result["metrics"] == {"stats/ppo/steps_per_s": 1200, "p99": 7, "error_rate": 0}


def test_a_record_says_what_ran(run):
    record = stored(run.folder).latest_record("describes itself")
    assert (record.cluster.nodes, record.cluster.target) == (1, "local")
    assert {"python", "ray", "openenv"} <= set(record.versions)
    assert ("torch" in record.versions) == bool(find_spec("torch"))
    assert [phase.name for phase in record.attempts[0].phases] == ["cluster", "setup", "script"]
    assert record.metric_rules["stats/ppo/steps_per_s"].min_change == 0.05
    assert record.metric_rules["p99"].direction == "lower"


def test_artifacts_come_back_unless_they_are_an_older_runs(run):
    store = stored(run.folder)
    record = store.latest_record("describes itself")
    artifacts = record.attempts[0].artifacts
    assert set(artifacts) == {"plot", "checkpoints.zip", "result.json"}
    with store.open_file(artifacts["plot"]) as plot, store.open_file(artifacts["checkpoints.zip"]) as folder:
        assert plot.read() == bytes(range(256))
        assert zipfile.ZipFile(folder).read("last") == b"weights"
    assert any("older.json was not written" in note for note in record.notes)


def test_secrets_are_stored_nowhere(run):
    log = rollmark("logs", "describes itself", cwd=run.folder).stdout
    assert log == "the token is [redacted] and the key [redacted]\n"
    assert rollmark_json("logs", "describes itself", cwd=run.folder)["log"] == log
    small_files = [path for path in run.folder.rglob("*") if path.is_file() and path.stat().st_size < 10**6]
    assert not [path for path in small_files if SECRET.encode() in path.read_bytes()]
    assert SECRET not in run.stdout + run.stderr


def test_a_huge_log_arrives_byte_for_byte_without_being_held_in_memory(run):
    def digest(*command):
        with subprocess.Popen(command, cwd=run.folder, stdout=subprocess.PIPE) as process:
            return hashlib.file_digest(process.stdout, "md5").hexdigest()

    assert digest(*ROLLMARK, "logs", "floods") == digest(ROLLMARK[0], "floods.py")
    assert run.peak_memory < 200e6


def test_steps_that_must_not_run_did_not(run):
    assert not (run.scratch / "ran").exists()
    assert not (run.scratch / "built").exists()
    assert "post_build_cmds are not applied" in run.stderr


def test_a_client_test_drives_the_cluster_from_outside(run):
    assert run.by_name["client"]["metrics"] == {"through_client": 1, "sees_working_folder": 1}
    assert rollmark("logs", "client", cwd=run.folder).stdout.startswith("prepared\n")


def test_each_repeat_has_a_record(run):
    assert [record.repeat for record in stored(run.folder).records("repeated")] == [1, 2]


def test_the_summary_names_the_phase_with_the_tail_and_a_rerun_command(run):
    assert "exits 1: failed in phase script" in run.stderr
    assert "| about to fail <b>[red]&\n" in run.stderr
    assert "rerun: rollmark run 'exits 1'\n" in run.stderr
    assert "passed (flaky)" in run.stderr


def test_junit_counts_agree_and_text_stays_text(run):
    suite = ElementTree.parse(run.folder / "reports" / "junit.xml").find("testsuite")
    counts = [int(suite.get(key)) for key in ("tests", "failures", "errors", "skipped")]
    assert counts == [len(run.results), 7, 1, 1]
    assert "<b>[red]&" in suite.find("testcase[@name='exits 1']/failure").text


def test_failed_selects_what_did_not_pass(run):
    again = {test["name"] for test in rollmark_json("run", "--failed", "--dry-run", cwd=run.folder)}
    assert again == {one["name"] for one in run.results if one["status"] not in ("passed", "skipped")}
