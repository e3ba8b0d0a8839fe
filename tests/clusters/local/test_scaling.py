from hypothesis import given
from hypothesis import strategies as st

from rollmark.clusters.local.scaling import Machine, scale_down
from rollmark.suite.shape import ClusterShape, NodeGroup

counts = st.integers(0, 12)
groups = st.builds(
    lambda cpus, gpus, least, more: NodeGroup("w", cpus, gpus, least, least + more),
    counts,
    counts,
    counts,
    counts,
)
machines = st.builds(
    Machine, st.integers(1, 64), st.lists(st.just("0"), max_size=4).map(tuple), st.integers(1, 8)
)


@given(counts, st.lists(groups, max_size=3), machines)
def test_nodes_are_kept_up_to_the_cap_and_gpus_are_never_pretended(head_gpus, workers, machine):
    shape = ClusterShape(
        NodeGroup("head", 4, head_gpus), tuple(workers), sum(one.max_nodes for one in workers)
    )
    scaled = scale_down(shape, machine)
    assert scaled.minimum.nodes == min(shape.minimum.nodes, machine.max_nodes)
    assert scaled.maximum.nodes == min(shape.maximum.nodes, machine.max_nodes)
    assert scaled.maximum.gpus <= min(len(machine.gpu_ids), shape.maximum.gpus)
    assert scaled.minimum.cpus <= shape.minimum.cpus
