import socket
import subprocess
import sys
from urllib.parse import urlsplit

import psutil
import pytest

from rollmark.clusters.backend import Cluster
from rollmark.clusters.tunnel import tunnel_to
from rollmark.errors import InfraError
from rollmark.system.processes import is_running
from tests.support import REPOSITORY, wait_until

CLUSTER = Cluster("far", "ssh", token="secret")
TELLS_ITS_PID = """
import os, socket, sys
servers = [socket.create_server(("127.0.0.1", int(port))) for port in sys.argv[1:]]
while True:
    servers[0].accept()[0].sendall(str(os.getpid()).encode())
"""


def forwarder(*ports):
    return [sys.executable, "-c", TELLS_ITS_PID, *map(str, ports)]


def listener_at(url):
    try:
        with socket.create_connection(("127.0.0.1", urlsplit(url).port)) as connection:
            return psutil.Process(int(connection.recv(16)))
    except (OSError, ValueError):
        return None


def test_a_dropped_tunnel_comes_back_at_the_same_address_and_ends_with_its_block():
    with tunnel_to(CLUSTER, forwarder) as endpoint:
        first = wait_until(lambda: listener_at(endpoint.api_url), 30)
        first.kill()
        wait_until(lambda: not is_running(first), 30)
        second = wait_until(lambda: listener_at(endpoint.api_url), 30)

    wait_until(lambda: not is_running(second), 30)


def test_a_tunnel_ends_when_its_owner_is_killed():
    script = (
        "from tests.clusters.test_tunnel import *\n"
        "with tunnel_to(CLUSTER, forwarder) as endpoint: print(endpoint.api_url, flush=True); input()"
    )
    command = [sys.executable, "-c", script]
    with subprocess.Popen(
        command, cwd=REPOSITORY, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as owner:
        url = owner.stdout.readline().strip()
        listener = wait_until(lambda: listener_at(url), 30)
        owner.kill()

    wait_until(lambda: not is_running(listener), 30)


def test_a_forwarder_that_fails_is_quoted():
    failing = ["sh", "-c", "echo No route to host >&2; exit 255"]

    with (
        pytest.raises(InfraError, match="head of far: No route to host"),
        tunnel_to(CLUSTER, lambda *_: failing),
    ):
        pass
