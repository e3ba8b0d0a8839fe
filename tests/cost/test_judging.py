import random

import pytest

from rollmark.cost.judging import fault_row, memory_row, time_rows
from rollmark.cost.measuring import TimedPair
from rollmark.cost.player import Memory, Timing


def pairs(count, slowdown=0.0, noise=0.01, waiting=0.0):
    rng = random.Random(0)

    def side(cpu, waited):
        return [Timing(cpu * rng.lognormvariate(0, noise), waited, 5, True, None)] * 4

    return [TimedPair(side(1, 0), side(1 + slowdown, waiting), True) for _ in range(count)]


@pytest.mark.parametrize(
    "played, verdicts",
    [
        (pairs(12), ["same", "same"]),
        (pairs(5), ["undecided", "undecided"]),
        (pairs(8, slowdown=0.05), ["worse", "same"]),
        (pairs(8, waiting=0.05, noise=0.001), ["same", "worse"]),
        (pairs(12, slowdown=-0.1), ["better", "same"]),
    ],
)
def test_cpu_time_and_waiting_are_judged_apart(played, verdicts):
    assert [row.verdict for row in time_rows(played, is_last=False)] == verdicts


@pytest.mark.parametrize("played", [pairs(10, noise=0.2), pairs(2)])
def test_noise_that_could_hide_a_slowdown_fails(played):
    cpu, _ = time_rows(played, is_last=True)

    assert cpu.verdict == "undecided" and cpu.fails


@pytest.mark.parametrize(
    "head, verdict",
    [
        ([Memory(1000, 0)] * 6, "worse"),
        ([Memory(0, 10**6)] * 6, "worse"),
        ([Memory(10**6, 10**6)] * 3 + [Memory(0, 0)] * 3, "same"),
    ],
)
def test_a_leak_is_growth_that_does_not_stop(head, verdict):
    assert memory_row([Memory(0, 0)] * 6, head).verdict == verdict


def test_one_new_crash_fails_unless_the_base_crashes_as_often():
    played, crashed = Timing(1, 0, 5, True, None), Timing(1, 0, 0, False, "it raised")

    assert fault_row([TimedPair([played] * 50, [played] * 49 + [crashed], True)]).fails
    assert fault_row([TimedPair([crashed] + [played] * 49, [played] * 49 + [crashed], True)]) is None
