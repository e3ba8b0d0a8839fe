"""What a record says of the cluster that its test ran on."""

from rollmark.clusters.local.scaling import this_machine
from rollmark.clusters.ray_api import RayNode, live_totals
from rollmark.history.record import ClusterFacts, Size
from rollmark.runner.lease import Lease
from rollmark.suite.plan import PlannedTest


def cluster_facts(test: PlannedTest, lease: Lease, nodes: list[RayNode]) -> ClusterFacts:
    shape, kind, live = test.shape, lease.cluster.kind, live_totals(nodes)
    requested = shape.minimum if shape.template else None
    if lease.capabilities.on_this_machine:
        hardware = f"{live}{_gpu_models(nodes)} on {this_machine().cpus} cores"
    elif lease.owned and not lease.capabilities.fixed_allocation:
        # From the template, since nodes may still be joining.
        groups = (f"{one.min_nodes}×{one.instance_type or f'{one.cpus:g} CPUs'}" for one in shape.groups)
        hardware = " + ".join(groups)
    else:
        hardware = f"{live}{_gpu_models(nodes)}"
    smaller = requested is not None and any(have < want for have, want in zip(live, requested, strict=True))
    scaled_down = lease.capabilities.scales_down and smaller
    # A class never joins a trial on a laptop to the series of the real cluster.
    named = test.hardware and test.hardware + (", scaled down" if scaled_down else "")
    return ClusterFacts(
        **live._asdict(),
        target=kind,
        hardware=f"{kind}: {named or hardware}",
        machines=hardware if named else None,
        template=shape.template,
        requested=Size(**requested._asdict()) if requested else None,
        scaled_down=scaled_down,
    )


def _gpu_models(nodes: list[RayNode]) -> str:
    """Speeds on two models of GPU must not share a series. An instance type implies its model."""
    models = sorted({node.gpu_model for node in nodes if node.alive and node.gpus and node.gpu_model})
    return f" ({', '.join(models)})" if models else ""


def with_processor(facts: ClusterFacts, processor: str | None) -> ClusterFacts:
    """The CPU model is known only once the job has run. It starts a new series unless a class is named."""
    field = "machines" if facts.machines else "hardware"
    return facts.model_copy(update={field: f"{getattr(facts, field)}, {processor}"})
