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


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize("ending", ["stop", "owner killed"])
def test_a_sweep_ends_what_left_the_group_and_nothing_else(log, ending):
    """One has lost its parent, and one has cleared its variables."""
    command = [
        "sh",
        "-c",
        "trap '' TERM; setsid env -i sleep 600 & echo $! $(setsid sleep 600 >&- & echo $!); wait",
    ]
    script = (
        f"from rollmark.system.children import *; kept = Tethered({command}, sys.stdout, sweep=True);"
        "input(); kept.stop(0)"
    )
    with (
        Tethered(["sleep", "600"], log, sweep=True) as bystander,
        subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=log) as owner,
    ):
        family = printed_processes(log)
        wait_until(lambda: [one.name() for one in family] == ["sleep", "sleep"], 30)
        owner.communicate(b"\n") if ending == "stop" else owner.kill()
        wait_until(lambda: not any(map(is_running, family)), 30)
        assert bystander.poll() is None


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
