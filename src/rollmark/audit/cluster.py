"""Workers on a cluster: each is an actor that holds a sandbox on its node."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import ray

from rollmark.audit.outcome import Allowance, Answer, Setting
from rollmark.audit.sandbox import Confinement
from rollmark.audit.workers import EnvWorker, PlayJob
from rollmark.envs.spec import EnvSpec
from rollmark.errors import InfraError, RollmarkError

MAX_WORKERS = 64
PLACING_SECONDS = 30
STOPPING_SECONDS = 5


class ActorWorker:
    def __init__(self, actor: Any) -> None:
        self._actor = actor

    def run(self, job: PlayJob, setting: Setting, allowance: Allowance) -> Answer:
        return self._get(self._actor.run.remote(job, setting, allowance))

    def unload(self) -> None:
        self._get(self._actor.unload.remote())

    def stop(self) -> None:
        self._get(self._actor.stop.remote())

    def _get(self, call: Any) -> Any:
        try:
            return ray.get(call)
        except ray.exceptions.RayTaskError as error:
            raise error.cause if isinstance(error.cause, RollmarkError) else error from None
        except ray.exceptions.RayError as error:
            raise InfraError(f"a worker of the audit was lost: {error}") from None


@contextmanager
def actor_workers(spec: EnvSpec, confinement: Confinement) -> Iterator[list[ActorWorker]]:
    """One for each CPU that is free. Needs a Ray driver."""
    wanted = min(MAX_WORKERS, max(1, int(ray.available_resources().get("CPU", 1))))
    # A second call at a time lets a worker be stopped in the middle of a job.
    kind = ray.remote(num_cpus=1, scheduling_strategy="SPREAD", max_concurrency=2)(EnvWorker)
    actors = [kind.remote(spec, confinement, None) for _ in range(wanted)]
    try:
        calls = {actor.stop.remote(): actor for actor in actors}
        placed, _ = ray.wait(list(calls), num_returns=wanted, timeout=PLACING_SECONDS)
        yield [ActorWorker(calls[call]) for call in placed]  # with none, the audit uses this node's cores
    finally:
        ray.wait([actor.stop.remote() for actor in actors], num_returns=wanted, timeout=STOPPING_SECONDS)
        for actor in actors:
            ray.kill(actor)
