import random
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollmark.comparison.pairs import Sample
from rollmark.comparison.search import Search
from tests.comparison.test_pairs import passed

UNFIT = Sample("unfit", reason="no suite")
FAILS = Sample("failed", failure="assertion")
BROKEN = Sample("failed", failure="syntax")


def search(line, metric="a", seed=0):
    """Each commit is a level, a sample, or a function of the pair's number that gives one."""

    def measure(commit, pair):
        given = line[int(commit)]
        given = given(pair) if callable(given) else given
        return given if isinstance(given, Sample) else passed(a=given)

    found = Search(list(map(str, range(len(line)))), "0", measure, metric, rng=random.Random(seed))
    found.run()
    return found


@given(st.integers(1, 20), st.integers(1, 20), st.sets(st.integers(1, 38), max_size=6), st.booleans())
def test_the_culprit_is_named_unless_commits_that_cannot_run_hide_it(good, bad, unfit, is_failure):
    line = [100] * good + [FAILS if is_failure else 80] * bad
    unfit = {place for place in unfit if place < len(line) - 1}
    for place in unfit:
        line[place] = BROKEN if place % 2 else UNFIT
    found = search(line, None if is_failure else "a")
    assert str(good) in found.suspects
    if unfit & {good - 1, good}:
        assert found.end == "skipped"
        assert set(map(int, found.suspects[:-1])) <= unfit
    else:
        assert (found.end, len(found.suspects)) == ("found", 1)


@pytest.mark.parametrize(
    ("line", "metric", "end"),
    [
        ([100] * 8, "a", "not_reproduced"),
        ([100] * 8, None, "not_reproduced"),
        ([80] * 4 + [100] * 4, "a", "not_reproduced"),
        ([FAILS] * 8, None, "not_reproduced"),
        ([UNFIT, 100, FAILS], None, "cannot_run"),
        ([100, 80], "typo", "cannot_run"),
        ([100, 100, FAILS], "a", "cannot_run"),
        (list(range(100, 70, -1)), "a", "unverified"),
    ],
)
def test_no_commit_is_named_that_was_not_shown_to_be_the_cause(line, metric, end):
    assert search(line, metric).end == end


def test_of_two_steps_one_is_named_with_its_own_size():
    found = search([100] * 3 + [90] * 3 + [80] * 3)
    assert (found.suspects, found.step.estimate.change) == (["3"], pytest.approx(-0.1))


def test_with_no_metric_named_the_worst_is_followed():
    found = search([passed(a=1, b=1), passed(a=0.9, b=1), passed(a=0.9, b=0.5)], None)
    assert (found.metric, found.suspects) == ("b", ["2"])


def test_a_metric_that_turns_to_nan_is_bisected_like_a_failure():
    assert search([1] * 5 + [None] * 3).suspects == ["5"]


@pytest.mark.parametrize("seed", range(5))
def test_noise_and_flakiness_do_not_mislead_it(seed):
    rng = random.Random(seed)
    noisy = search([lambda _: rng.gauss(100, 4)] * 11 + [lambda _: rng.gauss(90, 4)] * 6, seed=seed)
    flaky = search([1] * 11 + [lambda _: FAILS if rng.random() < 0.4 else 1] * 6, None, seed)
    assert [(one.end, one.suspects) for one in (noisy, flaky)] == [("found", ["11"])] * 2


@pytest.mark.parametrize("spared", [10, 3])
def test_every_pair_has_a_seed_of_its_own(spared):
    seeds = []

    def fragile(seed):
        seeds.append(seed)
        return (200 + seed % 7) * (0.7 if seed % spared else 1)

    found = search([lambda seed: 200 + seed % 7] * 5 + [fragile] * 4)
    assert (found.end, found.suspects) == ("found", ["5"])
    assert len(set(seeds)) == len(seeds)


def test_the_partial_numbers_of_a_crash_are_not_taken_for_the_drop():
    crash = replace(passed(a=40), status="failed", failure="KeyError", crashed=True)
    found = search([100] * 3 + [crash] * 3 + [100] * 2 + [80] * 2)
    assert (found.end, found.suspects) == ("found", ["8"])
    # A script that fails for its low number, as at the bad end, has measured it.
    assert search([100] * 3 + [crash] * 3).suspects == ["3"]


def test_a_nightly_metric_is_bisected_by_its_stand_in():
    good, bad = (replace(passed(mean=mean), stand_ins={"steps_to_pass": "mean"}) for mean in (100, 70))
    found = search([good] * 3 + [bad] * 2, "steps_to_pass")
    assert (found.end, found.metric, found.suspects) == ("found", "mean", ["3"])
