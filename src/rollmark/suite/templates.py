"""Reads a compute template, in Ray's older or newer schema, into a cluster shape."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, SkipValidation

from rollmark.errors import UsageError
from rollmark.files.models import Text, TextOrEmpty, parse_model, place_of
from rollmark.files.scalars import as_text, plain
from rollmark.files.yaml_file import merge
from rollmark.suite.entry import Block, Inert
from rollmark.suite.instances import hardware_of, suggest_type
from rollmark.suite.jinja import read_template
from rollmark.suite.shape import ClusterShape, NodeGroup

MAX_NODES = 10_000
MAX_GROUPS = 1000
DEFAULT_MAX_NODES = 10  # for a group that states no maximum
Count = Annotated[NonNegativeInt, Field(le=MAX_NODES)]


class ProviderExtras(Block):
    aws: dict[str, Any] = {}
    aws_advanced_configurations: dict[str, Any] = {}
    aws_advanced_configurations_json: dict[str, Any] = {}
    advanced_configurations_json: dict[str, Any] = {}
    advanced_instance_config: dict[str, Any] = {}
    # Each back end checks its own keys. They stay as they were read, with their lines.
    backends: dict[Text, SkipValidation[dict[str, Any]]] = {}
    gcp_advanced_configurations_json: Inert = None
    flags: Inert = None

    def aws_arguments(self) -> dict[str, Any]:
        older = {**self.aws, **self.aws_advanced_configurations, **self.aws_advanced_configurations_json}
        merged = {**older, **self.advanced_configurations_json, **self.advanced_instance_config}
        # The newer keys also carry other clouds' settings, whose names are not capitalised.
        return {key: _for_ec2(value, key) for key, value in merged.items() if key[:1].isupper()}


def _for_ec2(written: Any, key: str) -> Any:
    """It takes a tag as text alone, and a volume's size as a number alone."""
    if isinstance(written, list):
        return [_for_ec2(item, key) for item in written]
    if isinstance(written, dict):
        return {name: _for_ec2(item, name) for name, item in written.items()}
    if key in ("VolumeSize", "Iops", "Throughput") and str(written).isdecimal():
        return int(written)
    return as_text(written) if key in ("Key", "Value") else plain(written)


class NodeType(ProviderExtras):
    name: Text | None = None
    instance_type: Text | None = None
    resources: dict[Text, NonNegativeFloat | dict[Text, Text] | None] = {}
    labels: dict[Text, TextOrEmpty] = {}
    min_workers: Count | None = None
    max_workers: Count | None = None
    min_nodes: Count | None = None
    max_nodes: Count | None = None
    use_spot: bool = False
    market_type: Literal["ON_DEMAND", "SPOT", "PREFER_SPOT"] = "ON_DEMAND"
    fallback_to_ondemand: Inert = None


class Template(ProviderExtras):
    head_node_type: NodeType | None = None
    head_node: NodeType | None = None
    worker_node_types: list[NodeType] = Field([], max_length=MAX_GROUPS)
    worker_nodes: list[NodeType] = Field([], max_length=MAX_GROUPS)
    max_workers: Count | None = None
    region: Text | None = None
    allowed_azs: list[Text] = []
    zones: list[Text] = []
    idle_termination_minutes: NonNegativeFloat | None = None
    cloud: Inert = None
    cloud_id: Inert = None
    cloud_resource: Inert = None
    min_resources: Inert = None
    max_resources: Inert = None
    autoscaler_version: Inert = None
    auto_select_worker_config: Inert = None
    enable_cross_zone_scaling: Inert = None


