"""What a record says of the cluster that its test ran on."""

from rollmark.clusters.local.scaling import this_machine
from rollmark.history.record import ClusterFacts, Size
from rollmark.runner.lease import Lease
from rollmark.suite.shape import ClusterShape, Totals


def cluster_facts(shape: ClusterShape, lease: Lease, live: Totals) -> ClusterFacts:
    requested = shape.minimum if shape.template else None
    if lease.capabilities.on_this_machine:
        hardware = f"{live} on {this_machine().cpus} cores"
    elif lease.owned:
        # From the template, since nodes may still be joining.
        groups = (f"{one.min_nodes}×{one.instance_type or f'{one.cpus:g} CPUs'}" for one in shape.groups)
        hardware = " + ".join(groups)
    else:
        hardware = str(live)
    smaller = requested is not None and any(have < want for have, want in zip(live, requested, strict=True))
    return ClusterFacts(
        **live._asdict(),
        target=lease.cluster.kind,
        hardware=f"{lease.cluster.kind}: {hardware}",
        template=shape.template,
        requested=Size(**requested._asdict()) if requested else None,
        scaled_down=lease.capabilities.scales_down and smaller,
    )
