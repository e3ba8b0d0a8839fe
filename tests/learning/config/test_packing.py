import math

from hypothesis import given
from hypothesis import strategies as st

from rollmark.learning.config.packing import Bundle, NodeResources, fits, leave_room, start_times


def trial(samplers, gpus=1):
    return [Bundle(1, gpus), *[Bundle(1)] * samplers]


def test_one_trial_no_longer_takes_the_cpus_of_the_only_gpu_node():
    nodes = [
        NodeResources("head", 96, 4),
        *[NodeResources("sampler", 96, 0)] * 4,
        NodeResources("last", 64, 0),
    ]
    trials, hours = [trial(124)] * 4, [1] * 4
    assert start_times(trials, hours, nodes) == [0, 1, 2, 3]
    assert start_times(leave_room(trials, nodes), hours, nodes) == [0] * 4


def test_a_trial_without_a_gpu_stays_off_the_gpu_node_only_if_others_need_it():
    nodes = [NodeResources("head", 8, 1), NodeResources("worker", 8, 0)]
    assert leave_room([trial(7, gpus=0)], nodes) == [trial(7, gpus=0)]
    assert start_times(leave_room([trial(7, gpus=0), trial(7)], nodes), [1, 1], nodes) == [0, 0]


def test_what_no_node_holds_never_starts_and_blocks_nothing():
    nodes = [NodeResources("a", 4, 1), NodeResources("b", 4, 1)]
    assert not fits(trial(0, gpus=2), nodes)
    assert start_times([trial(0, gpus=2), trial(7), trial(1)], [5] * 3, nodes) == [math.inf, 0, 5]


@given(st.integers(1, 8), st.integers(1, 12), st.lists(st.integers(1, 64), max_size=4), st.integers(0, 40))
def test_equal_trials_use_every_gpu_if_the_cpus_suffice(gpus, beside, others, samplers):
    nodes = [
        NodeResources("head", gpus * beside, gpus),
        *(NodeResources("other", cpus, 0) for cpus in others),
    ]
    trials, seconds = [trial(samplers)] * gpus, [1] * gpus
    starts = start_times(leave_room(trials, nodes), seconds, nodes)
    assert starts.count(0) >= start_times(trials, seconds, nodes).count(0)
    assert (starts == [0] * gpus) == (gpus * (1 + samplers) <= sum(node.cpus for node in nodes))
