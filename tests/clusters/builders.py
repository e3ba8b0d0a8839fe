"""Requests and shapes for the backends' tests."""

from hypothesis import strategies as st

from rollmark.clusters.backend import ClusterRequest
from rollmark.suite.app_config import load_software
from rollmark.suite.shape import ClusterShape, NodeGroup, Software
from rollmark.suite.templates import load_shape
from tests.support import REPOSITORY

APP_CONFIG = REPOSITORY / "compute_templates" / "app_config.yaml"
TEMPLATES = sorted(set(APP_CONFIG.parent.glob("*.yaml")) - {APP_CONFIG})


def request(*workers, head=None, software=None, lifetime=600, **options):
    head = head or NodeGroup("head", 2, instance_type="m5.large")
    shape = ClusterShape(head, workers, sum(group.max_nodes for group in workers), "nodes.yaml")
    return ClusterRequest(shape, software or Software(), lifetime, **options)


def template_request(path):
    return ClusterRequest(load_shape(path), load_software(APP_CONFIG), 600)


@st.composite
def shapes(draw):
    def group(name, least, spare):
        return NodeGroup(name, draw(st.integers(1, 4)), draw(st.integers(0, 2)), least, least + spare)

    names = draw(st.lists(st.text(min_size=1, max_size=60), max_size=3, unique=True))
    workers = tuple(group(name, draw(st.integers(0, 2)), draw(st.integers(0, 3))) for name in names)
    least, most = sum(one.min_nodes for one in workers), sum(one.max_nodes for one in workers)
    return ClusterShape(group("head", 1, 0), workers, draw(st.integers(least, most)))
