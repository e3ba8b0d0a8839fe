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
    """A Ray that is newer than we know may be the one under test, so a test that names it gets it."""
    release, name = minor_release(ray), one_line(test.name)
    is_named = test.software.ray_version and ray_build(test.software).version == ray
    if release < minor_release(OLDEST_RAY):
        problem = f"Rollmark needs Ray {OLDEST_RAY} to {NEWEST_RAY}"
    elif release > minor_release(NEWEST_RAY) and not is_named:
        problem = (
            f"Rollmark needs Ray {OLDEST_RAY} to {NEWEST_RAY}; to try it, name it in cluster.ray_version"
        )
    elif test.needs_learn and release < minor_release(OLDEST_RAY_TO_LEARN):
        problem = f"the test {name} uses RLlib, for which Rollmark needs Ray {OLDEST_RAY_TO_LEARN}"
    elif test.use_connect and ray != metadata.version("ray"):
        problem = f"the test {name} uses Ray Client, which needs this machine's {metadata.version('ray')}"
    else:
        return
    raise UsageError(f"{cluster_has} Ray {ray}, but {problem}")
