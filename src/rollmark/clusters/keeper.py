"""A cluster that lives as long as one command does, on any back end.

A child process launches it, renews a short deadline, and ends it once its stdin closes, which a SIGKILL of
the command does too. If this whole machine is lost, the deadline ends the cluster.
"""

import os
import pickle
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from subprocess import PIPE
from typing import IO

from rollmark.clusters import registry, targets
from rollmark.clusters.backend import NO_DEADLINE, Cluster, ClusterRequest
from rollmark.errors import InfraError, RollmarkError
from rollmark.suite.shape import ClusterShape, Software
from rollmark.system.children import Child
from rollmark.system.notes import note

DEADLINE_SECONDS = 900
RENEW_SECONDS = 180
ALLOCATION_SECONDS = 86400  # asked of a scheduler that needs a time limit


@contextmanager
def cluster_for_now(kind: str, shape: ClusterShape) -> Iterator[Cluster]:
    """Returns once the head is started. The block's end waits until the cluster has ended."""
    keeper = Child([sys.executable, "-P", "-m", __name__], None, stdout=PIPE)
    assert keeper.stdin and keeper.stdout
    try:
        _send(keeper.stdin, (kind, shape))
        try:
            launched = pickle.load(keeper.stdout)
        except EOFError:
            raise InfraError(f"the process that launches the cluster on {kind} has died") from None
        if isinstance(launched, RollmarkError):
            raise launched
        yield launched
    finally:
        keeper.communicate()


def _keep(kind: str, shape: ClusterShape, answer: IO[bytes]) -> None:
    request = ClusterRequest(shape, Software(), NO_DEADLINE, note=note)
    capabilities = targets.backend_of(kind).capabilities
    if capabilities.fixed_allocation:
        request = replace(request, lifetime=ALLOCATION_SECONDS)
    elif not capabilities.ends_with_runner:
        request = replace(request, lifetime=request.start_timeout + DEADLINE_SECONDS)
    threading.Thread(target=_set_when_stdin_closes, args=[request.cancel], daemon=True).start()
    cluster = targets.launch(kind, request)
    try:
        if capabilities.ends_with_runner:
            _send(answer, cluster)
            request.cancel.wait()
        else:
            _send(answer, cluster := _renewed(cluster))
            while not request.cancel.wait(RENEW_SECONDS):
                cluster = _renewed(cluster)
    finally:
        _end(cluster)


def _renewed(cluster: Cluster) -> Cluster:
    """One failure is no reason to stop, since the deadline outlasts several tries."""
    try:
        cluster = targets.backend_of(cluster.kind).keep(cluster, DEADLINE_SECONDS)
        registry.remember(cluster)
    except (RollmarkError, OSError) as error:
        _tell(f"the deadline of {cluster.name} was not renewed: {error}")
    return cluster


def _end(cluster: Cluster) -> None:
    try:
        targets.end_cluster(cluster)
    except (RollmarkError, OSError) as error:
        _tell(f"{cluster.name} may still be up ({error}); try `rollmark cluster down {cluster.name}`")


def _tell(text: str) -> None:
    with suppress(OSError):  # the terminal may be gone
        note(text)


def _set_when_stdin_closes(closed: threading.Event) -> None:
    os.read(0, 1)
    closed.set()


def _send(pipe: IO[bytes], value: object) -> None:
    with suppress(BrokenPipeError):  # the other end has died, which the next read shows
        pipe.write(pickle.dumps(value))
        pipe.flush()


def main() -> None:
    with open(os.dup(1), "wb", buffering=0) as answer:
        os.dup2(2, 1)  # a launcher may print
        try:
            kind, shape = pickle.load(sys.stdin.buffer)
            _keep(kind, shape, answer)
        except RollmarkError as error:
            _send(answer, error)
        except (KeyboardInterrupt, EOFError):
            pass  # the command ended before the cluster was up


if __name__ == "__main__":
    main()
