"""Writes the dashboard's data.

A page opened from disk may not fetch, so each piece of data is a script that the page loads when it needs it.
"""

from collections import defaultdict
from pathlib import Path
from typing import Any

import orjson

from rollmark.history.detection.alarms import Assessment
from rollmark.history.evidence import Evidence
from rollmark.history.gate import judge
from rollmark.history.regressions import all_series
from rollmark.history.run import Run
from rollmark.history.series import History
from rollmark.history.store.store import safe_name
from rollmark.reports.dashboard.grid import grid_rows, is_shared, trend_of
from rollmark.reports.dashboard.history_page import history_page
from rollmark.reports.dashboard.marks import ASIDE, JudgedBranch, Mark, marks_of
from rollmark.reports.dashboard.overview import Gathered, branch_page
from rollmark.reports.dashboard.run_page import detailed_runs, run_pages
from rollmark.reports.dashboard.samples import RUNS_OF_EACH_KIND, write_samples

# Logs and curves are copied for this many runs, shared out among the tests. Every run keeps its numbers.
MAX_DETAILED_RUNS = 5000
MIN_DETAILED_PER_TEST = 10
MAX_IDLE_BRANCHES = 100
AUDIT_TRENDS = ("best_score_mean", "coverage")

Json = dict[str, Any]


