"""`rollmark bisect --confirmed`: finds the commit behind each alarm that `run --confirm` opened."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from rollmark.comparison.bisect import bisect, line_of_commits
from rollmark.comparison.question import Question, of_alarm
from rollmark.comparison.revisions import Revisions
from rollmark.errors import InfraError, UsageError
from rollmark.history.detection.alarms import Change, worst_first
from rollmark.history.evidence import Evidence
from rollmark.history.gate import judge
from rollmark.history.record import Bisection, new_id
from rollmark.history.store.store import Store
from rollmark.runner.runner import Runner


def awaiting_bisection(store: Store) -> list[Change]:
    """The open, confirmed alarms of the branches in use that have no bisection, worst first."""
    evidence = Evidence(store)
    gates = [judge(evidence, evidence.tip_of(branch)) for branch in evidence.branches]
    # A branch inherits its ancestors' alarms, and each is bisected once.
    alarms = {(alarm.first.id, alarm.series.metric): alarm for gate in gates for alarm in gate.alarms}
    return worst_first(alarm for alarm in alarms.values() if alarm.confirmed and not alarm.bisection)


@dataclass
class AlarmBisector:
    runner: Runner
    revisions: Revisions
    max_pairs: int
    tell: Callable[[str], None]
    faults: list[str] = field(default_factory=list)  # of the infrastructure
    _culprits: dict[tuple[str, bool, str, str], str] = field(default_factory=dict)

    def run(self, alarms: list[Change]) -> Iterator[Bisection]:
        """An alarm that cannot be bisected does not stop the others, and waits for the next call."""
        for alarm in alarms:
            name = f"{alarm.series.test}: {alarm.series.metric}"
            self.tell(f"bisecting {name}")
            try:
                yield self._bisect(of_alarm(self.runner.store, self.revisions.checkout, alarm))
            except UsageError as error:
                self.runner.observer.note(f"{name} was not bisected: {error}")
            except InfraError as error:
                self.faults.append(f"{name} was not bisected: {error}")

    def _bisect(self, question: Question) -> Bisection:
        key = question.test, question.smoke, question.good, question.bad
        found = self._verify(question, self._culprits[key]) if key in self._culprits else None
        found = found or bisect(self.runner, self.revisions, question, self.max_pairs, self.tell)
        if found.culprit:
            self._culprits[key] = found.culprit
        return found

    def _verify(self, question: Question, culprit: str) -> Bisection | None:
        """Another metric's culprit is likely this one's too, but is named only once it is shown to be."""
        line = line_of_commits(self.revisions.checkout, question.good, question.bad)
        if len(line) == 2:
            return None
        parent = line[line.index(culprit) - 1]
        narrow = replace(question, good=parent, bad=culprit, alarm=None, good_record=None, bad_record=None)
        found = bisect(self.runner, self.revisions, narrow, self.max_pairs, self.tell)
        if not (found.culprit and question.alarm):
            return None
        asked = {"good": question.good, "bad": question.bad, "alarm_run": question.alarm.bounds[1].id}
        found = found.model_copy(update={"id": new_id(), "drop": None, **asked})
        self.runner.store.put_bisection(found)
        return found
