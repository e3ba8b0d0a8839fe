import signal
import socket
import subprocess
import sys

import psutil
import pytest

from rollmark.system.children import Tethered
from rollmark.system.processes import is_running
from tests.support import wait_until

STUBBORN = ["sh", "-c", "trap '' TERM; sleep 600 & echo $$ $!; wait"]


@pytest.fixture
def log(tmp_path):
    with (tmp_path / "log").open("a+b") as file:
        yield file


def printed_processes(log):
    with open(log.name) as file:
        return [psutil.Process(int(pid)) for pid in wait_until(file.read, 30).split()]


def test_a_group_that_ignores_sigterm_is_killed(log):
    with Tethered(STUBBORN, log) as child:
        family = printed_processes(log)
        assert child.pid == family[0].pid
        child.stop(grace=0.1)
    assert child.returncode == -signal.SIGKILL
    wait_until(lambda: not any(map(is_running, family)), 30)


def test_a_group_ends_when_its_owner_is_killed(log):
    script = f"from rollmark.system.children import *; kept = Tethered({STUBBORN}, sys.stdout); input()"
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=log) as owner:
        family = printed_processes(log)
        owner.kill()
    wait_until(lambda: not any(map(is_running, family)), 30)


def test_the_exit_code_is_the_programs_and_its_port_closes_with_it(log):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = listener.getsockname()
        child = Tethered(["sh", "-c", "exit 7"], log, pass_fds=[listener.fileno()])

    def refused():
        with socket.socket() as client:
            return client.connect_ex(address) != 0

    with child:
        assert child.wait() == 7
        wait_until(refused, 30)
