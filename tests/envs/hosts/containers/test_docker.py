"""The commands that Docker and Podman get. A stand-in runs the container's first process on the host."""

import json
import os
import socket
import sys
from pathlib import Path

import pytest

from rollmark.envs.hosts.containers import process
from rollmark.envs.hosts.containers.engine import ImageConfig
from rollmark.envs.hosts.placement import open_host
from rollmark.envs.spec import load_spec
from rollmark.errors import InfraError, UsageError
from tests.clusters.programs import write_program
from tests.envs.hosts.plain_http import apps
from tests.envs.support import RIGHT, is_gone, play

STAND_IN = """
cd "$(dirname "$0")"
printf '%s\\n' "$@" >> calls
case $1 in
  image) cat config ;;
  pull) cat registry >&2; cp "$2" config ;;
  port) cat ports ;;
  run) while [ "$1" != -c ]; do shift; done; exec /bin/sh "$@" ;;
esac"""


@pytest.fixture
def engine(tmp_path, monkeypatch):
    """Podman, behind a Docker client whose daemon is down."""
    write_program(tmp_path / "docker", "exit 1")
    write_program(tmp_path / "podman", STAND_IN)
    (tmp_path / "registry").write_text("manifest unknown\n")
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.delenv(process.ENGINE_VARIABLE, raising=False)
    process._first_that_works.cache_clear()
    yield tmp_path
    process._first_that_works.cache_clear()


def test_an_image_is_pulled_published_on_loopback_and_given_its_variables_in_private(engine):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    serve = f"-m uvicorn --app-dir {Path(apps.__file__).parent} apps:flat --port {port}"
    command = f'printf %s "$KEY" > key; exec {sys.executable} {serve}'
    (engine / "walk").write_text(json.dumps({"Entrypoint": ["sh", "-c"], "Cmd": [command]}))
    (engine / "ports").write_text(f"{port}/tcp -> 127.0.0.1:{port}\n")
    key = "s3cret's $1\n`id` \\n\n"
    with open_host(load_spec({"image": "walk", "env_vars": {"KEY": key}})) as host:
        first, second = play(host, [RIGHT])
    assert second["reward"] == 1 and is_gone(first["observation"]["pid"])
    assert (engine / "key").read_text() == key
    calls = (engine / "calls").read_text()
    published = [line for line in calls.splitlines() if line.startswith("--publish")]
    assert published == [f"--publish=127.0.0.1::{one}" for one in (port, 8000, 7860)]
    assert "s3cret" not in calls and "--rm\n--interactive\n" in calls


@pytest.mark.parametrize(
    ("said", "kind"), [("manifest unknown", UsageError), ("dial tcp: timeout", InfraError)]
)
def test_a_wrong_name_is_the_users_mistake_and_an_outage_is_not(engine, said, kind):
    (engine / "registry").write_text(said)
    with open_host(load_spec("docker:nowhere")) as host, pytest.raises(kind, match=said):
        host.schema()


def test_an_engine_that_does_not_work_is_named(engine, monkeypatch):
    for chosen, kind, said in [
        ("docker", InfraError, "`docker info` fails"),
        ("podmn", UsageError, "mean 'podman'"),
    ]:
        monkeypatch.setenv(process.ENGINE_VARIABLE, chosen)
        with pytest.raises(kind, match=said):
            process.engine_for(load_spec("docker:walk"))


@pytest.mark.parametrize(
    ("config", "first"),
    [
        ({"Cmd": ["uvicorn", "a:b", "--port", "8004"], "ExposedPorts": {"6080/tcp": {}}}, 8004),
        ({"Cmd": ["sh", "-c", "uvicorn a:b --port ${PORT:-8004}"]}, 8004),
        ({"Cmd": ["gunicorn", "-b", "0.0.0.0:9000"]}, 9000),
        ({"Cmd": ["/start.sh"], "Env": ["PORT=9000"]}, 9000),
        ({"Cmd": None, "ExposedPorts": {"53/udp": {}, "9000/tcp": {}}}, 9000),
    ],
)
def test_the_likeliest_port_is_tried_first(config, first):
    assert ImageConfig.of(config, {}).ports[0] == first
