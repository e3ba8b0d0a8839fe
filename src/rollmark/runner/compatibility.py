"""Whether a test can run on a cluster's Ray, and with what is installed here."""

from importlib import metadata

from rollmark.clusters.backend import Capabilities
from rollmark.clusters.install import ray_build
from rollmark.errors import UsageError
from rollmark.phrasing import one_line
from rollmark.suite.plan import PlannedTest
from rollmark.system.supported import (
    NEWEST_RAY,
    OLDEST_RAY,
    OLDEST_RAY_TO_LEARN,
    minor_release,
    require_learn,
)


def check_install(test: PlannedTest, capabilities: Capabilities) -> None:
    """A job on another machine installs what it lacks. A script that runs here does not."""
    if test.needs_learn and (capabilities.on_this_machine or test.use_connect):
        require_learn(f"the test {one_line(test.name)}")


def check_launch(test: PlannedTest, capabilities: Capabilities) -> None:
    ray = metadata.version("ray") if capabilities.on_this_machine else ray_build(test.software).version
    check_ray(test, ray, "the cluster would have")


def check_ray(test: PlannedTest, ray: str, cluster_has: str) -> None:
    is_named = test.software.ray_version is not None and ray_build(test.software).version == ray
    check_supported(ray, cluster_has, is_under_test=is_named)
    refusal = f"{cluster_has} Ray {ray}, but the test {one_line(test.name)}"
    if test.needs_learn and minor_release(ray) < minor_release(OLDEST_RAY_TO_LEARN):
        raise UsageError(f"{refusal} uses RLlib, for which Rollmark needs Ray {OLDEST_RAY_TO_LEARN}")
    if test.use_connect and ray != metadata.version("ray"):
        raise UsageError(f"{refusal} uses Ray Client, which needs this machine's {metadata.version('ray')}")


def check_supported(ray: str, cluster_has: str, *, is_under_test: bool = False) -> None:
    """A Ray that is newer than we know may be the one under test, such as a nightly wheel."""
    refusal = f"{cluster_has} Ray {ray}, but Rollmark needs Ray {OLDEST_RAY} to {NEWEST_RAY}"
    if minor_release(ray) < minor_release(OLDEST_RAY):
        raise UsageError(refusal)
    if minor_release(ray) > minor_release(NEWEST_RAY) and not is_under_test:
        raise UsageError(f"{refusal}; a test can try a newer one by naming it in cluster.ray_version")
