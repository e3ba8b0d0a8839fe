"""The nodes that `serve --on TARGET` plays on. The gateway itself stays on this machine."""

import logging
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from rollmark.clusters.connect import has_cluster, ray_driver
from rollmark.envs.spec import EnvSpec
from rollmark.errors import InfraError, UsageError
from rollmark.files.logs import last_lines
from rollmark.serving.nodes import Nodes, ThisMachine
from rollmark.system.notes import note


@contextmanager
def nodes_on(target: str, template: str | None, spec: EnvSpec) -> Iterator[Nodes]:
    """One machine needs no Ray. A test of a suite uses its own cluster."""
    is_local = target == "local" and not template
    if spec.url and not is_local:
        raise UsageError(f"{spec.name} runs at its URL, so --on and --template have nothing to place")
    if spec.url or (is_local and not has_cluster()):
        yield ThisMachine(spec)
        return
    with ray_driver() if is_local else _client_of(target, template, spec):
        from rollmark.serving.ray_nodes import RayNodes

        yield RayNodes(spec)


@contextmanager
def _client_of(target_name: str, template: str | None, spec: EnvSpec) -> Iterator[None]:
    """Connects through Ray Client, with the folder and the packages that a `use_connect` test would get."""
    from rollmark.cli.remote import shape_of
    from rollmark.clusters import targets
    from rollmark.clusters.keeper import cluster_for_now
    from rollmark.clusters.ray_private import driver_environment
    from rollmark.runner.lease import Lease, new_job_id
    from rollmark.runner.runtime_env import client_environment, packages_to_install, runtime_env_for
    from rollmark.runner.upload.files import uploaded_files
    from rollmark.runner.upload.packages import zip_files
    from rollmark.suite.plan import PlannedTest
    from rollmark.suite.shape import Software

    here, target = Path.cwd(), targets.resolve_target(target_name)
    if spec.path and not spec.folder.is_relative_to(here.resolve()):
        raise UsageError(f"{spec.path}: with --on, the env must be in the current folder, which is uploaded")
    shape = shape_of(template)
    test = PlannedTest(
        name="serve", command="", timeout=0, working_dir=here, software=Software(), shape=shape
    )
    package = zip_files(here, uploaded_files(here))
    if not target.cluster:
        note(f"starting a cluster on {target.kind}")
    with ExitStack() as cleanup:
        cluster = target.cluster or cleanup.enter_context(cluster_for_now(target.kind, shape))
        lease = Lease(cluster, owned=not target.cluster, cancel=threading.Event())
        cleanup.enter_context(closing(lease))
        lease.wait_for_nodes(cluster.nodes if lease.owned and cluster.nodes else 1, test.wait_timeout)
        lacking = packages_to_install(test, lease, package)
        _, runtime_env = runtime_env_for(test, lease, package, new_job_id(), lacking)
        cleanup.enter_context(driver_environment(client_environment(lease, runtime_env)))
        # Ray Client counts every message since it connected, and takes a long run for a mistake.
        warnings.filterwarnings("ignore", "More than 10MB of messages")
        import ray

        try:
            ray.init(lease.endpoint.client_address, runtime_env=runtime_env, logging_level=logging.ERROR)
        except (OSError, RuntimeError) as error:
            raise InfraError(
                f"cannot connect to {cluster.name} with Ray Client: {last_lines(error)}"
            ) from None
        cleanup.callback(ray.shutdown)
        yield
