"""The budget holds whatever the env or the policy does, and an audit that was cut short does not pass."""

import threading

import pytest

from rollmark.audit.run import Options, audit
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
