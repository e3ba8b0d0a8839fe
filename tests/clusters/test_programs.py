import os
import signal

import pytest

from rollmark.clusters.launcher.login import Login
from rollmark.clusters.programs import ask
from rollmark.errors import InfraError, UsageError
from tests.clusters.programs import write_program


def test_a_proxy_that_outlives_ssh_does_not_hide_its_error(tmp_path, monkeypatch):
    """ssh ends its ProxyCommand with SIGHUP, which does nothing under `nohup`."""
    write_program(
        tmp_path / "ssh", f"sleep 600 & echo $! >{tmp_path}/proxy; echo Permission denied >&2; exit 255"
    )
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.defpath}")
    try:
        with pytest.raises(UsageError, match=r"^far: Permission denied$"):
            Login("far", "key", "known_hosts").run("true")
    finally:
        os.kill(int((tmp_path / "proxy").read_text()), signal.SIGKILL)


def test_a_program_that_hangs_is_given_up():
    with pytest.raises(InfraError, match=r"far did not answer in 0\.1 s"):
        ask("far", ["sleep", "600"], "", 0.1)
