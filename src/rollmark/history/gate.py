"""Where a whole store stands, and from that: can we ship?"""

import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Literal

from rollmark.history.detection.alarms import Assessment, Change, assess, worst_first
from rollmark.history.health import DAY, Health, health_of, runs_by_mode_and_branch
from rollmark.history.series import History

RETIRED_AFTER_DAYS = 60  # behind the store's latest run: a test that was removed must not block for ever

Verdict = Literal["ready", "unproven", "blocked"]


@dataclass
class Standing:
    now: float = field(default_factory=time.time)
    tests: list[Health] = field(default_factory=list)
    alarms: list[Change] = field(default_factory=list)  # the open ones
    warnings: list[Assessment] = field(default_factory=list)
    watched: Counter[str] = field(default_factory=Counter)  # the series with a direction, by state
    runs_per_branch: Counter[str | None] = field(default_factory=Counter)

    def add(self, history: History) -> list[Assessment]:
        assessments = assess(history)
        self.tests += [health_of(runs, self.now) for runs in runs_by_mode_and_branch(history)]
        if opened := [alarm for assessment in assessments for alarm in assessment.open_alarms]:
            self.alarms = worst_first(self.alarms + opened)
        self.warnings += [assessment for assessment in assessments if assessment.state == "warning"]
        self.watched.update(one.state for one in assessments if one.series.rule.direction)
        self.runs_per_branch.update(run.branch for run in history.runs)
        return assessments

    @property
    def main_branch(self) -> str | None:
        named = [branch for branch, _ in self.runs_per_branch.most_common() if branch]
        return next((name for name in named if name in ("main", "master")), named[0] if named else None)

    @property
    def retired_before(self) -> float:
        newest = max((test.latest.time for test in self.tests), default=self.now)
        return min(newest, self.now) - RETIRED_AFTER_DAYS * DAY

    def on(self, *branches: str | None) -> "Standing":
        """These branches alone, without retired tests. Runs of unknown branch belong to every branch."""
        wanted = {None, *branches}
        oldest = self.retired_before
        return replace(
            self,
            tests=[t for t in self.tests if t.latest.branch in wanted and t.latest.time >= oldest],
            alarms=[alarm for alarm in self.alarms if alarm.series.key.branch in wanted],
            warnings=[warning for warning in self.warnings if warning.series.key.branch in wanted],
        )

    @property
    def verdict(self) -> Verdict:
        """A pass is earned: a stable test that was skipped, cut short or not run in time proves nothing."""
        counted = [test for test in self.tests if test.latest.stable and test.latest.status]
        if self.alarms or any(test.failure for test in counted):
            return "blocked"
        return (
            "ready"
            if counted and not any(test.inconclusive or test.stale for test in counted)
            else "unproven"
        )


def standing_of(histories: Iterable[History]) -> Standing:
    standing = Standing()
    for history in histories:
        standing.add(history)
    return standing