class DataWriter:
    def __init__(
        self, evidence: Evidence, branches: list[str | None], folder: Path, recorded_tests: int
    ) -> None:
        self.evidence, self.store, self.folder = evidence, evidence.store, folder
        lineages = {name: evidence.tip_of(name) for name in branches}
        self.branches = {name: JudgedBranch(judge(evidence, one), one) for name, one in lineages.items()}
        self.series = all_series(evidence, [branch.gate for branch in self.branches.values()])
        self.detailed_per_test = max(MAX_DETAILED_RUNS // max(recorded_tests, 1), MIN_DETAILED_PER_TEST)
        self.gathered = {name: Gathered() for name in branches}
        self.whys: dict[str, str] = {}  # by a failed run's id, a fuller reason than its own
        self.audits: dict[str, list[Json]] = {}  # by run: the samples that hold an audit

    def write_all(self) -> None:
        self.folder.mkdir()
        evidence = self.evidence
        package_files = self._write_packages()
        tests = [(name, self._write_test(one, package_files)) for name, one in evidence.histories.items()]
        self._write("metrics", [(name, self._metrics_by_branch(name)) for name in evidence.histories])
        branches = [self._write_branch(name) for name in self.branches]
        idle = [name for name in evidence.last_run if name and name not in self.branches]
        idle.sort(key=lambda name: evidence.last_run[name], reverse=True)
        site = {
            "built": evidence.now,
            "branches": branches,
            "idle": idle[:MAX_IDLE_BRANCHES],
            "tests": tests,
            "damaged": list(self.store.damaged.items()),
        }
        self._write("site", site)

    def _write(self, key: str, data: object) -> str:
        text = orjson.dumps(data).replace(b"<", b"\\u003c")
        (self.folder / f"{key}.js").write_bytes(b'receive("%b", %b);\n' % (key.encode(), text))
        return key

    def _write_packages(self) -> dict[str, str]:
        """Each list once, however many runs share it. Returns its file, by its key in the store."""
        histories = self.evidence.histories.values()
        keys = {run.packages for history in histories for run in history.runs if run.packages}
        return {
            key: self._write(f"packages-{safe_name(key)}", {"versions": versions})
            for key, versions in self.store.package_lists(keys).items()
            if versions
        }

    def _write_test(self, history: History, package_files: dict[str, str]) -> str:
        shown = self.series[history.test]
        assessments = [one.assessment for one in shown]
        retired = {one.assessment.series for one in shown if one.ended}
        additions = self._write_runs(history, assessments)
        for run in history.runs:
            if run.packages in package_files:
                additions[run.id]["packages"] = package_files[run.packages]
        live = [one for one in assessments if not (one.series in retired or one.series.superseded)]
        marks = self._mark_and_gather(history, live)
        page = history_page(history, assessments, retired, marks, additions, self.store.location)
        return self._write(f"test-{safe_name(history.test)}", {**page, "built": self.evidence.now})

    def _write_runs(self, history: History, assessments: list[Assessment]) -> dict[str, Json]:
        """Returns what the test's page must know of each run that got a file."""
        cited = [run for branch in self.branches.values() for run in branch.cited(history.test)]
        sampled = detailed_runs(history, assessments, cited, RUNS_OF_EACH_KIND)
        samples = write_samples(self.store, sampled, self.folder)
        additions: dict[str, Json] = defaultdict(dict)
        detailed = detailed_runs(history, assessments, cited, self.detailed_per_test)
        for run_id, page in run_pages(self.store, detailed):
            own = samples.get(run_id, {})
            artifacts = page["attempts"][-1]["artifacts"].values() if page["attempts"] else []
            audits = [own[key] for key in artifacts if key in own and own[key]["audit"]]
            if audits:
                self.audits[run_id] = audits
            if page["why"]:
                self.whys[run_id] = page["why"]
            additions[run_id] = {
                "file": self._write(f"run-{safe_name(run_id)}", {**page, "samples": own, "audits": audits}),
                "curves": len(page["curves"]) or None,
                "audits": len(audits) or None,
                "why": page["why"],
            }
        return additions

    def _mark_and_gather(self, history: History, live: list[Assessment]) -> dict[str, Mark]:
        """Adds the test to each branch's first page. Returns each run's mark on the branch that it ran on."""
        by_branch: dict[str | None, list[Run]] = defaultdict(list)
        for run in history.runs:
            by_branch[run.branch].append(run)
        shared = list(filter(is_shared, by_branch[None]))
        own_marks: dict[str, Mark] = {}
        for name in {*by_branch, *self.branches}:
            branch, runs = self.branches.get(name), by_branch.get(name, [])
            if branch:
                borrowed = [run for run in (*shared, *branch.cited(history.test)) if run.branch != name]
                runs = sorted([*runs, *borrowed], key=lambda run: run.time)
            marks = marks_of(runs, history, branch, self.evidence.now)
            own_marks |= {run.id: marks[run.id] for run in runs if run.branch == name}
            if branch and runs:
                self.gathered[name].rows += grid_rows(runs, marks, live, branch)
                self.gathered[name].audits += self._audit_cards(runs, marks, live, branch)
        return own_marks

    def _audit_cards(
        self, runs: list[Run], marks: dict[str, Mark], live: list[Assessment], branch: JudgedBranch
    ) -> list[Json]:
        """Of the run behind the verdict, or else of the latest that got as far as an audit."""
        test = runs[0].test
        counted = [run for run in runs if marks[run.id].name not in ASIDE]
        audited = [run for run in (*counted, *branch.cited(test)) if run.id in self.audits]
        if not audited or test not in branch.health:
            return []
        run = audited[-1]
        lane = run.key._replace(branch=branch.gate.branch)
        trends = [one for one in live if one.series.key == lane and one.series.metric in AUDIT_TRENDS]
        about = {
            "test": test,
            "run": {"id": run.id, "time": run.time, "commit": run.commit, "smoke": run.smoke},
            "trends": [trend_of(one) for one in trends],
        }
        # The first page does not show the table of tasks.
        return [{**about, **one, "audit": {**one["audit"], "tasks": []}} for one in self.audits[run.id]]

    def _write_branch(self, name: str | None) -> Json:
        branch = self.branches[name]
        page = branch_page(self.evidence, branch, self.gathered[name], self.whys)
        file = self._write(f"branch-{safe_name(name or '')}", {**page, "built": self.evidence.now})
        own_alarms = sum(alarm.series.runs[alarm.shift.raised].branch == name for alarm in branch.gate.alarms)
        return {"name": name, "file": file, "alarms": own_alarms}

    def _metrics_by_branch(self, test: str) -> list[tuple[str | None, list[str]]]:
        names = defaultdict(set)
        for one in self.series[test]:
            series = one.assessment.series
            names[series.key.branch].add(series.metric)
        return [(branch, sorted(own)) for branch, own in names.items()]
