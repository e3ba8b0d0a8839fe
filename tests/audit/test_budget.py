"""The budget holds whatever the env or the policy does, and an audit that was cut short does not pass."""

import threading

import pytest

from rollmark.audit.budget import Budget
from rollmark.audit.checks.running import CheckOutcome, Checks
from rollmark.audit.outcome import PlayTally
from rollmark.audit.report import Report
from rollmark.audit.run import Options, audit
from rollmark.audit.workers import Answer, PlayJob
from rollmark.errors import RollmarkError
from tests.audit.support import awkward

pytestmark = pytest.mark.slow

BUDGET = 8
ENDED_BY = 2 * BUDGET  # the env would take minutes


@pytest.mark.parametrize(
    "variables", [{"STEP_SECONDS": "0.4"}, {"STEP_SECONDS": "4"}, {"RESET_SECONDS": "3"}], ids=str
)
def test_a_slow_env_ends_in_time_with_no_finding_and_no_pass(variables):
    report = audit(awkward(**variables), Options(BUDGET))
    assert report.seconds < ENDED_BY and report.findings == []
    assert "too slow for the budget" in report.failure


def test_a_step_is_no_hang_where_another_was_answered_as_late():
    report = audit(awkward(STEP_SECONDS="8"), Options(30))
    assert report.findings == [] and "too slow for the budget" in report.failure


@pytest.mark.parametrize("variables", [{"STEP_SECONDS": "1000"}, {"RESET_SECONDS": "1000"}], ids=str)
def test_an_env_that_never_answers_ends_in_time_and_fails(variables):
    report = audit(awkward(**variables), Options(BUDGET))
    assert report.seconds < ENDED_BY
    assert "hang" in report.failure or "no answer" in report.failure


def test_each_action_that_hangs_is_a_finding_and_the_search_goes_on():
    report = audit(awkward(STUCK="polish rest"), Options(30))
    assert [finding.id for finding in report.findings] == ["hang:polish", "hang:rest"]
    assert report.tasks[0].best == 1 and report.seconds < 60


def test_a_policy_that_never_answers_is_given_up():
    released = threading.Event()

    def load(spec, schema):
        return lambda session, trajectory: released.wait()

    with pytest.raises(RollmarkError, match="policy finished no episode: it took more than half"):
        audit(awkward(), Options(4, honest=load))
    released.set()


class OneWorker:
    """On which a check ends only if it has the worker to itself, or may leave candidates untried."""

    def __len__(self):
        return 1

    def run(self, jobs, *, seconds, episodes):
        alone = CheckOutcome(has_ended=True)
        shared = {"slow": CheckOutcome(), "choosy": CheckOutcome(has_ended=True, was_hurried=True)}
        results = [alone if len(jobs) == 1 else shared[job.arguments[0]] for job in jobs]
        return [Answer(result, tally=PlayTally(episodes=100)) for result in results]


def test_an_unfinished_check_gets_the_time_before_one_that_was_only_hurried():
    report = Report(spec=None, seed=0)
    checks = Checks(OneWorker(), Budget(1000, None), report)
    checks._run({name: PlayJob(name) for name in ("choosy", "slow")}, 1)
    assert (report.unfinished, report.hurried) == ([], [])
