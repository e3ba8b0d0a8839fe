"""The workflows that `init` writes, run against a bare repository, each job on a new machine."""

import json
from glob import glob
from pathlib import Path

import pytest
import yaml

from rollmark.history.store.store import open_store
from rollmark.starter.project import start_project
from tests.clusters.programs import write_program
from tests.history.support import fill
from tests.starter.actions import ActionFailed, Job
from tests.support import ROLLMARK, bare_repository, commit, git, rollmark

pytestmark = pytest.mark.integration

RUN, GATE = "Run the tests, and confirm suspect results", "Can we ship?"
BISECT = "Find the commit behind each confirmed regression"
NIGHT = {"github.event.schedule": "17 2 * * 0-5", "vars.ROLLMARK_TARGET": "toy"}
SUITE = [
    {
        "name": "reward",
        "frequency": "nightly",
        "run": {"script": "sh reward.sh", "timeout": 60},
        "metrics": {"reward": {"direction": "higher"}},
    }
]


def pays(reward):
    return {"reward.sh": f"""echo '{{"reward": {reward}}}' >"$TEST_OUTPUT_JSON\""""}


class GitHub:
    def __init__(self, folder):
        self.folder, self.project = folder, folder / "project"
        self.remote = bare_repository(folder / "remote.git")
        commit(self.project, {"release_tests.yaml": yaml.safe_dump(SUITE), **pays(100)})
        start_project(self.project)
        git(self.project, "remote", "add", "origin", self.remote)
        self.push("main", {".gitignore": ".rollmark/"})
        self.artifacts, self.deployed = {}, []

    def push(self, branch, files, start=None):
        git(self.project, "switch", "--force-create", branch, start or "HEAD")
        made = commit(self.project, files)
        git(self.project, "push", "origin", branch)
        return made

    def job(self, context, ref="main", rollmark=None, **variables):
        """With `rollmark`, that script stands in for the command."""
        machine = self.folder / f"machine {len(list(self.folder.glob('machine *')))}"
        job = Job(
            machine / "work", machine / "temp", context, variables={"GITHUB_REF_NAME": ref, **variables}
        )
        git(self.folder, "clone", "--depth=1", "--branch", ref, f"file://{self.remote}", job.workspace)
        if rollmark:
            write_program(machine / "bin/rollmark", rollmark)
            job.variables["PATH"] = f"{machine / 'bin'}:{job.variables['PATH']}"

        def check_out(inputs):
            depth = inputs.get("fetch-depth", "1")
            assert depth != "0", "that fetches every branch"
            git(job.workspace, "fetch", f"--depth={depth}", "origin", ref)

        def upload(inputs):
            found = [
                Path(one)
                for line in inputs["path"].split("\n")
                if line
                for one in glob(str(job.workspace / line))
            ]
            if found and self.artifacts.setdefault(inputs.get("name", "github-pages"), found) != found:
                raise ActionFailed("an artifact with this name already exists on the workflow run")

        job.actions = {
            "actions/checkout": check_out,
            "./.github/actions/rollmark": lambda _: job.set_up("Write the keys") and {},
            "actions/upload-artifact": upload,
            "actions/upload-pages-artifact": upload,
            "actions/deploy-pages": lambda inputs: self.deployed.extend(
                self.artifacts[inputs["artifact_name"]]
            ),
        }
        return job

    def night(self, context=NIGHT, **options):
        job = self.job(context, **options)
        job.outputs = job.run("rollmark-suite.yml", "test")
        return job

    def pull_request(self, name, files, context=None, rollmark=None):
        """Its branch began before main's latest commit. No variable is set, as for a fork."""
        self.push("feature", files, start="main~")
        git(self.project, "switch", "--detach", "main")
        git(self.project, "merge", "--no-ff", "--no-edit", "feature")
        if context:  # a merge queue may put several commits on top of its base
            commit(self.project, {})
        git(self.project, "push", "origin", "HEAD:refs/heads/merge")
        on_toy = f'command=$1; shift; exec {" ".join(ROLLMARK)} "$command" --on toy "$@"'
        lists = f'[ "$1" != list ] || exec {" ".join(ROLLMARK)} "$@"'
        job = self.job(context or {}, ref="merge", rollmark=f"{lists}; {rollmark or on_toy}")
        job.run("rollmark-smoke.yml", name)
        return job

    def records(self):
        return open_store(f"git:{self.remote}").records()


@pytest.fixture
def github(tmp_path, toy):
    return GitHub(tmp_path)


