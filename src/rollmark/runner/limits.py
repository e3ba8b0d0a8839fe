"""How much a run may use at once, and whether each test can ever fit."""

import math
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

from rollmark.clusters.backend import ClusterRequest
from rollmark.clusters.ray_api import RayApi, live_totals
from rollmark.clusters.targets import Target
from rollmark.errors import UsageError
from rollmark.phrasing import one_line
from rollmark.runner.compatibility import check_install, check_launch, check_ray
from rollmark.runner.troubles import check_images
from rollmark.suite.plan import PlannedTest
from rollmark.suite.shape import Totals

INFRA_RETRIES = 1
COLLECT_SECONDS = 1800  # a cluster outlasts its test by this, so that a restarted runner finds the result


@dataclass(frozen=True)
class Limits:
    jobs: int = 1
    cpus: float = math.inf
    gpus: float = math.inf

    def allow(self, sizes: Iterable[Totals]) -> bool:
        sizes = list(sizes)
        return (
            len(sizes) <= self.jobs
            and sum(size.cpus for size in sizes) <= self.cpus
            and sum(size.gpus for size in sizes) <= self.gpus
        )


def request_for(test: PlannedTest) -> ClusterRequest:
    lifetime = test.attempt_seconds + COLLECT_SECONDS
    return ClusterRequest(test.shape, test.software, lifetime, start_timeout=test.launch_timeout)


def max_node_hours(test: PlannedTest) -> float:
    """If every attempt is used, and every cluster grows to its maximum and lives to its deadline."""
    attempts = test.repeats * (1 + test.retries + INFRA_RETRIES)
    return attempts * test.shape.maximum.nodes * request_for(test).lifetime / 3600


def check_offline(tests: Sequence[PlannedTest], target: Target, limits: Limits) -> None:
    problems = []
    for test in tests:
        size = test.shape.maximum
        for flag, needed, limit in (("cpus", size.cpus, limits.cpus), ("gpus", size.gpus, limits.gpus)):
            if needed > limit:
                name = one_line(test.name)
                problems.append(f"{name} can never fit --max-{flag} {limit:g}: it needs up to {size}")
        try:
            check_install(test, target.backend.capabilities)
            if target.cluster is None:
                target.backend.render(request_for(test))
                check_images(test, target.backend)
                check_launch(test, target.backend.capabilities)
        except UsageError as error:
            problems += error.args
    if problems:
        raise UsageError(*dict.fromkeys(problems))


def check_cluster(tests: Sequence[PlannedTest], target: Target, limits: Limits) -> Limits:
    """Checks machines that are already up, and returns limits under which its tests do not crowd."""
    if target.cluster is None:
        for test in tests:
            check_images(test, target.backend)
        if problems := target.backend.misfits([request_for(test) for test in tests]):
            raise UsageError(*problems)
        return limits
    with target.backend.connect(target.cluster) as endpoint, closing(RayApi(endpoint)) as api:
        ray = api.ray_version()
        for test in tests:
            check_ray(test, ray, f"{target.cluster.name} has")
        has = live_totals(api.nodes())
    if not target.backend.capabilities.scales_down:
        problems = [
            f"{one_line(test.name)} can never fit {target.cluster.name}: "
            f"{test.shape.template} needs {test.shape.minimum}, and the cluster has {has}"
            for test in tests
            if test.shape.template and any(a > b for a, b in zip(test.shape.minimum, has, strict=True))
        ]
        if problems:
            raise UsageError(*problems)
    return replace(limits, cpus=min(limits.cpus, has.cpus), gpus=min(limits.gpus, has.gpus))
