"""The keys that a back end adds to a template, with Slurm's as the example."""

import pytest

from rollmark.clusters.slurm.plan import slurm_options
from rollmark.errors import UsageError
from rollmark.suite.templates import load_shape

NODES = """\
head_node: {resources: {CPU: 1}}
worker_nodes:
  - resources: {CPU: 1}
    backends: {slurm: {partition: gpu}}
"""


@pytest.fixture
def options(tmp_path):
    def read(text):
        (tmp_path / "nodes.yaml").write_text(NODES + text)
        shape = load_shape(tmp_path / "nodes.yaml")
        return [slurm_options(shape, group) for group in shape.groups]

    return read


def test_a_group_wins_over_its_template_and_that_over_a_variable(options, monkeypatch):
    monkeypatch.setenv("ROLLMARK_SLURM_PARTITION", "usual")
    monkeypatch.setenv("ROLLMARK_SLURM_QOS", " high\r")

    found = options("backends: {slurm: {partition: cpu, account: 1234}, elsewhere: {any: thing}}")

    assert [(one.partition, one.account, one.qos) for one in found] == [
        ("cpu", "1234", "high"),
        ("gpu", "1234", "high"),
    ]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (
            "backends:\n  slurm:\n    acount: lab",
            r"nodes.yaml:7: unknown key 'acount'; did you mean 'account'",
        ),
        ("backends: {slrum: {account: lab}}", "unknown back end 'slrum'; did you mean 'slurm'"),
        ("backends: {slurm: gpu}", "backends.slurm: expected a mapping"),
        ("backends: [slurm]", "backends: expected a mapping"),
        ("backends: {slurm: {time: 90}}", "time: write it with a unit"),
        ("backends:\n  slurm:\n    time: 4:00:00", "time: write it with a unit"),
        ("backends: {slurm: {sbatch: [-p, gpu]}}", "write '-p' as one long option"),
        ("backends: {slurm: {sbatch: [--array=1-9]}}", "--array=1-9 is Rollmark's to set"),
        ("backends: {slurm: {sbatch: '--gres=tmp:1,gpu:8'}}", "is Rollmark's to set"),
    ],
)
def test_a_mistake_is_named(options, text, problem):
    with pytest.raises(UsageError, match=problem):
        options(text)


def test_a_mistake_in_a_variable_names_the_variable(options, monkeypatch):
    monkeypatch.setenv("ROLLMARK_SLURM_TIME", "soon")

    with pytest.raises(UsageError, match="ROLLMARK_SLURM_TIME: time: 'soon' is not a duration"):
        options("")
