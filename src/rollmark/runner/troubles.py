"""What a plan shows may go wrong on its back end. It is said before anything is rented."""

import re
from collections.abc import Iterator, Sequence

from rollmark.clusters.backend import Backend
from rollmark.suite.plan import PlannedTest

_ON_LOOPBACK = re.compile(r"\w+://([^/@]*@)?(localhost|127\.[\d.]+|\[::1\])(:|/|$)")
_RUNS_AGENTS = re.compile(r"\brollmark\s+agent\s+run\b")
_IN_CONTAINERS = ("aws", "kubernetes")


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
            backend.kind in _IN_CONTAINERS
            and _RUNS_AGENTS.search(test.command)
            and not test.software.privileged
        ):
            yield (
                f"{test.name}: bubblewrap cannot start in a node's container, unless the app config has "
                "`privileged: true` and `debian_packages: [bubblewrap, tmux]`"
            )
