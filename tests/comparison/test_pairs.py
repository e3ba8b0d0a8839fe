import random
from dataclasses import replace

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


NEW, SKIPPED = Sample("absent"), Sample("unfit", reason="no GPU")
CRASHED = replace(passed(a=1), status="failed")
RANDOM = [replace(passed(a=score), random_play={"a"}) for score in (1, 2)]
LEARNED = [replace(passed(a=score), floors={"a": floor}) for score, floor in ((5, 1), (9, 1), (9, 5))]


@pytest.mark.parametrize(
    ("base", "head", "rows", "count", "note"),
    [
        (passed(a=1, b=1, c=1), passed(a=0.9, b=2, c=0.1), "c worse!, a worse!, b better", 3, ""),
        (passed(a=1, b=1), passed(a=1, b=0.5), "b worse!, a undecided", 3, ""),
        (passed(a=1), passed(a=1), "a same", 18, ""),
        (passed(a=1), FAILED, "None worse!, a undecided!", 3, "3 runs of the head, and 0 of the base: boom"),
        (FAILED, passed(a=1), "a undecided, None better", 3, "not measured on the base"),
        (FAILED, FAILED, "None undecided!", 3, "3 of 3 runs of the head, and 3 of the base"),
        (passed(a=1), [passed(a=1), FAILED], "None worse!, a undecided!", 12, "6 of 12"),
        (passed(a=1), [passed(a=1)] * 14 + [CRASHED], "None undecided!, a same", 40, "2 of 40"),
        ([passed(a=1), CRASHED], [passed(a=1), CRASHED], "None undecided, a same", 18, "9 of 18"),
        (passed(), passed(), "None same", 18, "no metric with a direction"),
        (passed(MetricRule(), a=1), passed(MetricRule(), a=9), "None same", 18, "no metric with a direction"),
        (passed(MetricRule(max=50), a=1), passed(MetricRule(max=50), a=9), "a worse!", 3, ""),
        (passed(a=1), passed(a=None), "a worse!", 3, "NaN"),
        (passed(a=None), passed(a=None), "a undecided!", 3, "NaN"),
        (passed(a=1), passed(b=1), "a undecided!, b undecided", 3, "not measured on the head"),
        (passed(a=1), [passed(a=1), passed(a=1), passed()], "a undecided!", 3, "not measured in 1 of 3"),
        (NEW, passed(a=1), "None undecided", 0, "it is new, and passed"),
        (NEW, FAILED, "None worse!", 3, "it is new, and fails: boom"),
        (NEW, SKIPPED, "None undecided!", 0, "not run on the head: no GPU"),
        (SKIPPED, passed(a=1), "None undecided!", 0, "not run on the base: no GPU"),
        (passed(a=1), SKIPPED, "None undecided!", 0, "not run on the head: no GPU"),
        (passed(a=1), Sample("lost", reason="no capacity"), "None undecided!", 0, "no capacity"),
        (passed(a=1), replace(passed(a=1), skipped=("GPUs",)), "None undecided!, a same", 18, "skipped GPUs"),
        (RANDOM[0], RANDOM[1], "a undecided!", 3, "random play scores more"),
        (RANDOM[1], RANDOM[0], "a worse!", 3, ""),
        (LEARNED[0], LEARNED[1], "a better", 3, ""),
        (LEARNED[0], LEARNED[2], "a undecided!", 3, "random play scores more"),
    ],
)
def test_only_noise_and_what_is_new_pass_undecided(base, head, rows, count, note):
    """A row that fails the comparison has a "!"."""
    pairs = compare(base, head)
    found = pairs.rows()
    assert ", ".join(f"{row.metric} {row.verdict}{'!' if row.fails else ''}" for row in found) == rows
    assert len(pairs.samples) == count
    assert note in (found[0].note or "")


def test_an_accepted_loss_does_not_cut_the_other_metrics_short():
    head = [passed(a=0.5, b=1)] * 3 + [passed(a=0.5, b=0)] * 2
    rows = compare(passed(a=1, b=1), head, is_accepted=lambda row: row.metric == "a").rows()
    assert [row.verdict for row in rows] == ["worse", "worse"]


def test_too_few_pairs_for_a_verdict_do_not_pass():
    assert compare(passed(a=100), passed(a=1), max_pairs=2).rows()[0].fails


def test_many_pass_or_fail_tasks_seldom_give_a_false_verdict():
    rng = random.Random(3)

    def side(_):
        return passed(**{f"t{task}": rng.randrange(2) for task in range(100)})

    rows = [row for cap in (3, 5, 8) for row in compare(side, side, max_pairs=cap).rows()]
    assert {row.verdict for row in rows} <= {"same", "undecided"}


@pytest.mark.parametrize(
    "loosened", [MetricRule(direction="higher", min_change=0.9), MetricRule(direction="lower"), MetricRule()]
)
def test_a_change_cannot_loosen_the_rule_that_judges_it(loosened):
    [row] = compare(passed(a=1), passed(loosened, a=0.5)).rows()
    assert row.verdict == "worse"


def test_the_margin_is_the_metrics_own_and_units_are_converted():
    ms, s, rate = (
        MetricRule(direction="lower", unit=unit, min_change=0.2) for unit in ("ms", "s", "steps/s")
    )
    verdicts = [
        compare(passed(ms, a=1000), head).rows()[0]
        for head in (passed(s, a=1.1), passed(s, a=2), passed(rate, a=1000))
    ]
    assert [one.verdict for one in verdicts] == ["same", "worse", "undecided"]


def test_a_head_that_fails_is_worse_however_few_pairs_are_allowed():
    assert compare(passed(), FAILED, max_pairs=1).rows()[0].verdict == "worse"


def test_the_order_is_random_and_even():
    def order(seed):
        calls = []
        compare(*(lambda n, name=name: calls.append(name) or passed() for name in "bh"), seed)
        return "".join(calls[::2])

    orders = set(map(order, range(10)))
    assert len(orders) > 4
    assert all(one[n : n + 2] in ("bh", "hb") for one in orders for n in range(0, 8, 2))


def test_noise_is_undecided_and_hopeless_noise_ends_early():
    rng = random.Random(1)
    pairs = compare(*[lambda _: passed(a=rng.lognormvariate(0, 0.5))] * 2)
    [row] = pairs.rows()
    assert (row.verdict, row.estimate.reach > 0.2) == ("undecided", True)
    assert 12 <= len(pairs.samples) < 40 and not row.fails


def test_a_loss_is_seldom_called_the_same_and_no_change_seldom_worse():
    rng = random.Random(2)

    def verdicts(level):
        sides = [lambda _, one=one: passed(a=rng.gauss(one, 0.05)) for one in (1, level)]
        return [compare(*sides).rows()[0].verdict for _ in range(100)]

    assert verdicts(0.9).count("worse") >= 97
    assert verdicts(1).count("worse") <= 5
