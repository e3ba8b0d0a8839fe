"""Notices that the cluster has gone. Ray leaves a driver waiting when its own node or the head dies."""

import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import ray

from rollmark.errors import InfraError
from rollmark.files.logs import last_lines

ASK_SECONDS = 2
MAX_UNANSWERED = 8  # counted in turns and not by the clock, which runs on while a process is stopped
OWN_NODE_DIED = "the node that this process is connected to has died"


@contextmanager
def reaching_the_cluster() -> Iterator[None]:
    """A large value goes through this node's object store, and so meets a dead node before the watch does."""
    try:
        yield
    except ray.exceptions.RayTaskError:
        raise
    except ray.exceptions.RayError as error:
        raise InfraError(f"the Ray cluster was lost: {last_lines(error):.300}") from None


class ClusterWatch:
    def __init__(self) -> None:
        self.loss: str | None = None
        self._own_node = ray.get_runtime_context().get_node_id()
        self._checked_at = time.monotonic()
        self._unanswered = 0
        self._asking: threading.Thread | None = None

    def check(self) -> None:
        """To be called often. It never waits."""
        if time.monotonic() - self._checked_at > ASK_SECONDS:
            self._checked_at = time.monotonic()
            self._unanswered += 1
            if self._unanswered > MAX_UNANSWERED:
                self.loss = f"its head has not answered for {ASK_SECONDS * MAX_UNANSWERED} s"
            elif not (self._asking and self._asking.is_alive()):
                self._asking = threading.Thread(target=self._ask, name="rollmark-cluster", daemon=True)
                self._asking.start()
        if self.loss:
            raise InfraError(f"the Ray cluster was lost: {self.loss}")

    def answered(self, calls: Iterable[Any], seconds: float, count: int = 1) -> list[Any]:
        """Waits for so many of the calls. Ray raises a plain OSError if this node dies meanwhile."""
        try:
            return ray.wait(list(calls), num_returns=count, timeout=seconds)[0]
        except OSError:
            self.loss = OWN_NODE_DIED
            raise InfraError(f"the Ray cluster was lost: {self.loss}") from None

    def close(self) -> None:
        if self._asking and not self.loss:
            self._asking.join(ASK_SECONDS)

    def _ask(self) -> None:
        with suppress(ray.exceptions.RayError):
            if not any(node["Alive"] and node["NodeID"] == self._own_node for node in ray.nodes()):
                self.loss = OWN_NODE_DIED
            self._unanswered = 0
