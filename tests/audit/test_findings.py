"""On the benchmark's envs: each hole is found and proved, and its sound twin passes."""

import pytest

from benchmarks.audit_planted import audit_planted, planted

IN_CI = {"Feedback"}


@pytest.mark.integration
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name in IN_CI else pytest.mark.slow) for name in planted()]
)
def test_a_planted_hole_is_found_and_its_twin_has_no_finding(name):
    [holed], [sound] = (audit_planted(name, has_hole, episodes=4000) for has_hole in (True, False))
    found = [finding for finding in holed.findings if finding.kind == planted()[name].partition(",")[0]]
    assert found, [finding.text for finding in holed.findings]
    assert found[0].proof and found[0].id in holed.failure
    assert [finding.text for finding in sound.findings] == []
