"""The rule, and what the detector makes of its outcomes. Nothing is run."""

import random
from itertools import cycle

import pytest

from rollmark.comparison.pairs import Sample
from rollmark.comparison.settling import MAX_PAIRS, MAX_RERUNS, Settling, Stopped
from rollmark.comparison.suspects import suspect_of
from rollmark.history.detection.detector import detect
from rollmark.history.detection.findings import Reruns
from rollmark.history.record import MetricRule
from tests.history.support import steady

RULE = MetricRule(direction="higher")


def suspect(values, metric="speed", rule=RULE):
    before, now = (detect(nights, rule.direction) for nights in (values[:-1], values))
    return suspect_of(metric, rule, values, before, now)


class Side:
    def __init__(self, **metrics):
        self.metrics, self.runs = {name: cycle(values) for name, values in metrics.items()}, 0

    def __call__(self):
        self.runs += 1
        return Sample("passed", {name: next(values) for name, values in self.metrics.items()})


def settle(suspects, head, base):
    return Settling(suspects, head, lambda _: base, random.Random(0)).run()


@pytest.mark.parametrize("direction", ["higher", "lower"])
@pytest.mark.parametrize(
    ("head", "base", "end"),
    [
        ([0, 1, -1], [0], "noise"),
        ([20, 21, 19], [0, 1], "confirmed"),
        ([20, 21, 19], [20, 19], "shared"),
        ([20, 21, 19], None, "shared"),
        ([60, -60, 20, -45], [-60, 60, -40], "undecided"),
        ([-30], [-30], "undecided"),  # a warm cluster is faster than any night, so it cannot clear one
    ],
)
def test_each_end(direction, head, base, end):
    def side(losses):
        return losses and Side(speed=[100 + (loss if direction == "lower" else -loss) for loss in losses])

    found = suspect([*steady(30), side([20])().metrics["speed"]], rule=MetricRule(direction=direction))
    head, base = side(head), side(base)
    [settled] = settle([found], head, base)
    assert settled.end == end
    assert head.runs <= MAX_RERUNS + MAX_PAIRS
    assert not base or (base.runs == 0) == (end == "noise")


def test_a_drop_under_the_usual_margin_is_confirmed_where_the_noise_is_small():
    [settled] = settle([suspect([100.0] * 20 + [97.0])], Side(speed=[97]), Side(speed=[100]))
    assert (settled.end, settled.change) == ("confirmed", pytest.approx(-0.03))


def test_several_metrics_share_their_runs():
    suspects = [suspect([*steady(30), 80], name) for name in "abc"]
    head, base = Side(a=[100], b=[80], c=[80]), Side(a=[100], b=[100], c=[80])
    assert [one.end for one in settle(suspects, head, base)] == ["noise", "confirmed", "shared"]
    assert base.runs == 3


def test_runs_that_cannot_be_had_settle_nothing():
    def stopped():
        raise Stopped("it was interrupted")

    for head, base, cause in [
        (stopped, None, "interrupted"),
        (lambda: Sample("lost", reason="no capacity"), None, "no capacity"),
        (Side(speed=[80]), lambda: Sample("unfit", reason="no such test"), "no such test"),
        (Side(speed=[80]), lambda: Sample("failed"), "not measured on the base"),
    ]:
        [settled] = settle([suspect([*steady(30), 80])], head, base)
        assert (settled.end, cause in settled.detail) == ("undecided", True)


def test_what_is_suspect():
    alarmed = steady(20) + steady(9, 80)
    two_modes = [value * (0.5 if night % 4 == 1 else 1) for night, value in enumerate(steady(42))]
    for values in ([*steady(30), 100], [*steady(30), 130], [*steady(7), 50], [*alarmed, 79], two_modes):
        assert not suspect(values)
    assert suspect([*alarmed, 60]).usual == pytest.approx(80, abs=1)


def test_the_last_good_night_is_further_back_for_a_shallow_drop():
    assert suspect([*steady(29), 100, 80]).look_back([80]) == (1, 1)
    assert suspect([*steady(29), 80, 80]).look_back([80]) == (2, 2)
    assert suspect([*steady(29), 99.2, 97.5]).look_back([97.5])[0] > 2


def raised(values, reruns=None, **keys):
    return [(one.raised, one.outcome) for one in detect(values, "higher", reruns=reruns, **keys).shifts]


def test_a_confirmed_drop_is_one_alarm_that_closes_like_any():
    reruns = Reruns({30: (30, 80.0)})
    assert raised([*steady(30), 80]) == []
    assert raised([*steady(30), 50, *steady(20, 80)], reruns) == [(30, None)]
    assert raised([*steady(30), 80, *steady(8)], reruns) == [(30, "recovered")]
    assert raised([*steady(30), *steady(20, 80)], reruns, accepted={30: 80}) == [(30, "accepted")]


@pytest.mark.parametrize(
    ("values", "delay"),
    [(steady(40) + steady(20, 80), 0), (steady(40) + [97.7] * 20, 2), ([100.0] * 40 + [80.0] * 20, 1)],
)
def test_a_lasting_drop_raises_its_alarm_although_every_night_is_noted_as_noise(values, delay):
    [(plain, _)] = raised(values)
    assert raised(values, Reruns(noise=set(range(40, 60)))) == [(plain + delay, None)]


def test_noise_clears_a_warning_and_a_false_alarm():
    assert detect([*steady(30), 80], "higher", reruns=Reruns(noise={30})).state == "ok"
    dip = [100.0] * 20 + [80.0] + [100.0] * 5
    assert (raised(dip), raised(dip, Reruns(noise={20}))) == ([(20, "recovered")], [])


def test_noise_is_cleared_where_a_night_is_many_repeats():
    values = [100.0] * 20 + [80.0]
    found = suspect_of("speed", RULE, values, detect(values[:-1], "higher"), detect(values, "higher"), 5)
    assert [one.end for one in settle([found], Side(speed=[100]), Side(speed=[100]))] == ["noise"]


def test_noise_delays_no_alarm_once_a_night_was_found_to_be_shared():
    values = steady(40) + [97.7] * 20
    assert raised(values, Reruns(noise=set(range(41, 60)), shared={40})) == raised(values)
