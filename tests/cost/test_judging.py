import random

import pytest

from rollmark.cost.judging import fault_row, is_settled, start_row, time_rows
from rollmark.cost.leaks import memory_row
from rollmark.cost.measuring import TimedPair, TimedSide, suspects_in
from rollmark.cost.memory import Memory, held_memory
from rollmark.cost.player import Timing


def took(cpu, waiting=0.0):
    return Timing(cpu, waiting, 5, True, None)


def pairs(count, slowdown=0.0, noise=0.01, waiting=(0.0, 0.0), background=0.0, starts=(0.1, 0.1)):
    rng = random.Random(0)

    def side(cpu, waited, *rest):
        return TimedSide([took(cpu * rng.lognormvariate(0, noise), waited)] * 4, *rest)

    return [
        TimedPair(
            side(1, waiting[0], 0, starts[0]),
            side(1 + slowdown, waiting[1], background, starts[1]),
            [0.25] * 4,
        )
        for _ in range(count)
    ]


@pytest.mark.parametrize(
    "played, verdicts",
    [
        (pairs(12), ["same", "same"]),
        (pairs(5, noise=0.001), ["same", "same"]),
        (pairs(3, noise=0.001), ["undecided", "undecided"]),
        (pairs(8, slowdown=0.05), ["worse", "same"]),
        (pairs(8, background=0.4), ["worse", "same"]),
        (pairs(8, waiting=(0, 0.05), noise=0.001), ["same", "worse"]),
        (pairs(8, waiting=(-0.1, -0.05), noise=0.001), ["same", "worse"]),
        (pairs(12, slowdown=-0.1), ["better", "same"]),
    ],
)
def test_cpu_time_and_waiting_are_judged_apart(played, verdicts):
    assert [row.verdict for row in time_rows(played, is_last=False)] == verdicts


@pytest.mark.parametrize("played", [pairs(10, noise=0.2), pairs(2)])
def test_noise_that_could_hide_a_slowdown_fails(played):
    cpu, _ = time_rows(played, is_last=True)

    assert cpu.verdict == "undecided" and cpu.fails


@pytest.mark.parametrize("slowdown, noise, stops", [(0.024, 0.005, True), (0.02, 0.2, False)])
def test_it_stops_undecided_only_once_a_slowdown_is_ruled_out(slowdown, noise, stops):
    cpu, _ = time_rows(pairs(12, slowdown, noise), is_last=False)

    assert (cpu.verdict, is_settled(cpu)) == ("undecided", stops)


def test_an_episode_counts_by_its_share_of_the_workload():
    pair = TimedPair(TimedSide([took(1), took(1)]), TimedSide([took(1), took(11)]), [0.99, 0.01])

    assert time_rows([pair] * 5, is_last=False)[0].estimate.change == pytest.approx(0.1)


def test_the_episodes_that_slowed_most_are_suspects():
    surveyed = [(took(0.001), took(head)) for head in (0.001, 0.003, 0.0015, 0.05, 0.001, 0.001)]

    assert suspects_in(surveyed) == [3, 1]


@pytest.mark.parametrize("starts, fails", [((0.1, 0.3), True), ((0.01, 0.03), False), ((1, 1.1), False)])
def test_only_a_plainly_slower_start_fails(starts, fails):
    row = start_row(pairs(5, starts=starts))

    assert bool(row and row.fails) == fails


@pytest.mark.parametrize(
    "head, verdict",
    [
        ([Memory(1000, 0)] * 6, "worse"),
        ([Memory(0, 10**6)] * 6, "worse"),
        ([Memory(0, 0, 1)] * 6, "worse"),
        ([Memory(10**6, 10**6)] * 3 + [Memory(0, 0)] * 3, "same"),
    ],
)
def test_a_leak_is_growth_that_does_not_stop(head, verdict):
    assert memory_row([Memory(0, 0)] * 6, head).verdict == verdict


def test_one_new_crash_fails_unless_the_base_crashes_by_chance():
    played, crashed = took(1), Timing(1, 0, 0, False, "it raised")
    one_new = [(played, played)] * 48 + [(played, crashed)]

    assert fault_row(one_new).fails
    assert fault_row([*one_new, (crashed, crashed)]).fails
    assert fault_row([*one_new, (crashed, played)]) is None


@pytest.mark.parametrize("size", [100, 10_000])
def test_the_heap_has_small_objects_and_large_ones(size):
    before = held_memory().heap
    kept = [bytes(size) for _ in range(10**7 // size)]

    assert 1 <= (held_memory().heap - before) / sum(map(len, kept)) < 1.7
