"""What the conformance test needs of each back end: its settings, and machines or stand-ins for them."""

from collections.abc import Callable
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field

import pytest

from tests.clusters.aws.ec2 import REGION, moto_server, use_stand_ins
from tests.clusters.hosts import sshd_hosts
from tests.clusters.kubernetes.kube import control_plane, playing_operator
from tests.clusters.slurm.site import slurm_site


@dataclass(frozen=True)
class Harness:
    settings: dict[str, str] = field(default_factory=dict)  # the variables that `render` needs
    machines: Callable = lambda folder, monkeypatch: nullcontext()
    is_heavy: bool = False
    runs_nodes: bool = True  # if not, there is neither a Ray nor a guard of the deadline


@contextmanager
def aws(folder, monkeypatch):
    with moto_server(folder) as url:
        use_stand_ins(url, folder, monkeypatch)
        yield


@contextmanager
def ssh(folder, monkeypatch):
    with sshd_hosts(folder, 2) as network:
        for name, value in network.environment.items():
            monkeypatch.setenv(name, value)
        yield


@contextmanager
def kubernetes(folder, monkeypatch):
    with control_plane(folder, monkeypatch), playing_operator(folder, monkeypatch):
        yield


HARNESSES = {
    "acme": Harness({"ACME_ZONE": "north"}),
    "aws": Harness({"AWS_REGION": REGION}, aws, is_heavy=True, runs_nodes=False),
    "kubernetes": Harness({}, kubernetes, is_heavy=True),
    "local": Harness(),
    "slurm": Harness({}, slurm_site, is_heavy=True),
    "ssh": Harness({"ROLLMARK_SSH_HOSTS": "one two", "ROLLMARK_SSH_KEY": __file__}, ssh, is_heavy=True),
}


def harness_of(kind):
    if kind not in HARNESSES:
        pytest.fail(f"the back end {kind!r} has no harness; add one to {__name__}.HARNESSES")
    return HARNESSES[kind]
