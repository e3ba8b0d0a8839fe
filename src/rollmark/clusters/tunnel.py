"""Reaches a cluster's head through a program that forwards ports from loopback."""

import socket
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from rollmark.clusters.backend import Cluster, Endpoint
from rollmark.errors import InfraError
from rollmark.files.logs import end_of
from rollmark.system.children import Tethered
from rollmark.system.deadline import wait_for

LOOPBACK = "127.0.0.1"
OPEN_TIMEOUT = 45


@contextmanager
def tunnel_to(cluster: Cluster, forwarder: Callable[[int, int], list[str]]) -> Iterator[Endpoint]:
    """`forwarder(api_port, client_port)` is the command that listens on those ports here.

    It is started again whenever it drops, as it will over a test of many hours.
    """
    ports = free_ports(2)
    command = forwarder(*ports)
    closing, dropped = threading.Event(), threading.Event()

    def keep_open() -> None:
        while not closing.is_set():
            with Tethered(command, log) as process:
                while process.poll() is None and not closing.wait(0.1):
                    pass
            dropped.set()
            closing.wait(1)

    with tempfile.TemporaryFile("a+b") as log:
        keeper = threading.Thread(target=keep_open, daemon=True)
        keeper.start()
        try:
            wait_for(lambda: dropped.is_set() or all(map(_is_listening, ports)), OPEN_TIMEOUT)
            if not all(map(_is_listening, ports)):
                reason = end_of(log, 500) or f"no answer in {OPEN_TIMEOUT} s"
                raise InfraError(f"cannot reach the head of {cluster.name}: {reason}")
            yield Endpoint(f"http://{LOOPBACK}:{ports[0]}", cluster.token, f"ray://{LOOPBACK}:{ports[1]}")
        finally:
            closing.set()
            keeper.join()


def free_ports(count: int, address: str = LOOPBACK) -> list[int]:
    with ExitStack() as held:
        return [held.enter_context(socket.create_server((address, 0))).getsockname()[1] for _ in range(count)]


def _is_listening(port: int) -> bool:
    """Found by binding: kubectl gives up a whole tunnel when one connection through it is refused."""
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)  # so it is not in the forwarder's way
        try:
            probe.bind((LOOPBACK, port))
        except OSError:
            return True
    return False
