"""What a plan shows may go wrong on its back end. It is said before anything is rented."""

import re
from collections.abc import Iterator, Sequence

from rollmark.clusters.backend import Backend
from rollmark.errors import UsageError
from rollmark.phrasing import one_line
from rollmark.suite.images import images_of
from rollmark.suite.plan import PlannedTest
from rollmark.suite.shell import rollmark_calls

_ON_LOOPBACK = re.compile(r"\w+://([^/@]*@)?(localhost|127\.[\d.]+|\[::1\])(:|/|$)")
_IN_CONTAINERS = ("aws", "kubernetes")


def check_images(test: PlannedTest, backend: Backend) -> None:
    """A node that is itself a container has no engine, and may start none unless it is privileged."""
    software = test.software
    if not _nodes_are_containers(test, backend) or "DOCKER_HOST" in software.env_vars:
        return
    set_up = [*software.debian_packages, *software.conda_packages, *software.post_build_cmds]
    may_have_engine = software.base_image or re.search(
        "docker|podman|apptainer|singularity", " ".join(set_up)
    )
    if not (software.privileged and may_have_engine) and (images := images_of(test)):
        or_machine = (
            ", or run on the machine itself with `base_image: ami-…`" if backend.kind == "aws" else ""
        )
        raise UsageError(
            f"{one_line(test.name)} plays the image {one_line(images[0])}, and nodes on {backend.kind} are "
            "containers that cannot start another. Give the env as a folder or a URL, or give the test an "
            f"app config with `privileged: true` and `debian_packages: [podman]`{or_machine}"
        )


def _nodes_are_containers(test: PlannedTest, backend: Backend) -> bool:
    return backend.kind in _IN_CONTAINERS and not (test.software.base_image or "").startswith("ami-")


def foreseen_troubles(tests: Sequence[PlannedTest], backend: Backend) -> Iterator[str]:
    keys = ("debian_packages", "conda_packages", "post_build_cmds")
    used = [key for key in keys if any(getattr(test.software, key) for test in tests)]
    if used and not backend.capabilities.installs_software:
        yield f"an app config's {', '.join(used)} are not applied on {backend.kind} clusters"
    if backend.capabilities.on_this_machine:
        return
    for test in tests:
        for name, value in test.software.env_vars.items():
            if _ON_LOOPBACK.match(value):
                yield f"{test.name}: {name} is a loopback address, which on a node means that node itself"
        if (
            _nodes_are_containers(test, backend)
            and rollmark_calls(test.command, r"agent\s+run")
            and not test.software.privileged
        ):
            yield (
                f"{test.name}: bubblewrap cannot start in a node's container, unless the app config has "
                "`privileged: true` and `debian_packages: [bubblewrap, tmux]`"
            )
