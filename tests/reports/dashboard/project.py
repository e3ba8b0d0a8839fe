"""A project whose records the real commands write, with names as long as real ones. It needs no Ray."""

import csv
import json
import re
from contextlib import chdir
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from unittest.mock import patch

import yaml
from typer.testing import CliRunner

from rollmark.cli.main import app
from rollmark.clusters.connect import ATTACH_VARIABLE
from rollmark.runner import attempt
from rollmark.runner.facts import with_processor
from tests.audit.support import PLANTED
from tests.history.support import steady
from tests.support import commit, git

THROUGHPUT = "github_issue_triage_rollout_throughput"
STRESS = "github_issue_triage_stress_one_server"
AUDIT = "github_issue_triage_reward_audit"
GRADER = "github_issue_triage_grader_checks"
DATASET = "github_issue_triage_dataset_download"
SCHEMA = "github_issue_triage_schema_check"
RATE = "embedded_sessions_64/env_steps_per_s"
RELEASE = "release/2027.01-long-term-support-candidate-1"
XEON = "Intel(R) Xeon(R) Platinum 8375C CPU @ 2.90GHz"
EPYC = "AMD EPYC 7763 64-Core Processor"

GRADER_SCRIPT = """
import atexit
from pathlib import Path

reward = float(Path("reward").read_text())
for episode in range(6000 if reward > 0.9 else 40):
    print(f"episode {episode}: the grader paid a right answer in full")
atexit.register(print, "closed 4 sessions")
assert reward > 0.9
"""
# Repeats differ a little, as real ones do.
THROUGHPUT_SCRIPT = f"""
echo >> "$1"
speed=$(( $(cat speed) + 12 * ($(wc -l < "$1") % 2) - 6 ))
echo '{{"{RATE}": '$speed'}}' > "$TEST_OUTPUT_JSON"
"""


def command(*arguments, code=0, processor=XEON):
    """In this process, which saves a second each time."""
    with patch.object(attempt, "with_processor", lambda facts, _: with_processor(facts, processor)):
        done = CliRunner().invoke(app, list(map(str, arguments)))
    assert done.exit_code == code, (done.output, done.exception)
    return done.stdout


def run(*arguments, **options):
    return command("run", "--on", "toy", *arguments, **options)


def entry(name, script, prepare=None, **keys):
    steps = {"script": script, "prepare": prepare} if prepare else {"script": script}
    return {"name": name, "frequency": "nightly", "run": steps, **keys}


def first_files(folder):
    watched = {RATE: {"direction": "higher", "unit": "steps/s"}}
    stress = "python -m rollmark stress gym:CartPole-v1 --seconds 0.1 --sessions $(cat sessions)"
    # The toy cluster has no Ray to attach to, and Ray would then start one of its own.
    audit = f"env -u {ATTACH_VARIABLE} python -m rollmark audit env.yaml --episodes 150"
    tests = [
        entry(THROUGHPUT, f"sh throughput.sh {folder / 'count'}", repeated_run=2, metrics=watched),
        entry(STRESS, stress),
        entry(AUDIT, audit, frequency="weekly", stable=False),
        entry(GRADER, "python grader.py", hardware="ci-runner"),
        entry(DATASET, "echo training", prepare="cat issues-2026-12.jsonl"),
        entry(SCHEMA, "true", frequency="weekly"),
    ]
    env = {"name": "sums", "path": str(PLANTED), "app": "app:app"}
    return {
        ".gitignore": ".rollmark",
        "release_tests.yaml": yaml.safe_dump(tests),
        "env.yaml": yaml.safe_dump(env | {"env_vars": {"PLANTED": "KeyInMetadata", "HOLE": "1"}}),
        "grader.py": GRADER_SCRIPT,
        "throughput.sh": THROUGHPUT_SCRIPT,
        "reward": "1.0",
        "speed": "1000",
        "sessions": "16",
        "issues-2026-12.jsonl": "",
        "triage_rubrics-0.21.0.dist-info/METADATA": "",
    }


def import_earlier_nights(folder, days_ago):
    """They continue the series of the real runs."""
    hardware = json.loads(command("history", THROUGHPUT, "--json"))[-1]["hardware"]
    with (file := folder / "nights.csv").open("w") as out:
        rows = csv.writer(out)
        rows.writerow(["test", "metric", "time", "value", "unit", "direction", "hardware", "branch"])
        for ago, value in zip(days_ago, steady(len(days_ago), 1000), strict=True):
            time = (datetime.now(UTC) - timedelta(days=ago)).isoformat()
            rows.writerow([THROUGHPUT, RATE, time, value, "steps/s", "higher", hardware, "main"])
    command("history", "import", file)


def make_older(store, branch, days):
    """Moves back the times in what a branch's runs stored."""

    def earlier(found):
        return (date.fromisoformat(found[0]) - timedelta(days=days)).isoformat()

    for file in store.rglob("*.json"):
        if f'"branch": "{branch}"' in (text := file.read_text()):
            file.write_text(re.sub(r"\d{4}-\d\d-\d\d(?=T)", earlier, text))


class Project:
    """`green` is the dashboard after the first commit, and `index` the one after all of them."""

    def __init__(self, folder: Path):
        self.folder, self.checkout = folder, folder / "project"
        self.first = commit(self.checkout, first_files(folder), "Add the release tests")
        with chdir(self.checkout):
            run(code=1)  # the audit fails, but is unstable
            import_earlier_nights(folder, range(1, 13))
            self.green = self.dashboard("green")
            self._release_branch()
            self._things_go_wrong()
            self.index = self.dashboard("site")

    def dashboard(self, name, *arguments):
        with chdir(self.checkout):
            command("dashboard", "--out", self.folder / name, *arguments)
        return self.folder / name / "index.html"

    def _release_branch(self):
        """It ends ready, after a failure, its fix, a rerun of the failure and a pass with edits."""
        git(".", "switch", "-c", RELEASE)
        tests = [entry("packaging", "test -f fixed"), entry("docs_build", "true")]
        broken = commit(self.checkout, {"release_tests.yaml": yaml.safe_dump(tests)})
        run("packaging", code=1)
        fixed = commit(self.checkout, {"fixed": ""}, "Mend the packaging")
        run()
        git(".", "reset", "--hard", broken)
        run("packaging", code=1)
        git(".", "reset", "--hard", fixed)
        Path("fixed").write_text("edited")
        run("docs_build")
        git(".", "switch", "--discard-changes", "main")

    def _things_go_wrong(self):
        self.culprit = commit(self.checkout, {"reward": "0.4"}, "Round the reward down")
        changes = {
            "speed": "800",
            "sessions": "4",
            "issues-2026-12.jsonl": None,
            "triage_rubrics-0.21.0.dist-info/METADATA": None,
            "triage_rubrics-0.22.1.dist-info/METADATA": "",
        }
        self.head = commit(self.checkout, changes, "Upgrade the rubrics")
        Path("triage_rubrics-0.21.0.dist-info").rmdir()
        run(GRADER, DATASET, code=1, processor=EPYC)
        run(THROUGHPUT, STRESS)
        run(THROUGHPUT)
        run(THROUGHPUT)
