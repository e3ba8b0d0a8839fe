"""Every private name of Ray's that starting and joining clusters needs. The runner's tests use them all."""

import os
import secrets
import site
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil
import ray
from ray._private import ray_constants, services
from ray._private.authentication_test_utils import reset_auth_token_state
from ray._private.node import Node
from ray._private.parameter import RayParams
from ray._private.utils import write_ray_address
from ray.autoscaler._private.fake_multi_node.node_provider import FakeMultiNodeProvider

from rollmark.system.overrides import overridden


def start_head(private_home: Path, *, client_port: int | None = None, **parameters: Any) -> str:
    """Returns the address at which other nodes join.

    With `include_dashboard=False` there is no API server at all; Ray would keep one for usage statistics.
    With `client_port`, Ray Client's server starts last: by itself it gives up on a head that takes over 30 s.
    """

    class QuietHead(Node):
        def start_api_server(self, *arguments: Any, **options: Any) -> None:
            if parameters.get("include_dashboard") is False:
                return
            # Ray's API server asks cloud metadata services where it runs, unless this file says.
            # Only that server gets this HOME, so jobs keep the user's.
            (private_home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
            with overridden(os.environ, {"HOME": str(private_home), "PYTHONUSERBASE": site.getuserbase()}):
                super().start_api_server(*arguments, **options)

        def start_ray_client_server(self) -> None:
            # It forks a server for each client, and gRPC's fork handlers can crash that child.
            with overridden(os.environ, {"GRPC_ENABLE_FORK_SUPPORT": "0"}):
                super().start_ray_client_server()

    head = QuietHead(
        RayParams(**parameters), head=True, shutdown_at_exit=False, spawn_reaper=False, ray_init_cluster=True
    )
    if client_port:
        head._ray_params.ray_client_server_port = client_port
        head.start_ray_client_server()
    write_ray_address(head.gcs_address)  # where jobs look for their cluster
    return str(head.gcs_address)


def start_worker(address: str, **parameters: Any) -> None:
    Node(RayParams(gcs_address=address, **parameters), head=False, shutdown_at_exit=False, spawn_reaper=False)


@contextmanager
def patient_start() -> Iterator[None]:
    """A node that starts in this block has as long to register as its raylet lives, and not Ray's 30 s."""
    get_node = services.get_node

    def once_registered(address: str, node_id: str) -> Any:
        while True:
            try:
                return get_node(address, node_id)
            except RuntimeError:
                if not _has_raylet(node_id):
                    raise
                time.sleep(0.5)

    with overridden(vars(services), {"get_node": once_registered}):
        yield


def _has_raylet(node_id: str) -> bool:
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if f"--node_id={node_id}" in child.cmdline():  # a zombie has none
                return True
    return False


class LocalNodeProvider(FakeMultiNodeProvider):
    """Ray's one-machine provider, but each node that it adds unpacks job folders in a place of its own."""

    def _create_node_with_resources_and_labels(self, *arguments: Any, **options: Any) -> None:
        folder = f"runtime_resources-{secrets.token_hex(4)}"
        own_folder = overridden(vars(ray_constants), {"DEFAULT_RUNTIME_ENV_DIR_NAME": folder})
        with self.lock, own_folder, patient_start():
            super()._create_node_with_resources_and_labels(*arguments, **options)


@contextmanager
def driver_environment(variables: dict[str, str]) -> Iterator[None]:
    """Applies variables that Ray reads only once, even if this process has used Ray before."""
    on_loopback = variables.get(ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR) == "0"
    constants = {"ENABLE_RAY_CLUSTER": False} if on_loopback else {}
    try:
        with overridden(os.environ, variables), overridden(vars(ray_constants), constants):
            reset_auth_token_state()
            yield
    finally:
        reset_auth_token_state()


@contextmanager
def relay_without_colour() -> Iterator[None]:
    """Ray colours what it relays from actors. Its variable covers the prefix, not the count of repeats."""
    from ray._private import ray_logging

    os.environ.setdefault("RAY_COLOR_PREFIX", "0")
    with overridden(vars(ray_logging), {"_color": str}):
        yield


def remove_detached(marker: str | None) -> list[str]:
    """Ends the detached actors and placement groups of drivers whose runtime env holds `marker`.

    None means those of every driver. Returns what was removed.
    """
    from ray._private.gcs_utils import create_gcs_channel
    from ray.core.generated.gcs_pb2 import ActorTableData, JobTableData, PlacementGroupTableData
    from ray.core.generated.gcs_service_pb2 import KillActorViaGcsRequest
    from ray.core.generated.gcs_service_pb2_grpc import ActorInfoGcsServiceStub
    from ray.util.placement_group import PlacementGroup

    gcs = ray._private.worker.global_worker.gcs_client
    actor_service, cluster_id = ActorInfoGcsServiceStub(create_gcs_channel(gcs.address)), gcs.cluster_id.hex()
    table = ray._private.state.state._connect_and_get_accessor()
    jobs = map(JobTableData.FromString, table.get_job_table(skip_is_running_tasks_field=True))
    ours = {
        job.job_id
        for job in jobs
        if marker is None or marker in job.config.runtime_env_info.serialized_runtime_env
    }
    removed = []
    for actor in map(ActorTableData.FromString, table.get_actor_table(None, None)):
        rays_own = actor.name.startswith("_ray_internal")
        if actor.is_detached and actor.state != ActorTableData.DEAD and actor.job_id in ours and not rays_own:
            # ray.kill needs a handle, and a detached actor with no name has none.
            request = KillActorViaGcsRequest(actor_id=actor.actor_id, force_kill=True, no_restart=True)
            actor_service.KillActorViaGcs(request, timeout=30, metadata=[("ray_cluster_id", cluster_id)])
            removed.append(f"actor {actor.name or actor.class_name}")
    for group in map(PlacementGroupTableData.FromString, table.get_placement_group_table()):
        if (
            group.is_detached
            and group.state != PlacementGroupTableData.REMOVED
            and group.creator_job_id in ours
        ):
            ray.util.remove_placement_group(PlacementGroup(ray.PlacementGroupID(group.placement_group_id)))
            removed.append(f"placement group {group.name}".strip())
    return removed
