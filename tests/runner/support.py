"""Runs the command on a copy of the bad scripts, and watches the processes that it starts."""

import json
import os
import shutil
import subprocess
import threading
from contextlib import suppress
from pathlib import Path

import psutil
import yaml

from rollmark.history.store.store import open_store
from rollmark.system.processes import is_running
from tests.support import REPOSITORY, ROLLMARK, wait_until

TWO_NODES = """
head_node_type: {instance_type: m5.xlarge}
worker_node_types: [{instance_type: g4dn.xlarge, min_workers: 1, max_workers: 1, resources: {doomed: 1}}]
"""


def project(folder, tests):
    shutil.copytree(Path(__file__).parent / "bad_scripts", folder, dirs_exist_ok=True)
    shutil.copy(REPOSITORY / "wait_cluster.py", folder)
    (folder / "two_nodes.yaml").write_text(TWO_NODES)
    (folder / "release_tests.yaml").write_text(yaml.safe_dump(tests))
    return folder


def entry(name, script, keys=None, **run):
    return {"name": name, "run": {"script": script, "timeout": 200, **run}, **(keys or {})}


def stored(folder):
    return open_store(str(folder / ".rollmark"))


class Runner:
    def __init__(self, folder, *arguments, env=None):
        self.folder = folder
        self.process = subprocess.Popen(
            [*ROLLMARK, "run", "--json", *map(str, arguments)],
            cwd=folder,
            env={**os.environ, **(env or {})},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self.seen = {}
        self.listening = set()
        self.peers = set()
        self.peak_memory = 0
        threading.Thread(target=self._watch, daemon=True).start()

    def _watch(self):
        with suppress(psutil.Error):
            runner = psutil.Process(self.process.pid)
            while is_running(runner):
                self.peak_memory = max(self.peak_memory, runner.memory_info().rss)
                for process in runner.children(recursive=True):
                    with suppress(psutil.Error):
                        self.seen[process] = process.name()
                pids = {process.pid for process in list(self.seen)}
                for connection in (one for one in psutil.net_connections("tcp") if one.pid in pids):
                    if connection.status == psutil.CONN_LISTEN:
                        self.listening.add(connection.laddr.ip)
                    elif connection.raddr:
                        self.peers.add(connection.raddr.ip)
                threading.Event().wait(1)

    def wait_for_log(self, text):
        def is_logged():
            assert self.process.poll() is None, self.process.communicate()
            return any(text in log.read_text() for log in self.folder.glob(".rollmark/running/*/*/*/log"))

        wait_until(is_logged, 200, f"{text!r} in a log")
        threading.Event().wait(1.5)  # so that the watcher has seen the script

    def finish(self):
        stdout, self.stderr = self.process.communicate(timeout=580)
        self.exit_code = self.process.returncode
        self.stdout = stdout
        self.results = json.loads(stdout) if stdout else []
        self.by_name = {result["name"]: result for result in self.results}
        return self

    def assert_nothing_is_left(self):
        assert "raylet" in self.seen.values()
        wait_until(lambda: not any(map(is_running, list(self.seen))), 15, "every process to end")


def statuses(result):
    return [attempt["status"] for attempt in result["attempts"]]
