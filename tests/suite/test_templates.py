import pytest
from moto.ec2.models.instance_types import INSTANCE_TYPES

from rollmark.errors import UsageError
from rollmark.suite.instances import hardware_of
from rollmark.suite.templates import load_shape


def test_the_older_schema(write, monkeypatch):
    monkeypatch.setenv("WORKERS", "2")
    shape = load_shape(
        write(
            "t.yaml",
            """
            cloud_id: {{ env["UNSET"] }}
            region: {{ env["UNSET"] | default("eu-west-1") }}
            max_workers: 5
            idle_termination_minutes: 2
            head_node_type: {name: head, instance_type: g3.16xlarge, resources: {cpu: 0}}
            worker_node_types:
              - instance_type: m5.xlarge
                min_workers: {{ env["WORKERS"] }}
                max_workers: 9
                use_spot: true
                resources: {custom_resources: {sampler: 1}}
            aws: {BlockDeviceMappings: []}
            """,
        )
    )
    assert (shape.minimum, shape.maximum, shape.region) == ((3, 8, 4), (6, 20, 4), "eu-west-1")
    assert shape.idle_minutes == 2
    [workers] = shape.workers
    assert (workers.spot, workers.resources, workers.aws) == (
        True,
        {"sampler": 1},
        {"BlockDeviceMappings": []},
    )


def test_the_newer_schema_and_pod_resources(write):
    text = """
        head_node: {resources: {limits: {cpu: 1500m, memory: 4Gi}}}
        worker_nodes:
          - {instance_type: r5.large, min_nodes: 2, max_nodes: 2, market_type: SPOT, resources: {GPU: 4}}
          - {instance_type: n1-standard-16-nvidia-tesla-t4-2, min_nodes: 1, max_nodes: 1, labels: {a: 1}}
    """
    shape = load_shape(write("t.yaml", text))
    assert shape.minimum == (4, 21.5, 10)
    assert [(group.spot, group.labels) for group in shape.workers] == [(True, {}), (False, {"a": "1"})]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("region: x", "t.yaml:1: missing key 'head_node_type'"),
        ("a: 1\nb: {{ 1 +", "t.yaml:2: not a valid Jinja template"),
        ("a: 1\nb: {{ env.__class__.__mro__ }}", "t.yaml:2: cannot be rendered: access to attribute"),
        ("{% include '/etc/hostname' %}", "cannot be rendered"),
        (
            "a: 1\n{{ 'a' | center(10**12) }}",
            "t.yaml:2: cannot be rendered: it needs more than the limit of 512",
        ),
        ("{% set n = range(99999) %}{% for a in n %}{% for b in n %}{% endfor %}{% endfor %}", "1 s of CPU"),
        ("{% for a in range(99999) %}{{ 'a' * 999 }}{% endfor %}", "limit of 16 MiB"),
        (
            "head_node: {instance_type: m5.large}\nworker_nodes: [{min_nodes: 3, max_nodes: 2}]",
            ":2: min_nodes",
        ),
        ("head_node: {instance_typ: m5.large}", "did you mean 'instance_type'"),
    ],
)
def test_a_bad_template_is_explained(write, text, message):
    with pytest.raises(UsageError) as error:
        load_shape(write("t.yaml", text))
    assert message in str(error.value)


def test_a_template_may_loop_and_sees_the_runners_variables(write, monkeypatch):
    monkeypatch.setenv("GROUP", "café")
    group = "- {name: {{ env.GROUP ~ n }}, resources: {CPU: {{ 2 ** n }}}, max_nodes: 2, labels: {a: }}"
    head = "max_workers: 3\nhead_node: {resources: {CPU: 1}}\nworker_nodes:\n"
    shape = load_shape(write("t.yaml", head + "{% for n in range(3) %}" + group + "\n{% endfor %}"))
    assert [group.name for group in shape.workers] == ["café0", "café1", "café2"]
    assert shape.maximum == (4, 1 + 4 + 4 + 2, 0)


def test_the_catalogue_agrees_with_ec2s_own_descriptions():
    families = ("m5", "m6", "m7", "c4", "c5", "c6", "c7", "r5", "r6", "r7", "t2", "t3", "i3", "g", "p")
    described = {
        name: (facts["VCpuInfo"]["DefaultVCpus"], sum(gpu["Count"] for gpu in gpus.get("Gpus", [])))
        for name, facts in INSTANCE_TYPES.items()
        for gpus in [facts.get("GpuInfo", {})]
        if name.startswith(families)
        and not name.startswith(("g6f", "gr6f"))  # shares of a GPU count as 0 there
    }
    assert len(described) > 300
    assert {name: size for name, size in described.items() if hardware_of(name) != size} == {}
