"""One test's series along the ancestry of one commit, and what the detector finds in them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from rollmark.history.ancestry import Lineage
from rollmark.history.checkout import Checkout
from rollmark.history.continuity import Continuity, continuity_of
from rollmark.history.detection.alarms import Assessment, assess_series
from rollmark.history.evidence import Evidence
from rollmark.history.run import Run, SeriesKey
from rollmark.history.series import History, series_along
from rollmark.history.store.store import Store
from rollmark.history.suites import CommitSuite


@dataclass(frozen=True)
class Watch:
    test: str
    suite: str | None  # its file
    assessments: list[Assessment]  # of every series, with or without a direction
    continuity: Continuity


def watch(
    history: History, runs: Sequence[Run], lineage: Lineage, now: float, suite: str | None = None
) -> Watch:
    """`runs` are those that the lineage selected. Uncommitted and excluded ones give no point."""
    left_out = {*history.excluded, *(run.id for run in runs if run.dirty)}
    # An acceptance stands at its run's place, also if that run gives no point.
    accepted_at = {decision.run for decision in history.decisions if decision.kind == "accept"}
    runs = [run for run in runs if run.measured and (run.id not in left_out or run.id in accepted_at)]
    comparable = defaultdict(list)
    for run in runs:
        comparable[run.smoke, run.hardware].append(run)
    assessments: list[Assessment] = []
    for (smoke, hardware), alike in comparable.items():
        has_branch = any(run.status or run.branch for run in alike)
        key = SeriesKey(smoke, hardware, lineage.branch if has_branch else None)
        assessments += _assess_lines(history, key, lineage.lines(alike), left_out)
    continuity = continuity_of(history, [run for run in runs if run.id not in left_out], assessments, now)
    return Watch(history.test, suite, assessments, continuity)


def _assess_lines(
    history: History, key: SeriesKey, lines: list[list[Run]], left_out: set[str]
) -> Iterator[Assessment]:
    """Each metric's series on the longest line, unless a merged line brings trouble that is still there."""
    chosen: dict[tuple[str, str | None], Assessment] = {}
    longest = {run.id for run in lines[0]} if len(lines) > 1 else set()
    for line in lines:
        for series in series_along(history.test, key, line, left_out):
            held = chosen.get(name := (series.metric, series.rule.unit))
            if held and held.open_alarms:
                continue
            one = assess_series(series, history)
            brings_alarm = any(alarm.first.id not in longest for alarm in one.open_alarms)
            brings_collapse = one.findings.collapsed and series.runs[-1].id not in longest
            if held is None or brings_alarm or brings_collapse:
                chosen[name] = one
    yield from chosen.values()


def assessments_at(
    store: Store, test: str, commit: str | None, checkout: Path, suite_file: str | None = None
) -> list[Assessment]:
    """A test's series up to a commit. `suite_file`, from the repository's root, tells namesakes apart."""
    if not any(store.runs_by_test(test)):
        return []
    evidence = Evidence(store, Checkout.if_readable(checkout), test=test)
    lineage = evidence.lineage(commit)
    suite = CommitSuite(evidence, lineage)
    own = [one.runs for one in suite.tests if one.listed.name == test and suite_file in (None, one.file)]
    history = evidence.histories[test]
    watches = (watch(history, runs, lineage, evidence.now) for runs in own or [suite.runs[test]])
    return [assessment for one in watches for assessment in one.assessments]
