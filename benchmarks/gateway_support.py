"""What the `gateway_*` benchmarks share: servers in processes of their own, and a light client."""

import argparse
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import aiohttp
import psutil

HERE = Path(__file__).parent


def adder(app, **keys):
    return {"path": str(HERE / "gateway_env"), "app": f"apps:{app}", **keys}


@contextmanager
def gateway(spec, *options, template=None):
    """Its URL and its process, once it serves."""
    if template:
        options = [*options, "--template", Path(template).resolve()]
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
        json.dump(spec, file)
        file.flush()
        command = [sys.executable, "-m", "rollmark", "serve", file.name, "--port", "0", *map(str, options)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=HERE) as process:
            try:
                yield re.search(r"http://\S+(?=:)", process.stdout.readline())[0], psutil.Process(process.pid)
            finally:
                process.terminate()


@contextmanager
def stock_server(folder, app):
    """Its URL and its process, at once. A request waits until it is up."""
    with socket.create_server(("127.0.0.1", 0), backlog=4096) as listener:
        code = (
            "import socket, sys, uvicorn; listener = socket.socket(fileno=int(sys.argv[2])); "
            "uvicorn.Server(uvicorn.Config(sys.argv[1], log_level='warning')).run([listener])"
        )
        command = [sys.executable, "-c", code, app, str(listener.fileno())]
        with subprocess.Popen(command, cwd=folder, pass_fds=[listener.fileno()]) as process:
            try:
                yield f"http://127.0.0.1:{listener.getsockname()[1]}", psutil.Process(process.pid)
            finally:
                process.kill()


def total(process, measure):
    """Over the process and its descendants."""
    values = []
    for one in (process, *process.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            values.append(measure(one))
    return sum(values)


def cpu_seconds(process):
    return total(process, lambda one: sum(one.cpu_times()[:2]))


def megabytes(process):
    """Proportional set sizes, so that shared pages count once."""
    return total(process, lambda one: one.memory_full_info().pss / 1e6)


def metric(url, name):
    text = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{url}/metrics").read().decode()
    return sum(map(float, re.findall(rf"(?m)^rollmark_{name}(?:{{.*}})? (\S+)", text)))


def client():
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), timeout=aiohttp.ClientTimeout())


async def ask(peer, kind, data):
    await peer.send_str(json.dumps({"type": kind, "data": data}))
    return json.loads((await peer.receive()).data)["data"]


def size_options(sessions):
    parser = argparse.ArgumentParser()
    parser.add_argument("--sessions", type=int, default=sessions)
    parser.add_argument("--template", help="serve through Ray, on a local cluster of this compute template")
    return parser


def show_load(targets):
    targets.show("load_average", os.getloadavg()[0])