def load_shape(path: Path, inert_keys: set[str] | None = None) -> ClusterShape:
    written = read_template(path)
    template = parse_model(Template, written, f"{path}:1")
    head_key = "head_node" if template.head_node else "head_node_type"
    workers_key = "worker_nodes" if template.worker_nodes else "worker_node_types"
    if getattr(template, head_key) is None:
        raise UsageError(f"{path}:1: missing key 'head_node_type' (or 'head_node')")
    nodes: dict[tuple[str | int, ...], NodeType] = {(head_key,): getattr(template, head_key)}
    nodes |= {(workers_key, number): node for number, node in enumerate(getattr(template, workers_key))}
    groups: list[NodeGroup] = []
    problems = []
    for number, (where, node) in enumerate(nodes.items()):
        try:
            groups.append(_node_group(node, number, template, taken={group.name for group in groups}))
        except _BadKey as error:
            problems.append(f"{place_of(written, [*where, error.args[0]], path)}: {error.args[1]}")
    if problems:
        raise UsageError(*problems)
    head, *workers = groups
    least, most = sum(group.min_nodes for group in workers), sum(group.max_nodes for group in workers)
    if inert_keys is not None:
        inert_keys.update(*(block.inert_keys() for block in (template, *nodes.values())))
    # Ray's own templates sometimes cap the cluster below its groups' minimum, which then wins.
    max_workers = most if template.max_workers is None else max(least, min(most, template.max_workers))
    zones = tuple(zone for zone in template.zones or template.allowed_azs if zone != "any")
    idle_minutes = template.idle_termination_minutes
    return ClusterShape(head, tuple(workers), max_workers, path.name, template.region, zones, idle_minutes)


class _BadKey(Exception):
    """Holds the key and the problem."""


def _node_group(node: NodeType, number: int, template: Template, taken: set[str]) -> NodeGroup:
    least = node.min_nodes or node.min_workers or 0
    limits = (node.max_nodes, node.max_workers, max(least, template.max_workers or DEFAULT_MAX_NODES))
    most = next(limit for limit in limits if limit is not None)
    if least > most:
        key = "min_nodes" if node.min_nodes else "min_workers"
        raise _BadKey(key, f"{key} ({least}) is above the group's maximum ({most})")
    name = node.name or (f"worker-{number}" if number else "head")
    tables = {key: value for key, value in node.resources.items() if isinstance(value, dict)}
    numbers = {key: value for key, value in node.resources.items() if isinstance(value, int | float)}
    custom = {key: _amount(value) for key, value in tables.pop("custom_resources", {}).items()}
    if unknown := tables.keys() - {"limits", "requests"}:
        raise _BadKey("resources", f"resources.{min(unknown)} must be a number")
    pod = {**tables.get("requests", {}), **tables.get("limits", {})}
    cpus = _pop_amount(numbers, "CPU", pod.get("cpu"))
    gpus = _pop_amount(numbers, "GPU", pod.get("nvidia.com/gpu"))
    hardware = hardware_of(node.instance_type) if node.instance_type else None
    if hardware:
        cpus = hardware.cpus if cpus is None else cpus
        gpus = hardware.gpus if gpus is None else gpus
    if cpus is None:
        raise _BadKey("instance_type", _unsized(node.instance_type))
    return NodeGroup(
        name=f"{name}-{number}" if name in taken else name,
        cpus=cpus,
        gpus=gpus or 0,
        min_nodes=least if number else 1,
        max_nodes=most if number else 1,
        instance_type=node.instance_type,
        spot=node.use_spot or node.market_type != "ON_DEMAND",
        resources={key: value for key, value in (numbers | custom).items() if key not in _MEMORY_KEYS},
        labels=node.labels,
        aws={**template.aws_arguments(), **node.aws_arguments()},
        pod_resources=tables,
        backends={
            **template.backends,
            **{kind: merge(template.backends.get(kind), keys) for kind, keys in node.backends.items()},
        },
    )


_MEMORY_KEYS = ("memory", "object_store_memory")  # Ray measures these itself


def _pop_amount(numbers: dict[str, float], key: str, pod_value: str | None) -> float | None:
    given = [numbers.pop(spelling) for spelling in (key, key.lower()) if spelling in numbers]
    if given:
        return given[0]
    return None if pod_value is None else _amount(pod_value)


def _amount(text: str) -> float:
    try:
        return float(text.removesuffix("m")) / (1000 if text.endswith("m") else 1)
    except ValueError:
        raise _BadKey("resources", f"resources: {text!r} is not an amount") from None


def _unsized(instance_type: str | None) -> str:
    if instance_type is None:
        return "a node needs an 'instance_type', or 'resources: {CPU: …}'"
    hint = suggest_type(instance_type) or "; if it exists, give its size as 'resources: {CPU: …, GPU: …}'"
    return f"unknown instance type {instance_type!r}{hint}"