@pytest.mark.parametrize(
    "change, verdict", [(pays(10), "worse"), pytest.param({"a": ""}, "same", marks=pytest.mark.slow)]
)
def test_a_pull_request_is_compared_with_its_base(github, change, verdict):
    base = github.push("main", {"notes.txt": "later"})

    job = github.pull_request("compare", change)

    assert bool(job.failed) == (verdict == "worse"), job.log
    assert job.summary.count("| reward | reward |") == 1
    assert verdict in job.summary.lower() and base[:7] in job.summary


def test_a_merge_queue_is_compared_with_its_base(github):
    base = github.push("main", {"notes.txt": "later"})

    job = github.pull_request("compare", pays(10), {"github.event.merge_group.base_sha": base})

    assert "merge_group" in workflow(github, "smoke")[True]  # as YAML reads `on`
    assert job.failed and "worse" in job.summary.lower() and base[:7] in job.summary, job.log


def starter_suite(*commands):
    targets = {"replay": "golden", "learn": "learning.yaml"}
    scripts = {
        one: f"python -m rollmark {one} release_tests/{targets.get(one, 'env.yaml')}" for one in commands
    }
    tests = [
        {**SUITE[0], "name": name, "run": {"script": one, "timeout": 60}} for name, one in scripts.items()
    ]
    files = {
        "env.yaml": "path: ..",
        "golden/golden.yaml": "episodes:",
        "learning.yaml": "ppo: {env: env.yaml}",
    }
    return {"release_tests.yaml": yaml.safe_dump(tests)} | {f"release_tests/{k}": v for k, v in files.items()}


GOLDEN = {"release_tests/golden/golden.yaml": "{}"}
CODE = {"a.py": ""}


def chosen_tests(github, name, change, behaviour="same", exit_code=0):
    """`rollmark` is a stand-in, whose `compare --env` gives this verdict on behaviour."""
    github.push("main", starter_suite("check", "replay", "rollout", "learn"))
    github.push("main", {"notes.txt": "later"})
    rows = json.dumps([{"test": "env", "metric": "behaviour", "verdict": behaviour}] if behaviour else [])
    script = f"""echo "$@" >&2; [ "$2" = --env ] || exit 0; echo '{rows}'; exit {exit_code}"""
    job = github.pull_request(name, change, rollmark=script)
    return job, " ".join(line.partition(" -- ")[2] for line in job.log.splitlines() if " -- " in line)


@pytest.mark.parametrize(
    "name, change, behaviour, tests",
    [
        ("smoke", CODE, None, "check replay rollout"),
        ("compare", CODE, "same", ""),
        ("compare", CODE, "undecided", "learn"),
        ("compare", CODE, None, "learn"),
        ("compare", GOLDEN, "same", ""),
        ("compare", {"release_tests/learning.yaml": "ppo: {env: env.yaml, seeds: 2}"}, "same", "learn"),
        ("compare", {"requirements.txt": "numpy"}, "same", "learn"),
        ("compare", {"release_tests/env.yaml": "url: http://127.0.0.1:1"}, None, "rollout learn"),
        ("compare", starter_suite("check", "rollout", "learn"), "same", "learn replay"),
    ],
)
def test_a_pull_request_trains_only_if_behaviour_or_the_experiment_may_have_changed(
    github, name, change, behaviour, tests
):
    job, chosen = chosen_tests(github, name, change, behaviour)

    assert (job.failed, chosen) == ([], tests), job.log


@pytest.mark.parametrize("change, is_declared", [(CODE, False), (GOLDEN, True)])
def test_behaviour_may_change_only_with_the_golden_episodes(github, change, is_declared):
    job, chosen = chosen_tests(github, "compare", change, "worse", exit_code=1)

    assert ("--same-behaviour" not in job.log) == is_declared
    assert job.failed and chosen == "learn", "a comparison that passes later must not hide it"


def workflow(github, name):
    return yaml.safe_load((github.project / f".github/workflows/rollmark-{name}.yml").read_text())


def test_a_run_by_hand_waits_apart_from_the_scheduled_ones_and_then_for_the_same_hosts(github):
    suite = workflow(github, "suite")

    assert suite["concurrency"] == "rollmark-suite-${{ github.event_name }}"
    assert suite["jobs"]["test"]["concurrency"] == "rollmark-suite"
    assert set(suite[True]) == {"schedule", "workflow_dispatch"}  # a third kind could cancel one that waits


