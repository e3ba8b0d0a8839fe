import os
import subprocess
import sys

import psutil

from rollmark.clusters.launcher.node import STATE
from rollmark.clusters.launcher.script import node_script
from rollmark.system.processes import is_running


def test_with_the_standard_library_alone_it_ends_what_it_started(tmp_path):
    packages = tmp_path / STATE / "venv/lib" / "python{}.{}".format(*sys.version_info) / "site-packages"
    packages.mkdir(parents=True)
    (packages / "rollmark.pth").touch()  # so that it spends no time on a virtual environment

    def on_node(*action):
        variables = {"HOME": str(tmp_path), "PATH": os.environ["PATH"]}
        command = [sys.executable, "-IS", "-", *action]
        subprocess.run(command, input=node_script(), text=True, env=variables, check=True, timeout=60)

    on_node("start", "setsid sleep 600 & echo $! > pid")
    try:
        left = psutil.Process(int((tmp_path / "pid").read_text()))
        assert is_running(left)
    finally:
        on_node("stop")
    assert not is_running(left)
