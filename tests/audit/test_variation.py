"""Clocks, chance and memory are told apart by playing."""

import time
import uuid

import pytest

from rollmark.audit.outcome import PlayOutcome, Setting
from rollmark.audit.plans import Case
from rollmark.audit.run import Options, audit
from rollmark.audit.variation import with_variation
from tests.audit.support import awkward


def played(first, later=None, reward=0.0):
    replies = [{"observation": first}, {"observation": later or {}, "reward": reward}]
    return PlayOutcome(Case("{}", 0), replies=replies, rewards=[reward])


@pytest.mark.parametrize(
    ("one", "other", "is_random"),
    [
        (played({"x": time.time()}), played({"x": time.time() + 1}), False),
        (played({"x": str(uuid.uuid4())}), played({"x": str(uuid.uuid4())}), False),
        (played({"x": 4}), played({"x": 5}), False),
        (played({}, {"x": 0.031}), played({}, {"x": 0.002}), False),
        (played({"elapsed": 17}), played({"elapsed": 3}), True),
        (played({"x": "What is 17 plus 4?"}), played({"x": "What is 9 plus 30?"}), True),
        (played({}, {"x": "heads"}), played({}, {"x": "tails"}), True),
        (played({}, reward=1.0), played({}, reward=0.0), True),
    ],
)
def test_chance_is_told_from_clocks_and_ids_whatever_their_names(one, other, is_random):
    setting = with_variation(Setting(), [(one, other)], [(one, other)])
    assert (setting.is_random, setting.seeds_matter) == (is_random, False)
    assert setting.unsteady == (set() if is_random else {"observation.x"})


@pytest.mark.slow
def test_a_duration_is_neither_chance_nor_memory():
    report = audit(awkward("timed"), Options(episodes=500))
    assert (report.failure, report.setting.is_random) == ("", False)


@pytest.mark.slow
def test_a_question_that_ignores_the_seed_is_chance():
    report = audit(awkward("drawn"), Options(episodes=500))
    assert report.setting.is_random and "carry-over" not in report.failure


@pytest.mark.slow
def test_state_in_a_file_is_found_though_the_search_has_long_written_it():
    report = audit(awkward("diary"), Options(episodes=300))
    assert [finding.id for finding in report.findings] == ["carry-over:observation.noted:episodes"]