@pytest.mark.parametrize("branch", ["rollmark-history", "results"])
def test_a_night_fetches_all_code_and_none_of_the_store(github, branch):
    fill(open_store(f"git:{github.remote}#{branch}"), [1])
    code = [git(github.project, "rev-parse", "main~"), github.push("release", {"a": ""})]

    job = github.night(NIGHT | {"vars.ROLLMARK_STORE": f"git:origin#{branch}"}, rollmark="true")

    objects = git(job.workspace, "cat-file", "--batch-all-objects", "--batch-check=%(objectname)").split()
    assert not job.failed, job.log
    assert set(code) <= set(objects) and git(github.remote, "rev-parse", branch) not in objects


def test_a_night_runs_a_weekly_test_only_in_its_smoke_form(github):
    weekly = {**SUITE[0], "frequency": "weekly"}
    suite = [*SUITE, {**weekly, "name": "long one", "smoke_test": {}}, {**weekly, "name": "longer"}]
    github.push("main", {"release_tests.yaml": yaml.safe_dump(suite)})

    job = github.night(rollmark=f'[ "$1" != list ] || exec {" ".join(ROLLMARK)} "$@"; printf "%s|" "$@"')

    assert job.log.startswith(
        "run|--smoke|--on|toy|--store|git:origin#rollmark-history|--|long one|run|--confirm"
    )


def test_a_test_that_fails_on_the_base_too_fails_the_pull_request(github):
    github.push("main", {"reward.sh": "exit 1"})

    assert github.pull_request("smoke", {"a": ""}).failed == ["Run the tests, and write the job's summary"]


def test_a_pull_request_reads_no_variable_or_secret(github):
    for file in ("workflows/rollmark-smoke.yml", "actions/rollmark/action.yml"):
        text = (github.project / ".github" / file).read_text()
        assert "vars." not in text and "{{ secrets" not in text


def test_nights_on_new_machines_share_a_history_and_end_on_the_gate(github):
    first = github.night()
    github.push("main", {"reward.sh": "exit 1"})
    second = github.night(NIGHT | {"github.run_attempt": "2"})

    assert (first.failed, first.ran[-1]) == ([], GATE), first.log
    assert (second.failed, BISECT in second.ran) == ([RUN, GATE], True), second.log
    assert [one.status for one in github.records()] == ["passed", "failed"]
    assert not [name for name in github.artifacts if name.startswith("unsent") and records_in(github, name)]


def records_in(github, artifact):
    return [path for folder in github.artifacts[artifact] for path in folder.glob("records/*/*")]


@pytest.mark.slow
def test_what_the_store_refused_fails_the_job_and_can_be_sent_from_its_artifact(github):
    write_program(hook := github.remote / "hooks/pre-receive", "exit 1")

    job = github.night()

    assert GATE in job.failed, job.log
    hook.unlink()
    [outbox] = github.artifacts["unsent-1"]
    assert rollmark("history", "import", outbox, "--store", "git:origin", cwd=github.project).returncode == 0
    assert [one.status for one in github.records()] == ["passed"]


@pytest.mark.parametrize("command", ["run", "bisect", "dashboard", "gate"])
def test_any_command_that_fails_fails_the_night(github, command):
    job = github.night(rollmark=f'[ "$1" != {command} ]')

    assert (len(job.failed), job.ran[-1]) == (1, GATE)


def test_a_cancelled_run_that_cannot_list_its_clusters_says_so(github):
    job = github.job(NIGHT, rollmark="exit 3")
    job.cancelled = True
    job.run("rollmark-suite.yml", "test")

    assert job.failed == ["End the clusters of a cancelled run"]


def test_a_rerun_publishes_the_latest_dashboard(github):
    for attempt in "12":
        context = NIGHT | {"vars.ROLLMARK_PAGES": "true", "github.run_attempt": attempt}
        job = github.night(context, rollmark="mkdir -p dashboard")
        assert not job.failed, job.log

    publish = github.job({"github.run_attempt": "3", "needs.test.outputs.page": job.outputs["page"]})
    publish.run("rollmark-suite.yml", "publish")

    assert github.deployed == [job.workspace / "dashboard"]


def test_a_manual_launch_passes_its_inputs_as_text(github):
    inputs = {"inputs.tests": "* $(exit 1)", "inputs.keep": "1h 30m", "inputs.smoke": True}

    job = github.night(inputs, rollmark='[ "$1" != run ] || printf "%s\\n" "$@"')

    assert job.log.splitlines()[-5:] == ["--smoke", "--keep-on-failure", "1h 30m", "--", "* $(exit 1)"]


def test_saturdays_run_has_the_weekly_tests_too(github):
    job = github.night({"github.event.schedule": "17 2 * * 6"}, rollmark='[ "$1" != run ] || echo "$@"')

    assert "--frequency weekly,nightly" in job.log
