from itertools import permutations

from hypothesis import given
from hypothesis import strategies as st

from rollmark.clusters.placement import place, spare_nodes
from rollmark.clusters.ssh.hosts import SshHost
from tests.clusters.builders import shapes

sizes = st.lists(st.tuples(st.integers(1, 5), st.integers(0, 3)), max_size=6)


def holds(host, group):
    return host.cpus >= group.cpus and host.gpus >= group.gpus


@given(shapes(), sizes)
def test_a_fit_is_found_exactly_when_one_exists(shape, sizes):
    hosts = [SshHost(f"host{number}", cpus=cpus, gpus=gpus) for number, (cpus, gpus) in enumerate(sizes)]
    needed = [group for group in shape.groups for _ in range(group.min_nodes)]

    placed = place(shape, hosts)

    assert bool(placed) == any(all(map(holds, order, needed)) for order in permutations(hosts, len(needed)))
    if placed:
        used = [host for own in placed for host in own]
        assert len(set(used)) == len(used) <= shape.maximum.nodes
        for group, own in zip(shape.groups, placed, strict=True):
            assert group.min_nodes <= len(own) <= group.max_nodes
            assert all(holds(host, group) for host in own)


@given(shapes())
def test_spare_nodes_fill_the_cluster_to_its_limit(shape):
    spare = list(spare_nodes(shape))

    assert shape.minimum.nodes + len(spare) == shape.maximum.nodes
    assert all(spare.count(group) <= group.max_nodes - group.min_nodes for group in shape.workers)
