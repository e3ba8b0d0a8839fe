import os
import secrets
import shutil
import socket
import subprocess

import boto3
import httpx
import pytest
from moto.server import ThreadedMotoServer

from rollmark.history.store.store import open_store
from tests.support import REPOSITORY, bare_repository, wait_until


@pytest.fixture
def store(tmp_path):
    return open_store(str(tmp_path / ".rollmark"))


@pytest.fixture(scope="package")
def moto():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


@pytest.fixture(scope="package")
def minio(tmp_path_factory):
    program = shutil.which("minio", path=f"{REPOSITORY}/.tools/minio/bin:{os.environ['PATH']}")
    if not program:
        pytest.skip("needs minio; `make test-slow` installs it")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    home = tmp_path_factory.mktemp("minio")
    settings = {"MINIO_ROOT_USER": "testing", "MINIO_ROOT_PASSWORD": "testing-secret", "HOME": str(home)}
    settings |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}

    def is_ready():
        try:
            return httpx.get(f"http://{address}/minio/health/cluster").is_success
        except httpx.TransportError:
            return False

    command = [program, "server", "--quiet", "--address", address, home / "data"]
    with subprocess.Popen(command, env=settings) as server:
        try:
            wait_until(is_ready, 60, "MinIO")
            yield f"http://{address}"
        finally:
            server.kill()


def new_bucket(server, request, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", request.getfixturevalue(server))
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "testing-secret")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    bucket = f"history-{secrets.token_hex(4)}"
    boto3.Session().client("s3").create_bucket(Bucket=bucket)  # the default session keeps earlier keys
    return f"s3://{bucket}/team a/nightly"


MOTO = pytest.param("moto", marks=pytest.mark.integration)
GIT = pytest.param("git", marks=pytest.mark.integration)
MINIO = pytest.param("minio", marks=pytest.mark.slow)


@pytest.fixture(params=[MOTO, MINIO])
def bucket(request, monkeypatch):
    return new_bucket(request.param, request, monkeypatch)


@pytest.fixture(params=["folder", GIT, MOTO, MINIO])
def location(request, monkeypatch, tmp_path):
    """Every kind of store."""
    if request.param == "folder":
        return str(tmp_path / "my störe")
    if request.param == "git":
        return f"git:{bare_repository(tmp_path / 'our störe.git')}#runs/nightly"
    return new_bucket(request.param, request, monkeypatch)
