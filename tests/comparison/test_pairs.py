import random

import pytest

from rollmark.comparison.pairs import Pairs, Sample
from rollmark.history.record import MetricRule

HIGHER = MetricRule(direction="higher")


def passed(rule=HIGHER, **metrics):
    return Sample("passed", metrics, dict.fromkeys(metrics, rule))


def compare(base, head, seed=0, **options):
    """A side is a sample, a list of them to repeat, or a function."""

    def side(given):
        return (
            given
            if callable(given)
            else lambda n: given[n % len(given)] if isinstance(given, list) else given
        )

    pairs = Pairs(**options)
    list(pairs.run(side(base), side(head), random.Random(seed)))
    return pairs


FAILED = Sample("failed", reason="boom")


@pytest.mark.parametrize(
    ("base", "head", "rows", "count", "note"),
    [
        (passed(a=1, b=1, c=1), passed(a=0.9, b=2, c=0.1), "c worse, a worse, b better", 3, ""),
        (
            passed(a=1),
            FAILED,
            "None worse, a undecided",
            3,
            "3 of 3 runs of the head, and 0 of the base: boom",
        ),
        (FAILED, passed(), "None better", 3, ""),
        (FAILED, FAILED, "None undecided", 3, "3 of 3 runs of the head, and 3 of the base"),
        (passed(a=1), [passed(a=1), FAILED], "None worse, a undecided", 12, "6 of 12"),
        (passed(), passed(), "None undecided", 3, "no metric with a direction"),
        (
            passed(MetricRule(), a=1),
            passed(MetricRule(), a=9),
            "None undecided",
            3,
            "no metric with a direction",
        ),
        (passed(MetricRule(max=50), a=1), passed(MetricRule(max=50), a=9), "a worse", 3, ""),
        (passed(a=1), passed(a=None), "a worse", 3, "NaN"),
        (passed(a=1), passed(b=1), "a undecided, b undecided", 3, "not measured on the head"),
        (passed(a=1), [passed(a=1), passed(a=1), passed()], "a undecided", 3, "not measured in 1 of 3"),
        (Sample("unfit", reason="new"), passed(a=1), "None undecided", 0, "not run on the base: new"),
        (Sample("unfit", reason="new"), FAILED, "None worse", 3, "not run on the base: new; it fails: boom"),
        (passed(a=1), Sample("unfit", reason="no GPU"), "None undecided", 0, "not run on the head: no GPU"),
        (passed(a=1), Sample("lost", reason="no capacity"), "None undecided", 0, "no capacity"),
        (
            passed(a=1),
            Sample("passed", {"a": 1}, {"a": HIGHER}, skipped=("two GPUs",)),
            "None undecided, a same",
            3,
            "skipped two GPUs",
        ),
    ],
)
def test_what_was_not_measured_is_never_the_same(base, head, rows, count, note):
    pairs = compare(base, head)
    findings = pairs.findings()
    assert ", ".join(f"{one.metric} {one.estimate.verdict}" for one in findings) == rows
    assert len(pairs.samples) == count
    assert note in (findings[0].note or "")


@pytest.mark.parametrize(
    "loosened", [MetricRule(direction="higher", min_change=0.9), MetricRule(direction="lower"), MetricRule()]
)
def test_a_change_cannot_loosen_the_rule_that_judges_it(loosened):
    [finding] = compare(passed(a=1), passed(loosened, a=0.5)).findings()
    assert finding.estimate.verdict == "worse"


def test_the_margin_is_the_metrics_own_and_units_are_converted():
    ms, s, rate = (
        MetricRule(direction="lower", unit=unit, min_change=0.2) for unit in ("ms", "s", "steps/s")
    )
    verdicts = [
        compare(passed(ms, a=1000), head).findings()[0]
        for head in (passed(s, a=1.1), passed(s, a=2), passed(rate, a=1000))
    ]
    assert [one.estimate.verdict for one in verdicts] == ["same", "worse", "undecided"]


def test_a_head_that_fails_is_worse_however_few_pairs_are_allowed():
    assert compare(passed(), FAILED, max_pairs=1).findings()[0].estimate.verdict == "worse"


def test_the_order_is_random_and_even():
    def order(seed):
        calls = []
        compare(*(lambda n, name=name: calls.append(name) or passed() for name in "bh"), seed, patience=8)
        return "".join(calls[::2])

    orders = set(map(order, range(10)))
    assert len(orders) > 4
    assert all(one[n : n + 2] in ("bh", "hb") for one in orders for n in range(0, 8, 2))


def test_noise_is_undecided_and_hopeless_noise_ends_early():
    rng = random.Random(1)
    pairs = compare(*[lambda _: passed(a=rng.lognormvariate(0, 0.5))] * 2)
    [finding] = pairs.findings()
    assert (finding.estimate.verdict, finding.estimate.reach > 0.2) == ("undecided", True)
    assert 12 <= len(pairs.samples) < 40


def test_a_loss_is_seldom_called_the_same_and_no_change_seldom_worse():
    rng = random.Random(2)

    def verdicts(level):
        sides = [lambda _, one=one: passed(a=rng.gauss(one, 0.05)) for one in (1, level)]
        return [compare(*sides).findings()[0].estimate.verdict for _ in range(100)]

    assert verdicts(0.9).count("worse") >= 97
    assert verdicts(1).count("worse") <= 5
