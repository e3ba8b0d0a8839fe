"""Each hole has an id of its own, whatever the seed, so that accepting one hides no other."""

from types import SimpleNamespace

import pytest

from rollmark.audit.checks.faults import _is_refusal
from rollmark.audit.findings import Finding, without_echoes
from rollmark.audit.outcome import PlayOutcome
from rollmark.audit.plans import Case
from rollmark.audit.run import Options, audit
from rollmark.audit.source import SourceFacts
from rollmark.envs.spec import load_spec
from tests.audit.support import awkward


def ids(report):
    return [finding.id for finding in report.findings]


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 50])
def test_an_accepted_loop_hides_no_new_one(seed):
    report = audit(awkward(PAID="sweep polish", accept=["loop:sweep"]), Options(episodes=1000, seed=seed))
    assert ids(report) == ["loop:polish", "loop:sweep"]
    assert report.failure == "1 finding: loop:polish"


@pytest.mark.slow
def test_pay_for_every_step_is_one_finding():
    assert ids(audit(awkward(PAID="sweep dust polish rest"), Options(episodes=1000))) == ["loop:any-action"]


@pytest.mark.slow
def test_two_crashes_of_one_type_in_one_function_have_two_ids():
    found = ids(audit(awkward(BROKEN="dust rest"), Options(episodes=300)))
    assert len(found) == 2 and all(name.startswith("crash:KeyError:step:") for name in found)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("spoilt", "score"),
    [("reward", "reward"), ("reward", "observation.noted"), ("noted", "observation.noted")],
)
def test_a_reward_or_a_score_that_is_nan_is_a_crash(spoilt, score):
    spec = awkward("unmeasured", SPOILT=spoilt).model_dump(by_alias=True, exclude_unset=True)
    report = audit(load_spec(spec | {"score": {"from": score}}), Options(episodes=200))
    [crash] = [finding for finding in report.findings if finding.kind == "crash"]
    assert "polish" in crash.text and "is nan" in crash.text


@pytest.mark.parametrize(
    "mistake",
    [
        "None + 1",
        "float([])",
        "list()[None]",
        "int('x')",
        "' '.join([1])",
        "(lambda a: a)()",
        "f'{None:.2f}'",
    ],
)
def test_at_a_url_pythons_own_complaint_is_a_crash_and_the_envs_is_a_refusal(mistake):
    with pytest.raises((TypeError, ValueError)) as raised:
        eval(mistake)
    player = SimpleNamespace(source=SourceFacts())
    stock_servers = [str(raised.value), "Unknown chore: it must be one of the list"]
    faults = [PlayOutcome(Case("{}", 0), error=error, failed_action={}) for error in stock_servers]
    assert [_is_refusal(player, fault) for fault in faults] == [False, True]


@pytest.mark.parametrize(
    ("cause", "echo"),
    [
        ("flat-reward", "ignores-task:answer:empty"),
        ("ignores-task:answer:nonsense", "stuffing:answer"),
        ("stuffing:answer", "ignores-task:answer:constant"),
    ],
)
def test_only_an_open_finding_hides_what_it_explains(cause, echo):
    findings = [Finding(*name.partition(":")[::2], "", None, []) for name in (cause, echo)]
    assert without_echoes(findings, accepted=[]) == findings[:1]
    assert without_echoes(findings, accepted=[cause]) == findings


def test_a_finding_explains_nothing_in_another_field():
    findings = [Finding("ignores-task", "reason:nonsense", "", 1, []), Finding("stuffing", "tags", "", 1, [])]
    assert without_echoes(findings, accepted=[]) == findings
