"""A gateway started as a user starts it, and a bare client."""

import json
import os
import re
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families
from websockets.sync.client import connect

from tests.envs.support import QUIRKY
from tests.support import ROLLMARK, wait_until


class Served:
    def __init__(self, process, line):
        self.process, self.line = process, line
        self.url = re.search(r"http://\S+(?=:)", line)[0]

    def client(self, path="/ws", **options):
        return Client(self.url, path, **options)

    def get(self, path, **options):
        return httpx.get(self.url + path, trust_env=False, timeout=60, **options)

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.get("/metrics").text)
        samples = [sample for family in families for sample in family.samples]
        return next(one.value for one in samples if (one.name, one.labels) == (f"rollmark_{name}", labels))

    def wait_for(self, name, value):
        wait_until(lambda: self.metric(name) == value, 60, f"{name} to be {value}")

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def stop(self):
        self.process.send_signal(signal.SIGINT)
        return self.process.wait(60)


class Client:
    def __init__(self, url, path="/ws", **options):
        self.socket = connect(f"ws{url.removeprefix('http')}{path}", proxy=None, max_size=None, **options)
        self.socket.__enter__()

    def send(self, kind, data=None):
        self.socket.send(json.dumps({"type": kind} if data is None else {"type": kind, "data": data}))

    def receive(self):
        return json.loads(self.socket.recv(60))["data"]

    def ask(self, kind, data=None):
        self.send(kind, data)
        return self.receive()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()


def quirky_spec(app="walk", **keys):
    return {"path": str(QUIRKY), "app": f"quirks:{app}", **keys}


@contextmanager
def serving(env, *options, variables=None, cwd=None):
    """`env` is an ENV, or a spec as a mapping."""
    with tempfile.TemporaryDirectory() as folder:
        if isinstance(env, dict):
            (file := Path(folder, "env.yaml")).write_text(json.dumps(env))
            env = file
        command = [*ROLLMARK, "serve", *map(str, [env, "--port", 0, *options])]
        inherited = {name: value for name, value in os.environ.items() if name != "ROLLMARK_ATTACH"}
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, text=True, env=inherited | (variables or {}), cwd=cwd
        ) as process:
            try:
                line = process.stdout.readline()
                assert line.startswith("Serving"), f"it ended with {process.wait(60)}"
                yield Served(process, line)
            finally:
                process.kill()
