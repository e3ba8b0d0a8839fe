import json
import os
import threading
from contextlib import ExitStack
from functools import cache
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from rollmark.agents.harbor.install import PYTHON_VARIABLE, harbor_python
from rollmark.clusters.installed import backend_names
from rollmark.clusters.targets import backend_of
from rollmark.driver import ray_driver
from rollmark.system.overrides import overridden
from tests.support import KEY, REPOSITORY

SHARED = ExitStack()

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")

# No test may reach a real account, or write into the summary of the job that runs it.
for name in ("AWS_PROFILE", "AWS_SESSION_TOKEN", "GITHUB_STEP_SUMMARY", "RAY_ADDRESS", "TEST_OUTPUT_JSON"):
    os.environ.pop(name, None)
os.environ.update(
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ENDPOINT_URL="http://127.0.0.1:9",
    GRADIO_ANALYTICS_ENABLED="False",
    FASTMCP_CHECK_FOR_UPDATES="off",
    HF_HUB_DISABLE_TELEMETRY="1",
)


@pytest.fixture(autouse=True, scope="session")
def private_state_dir(tmp_path_factory):
    os.environ["ROLLMARK_HOME"] = str(tmp_path_factory.mktemp("rollmark-home"))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file's tests share its fixtures, and all files that use `cluster` share one, so each is a group."""
    on_cluster = {item.path for item in items if "cluster" in item.fixturenames}
    for item in items:
        item.add_marker(
            pytest.mark.xdist_group(
                "cluster" if item.path in on_cluster else str(item.path.relative_to(REPOSITORY))
            )
        )
        if "cluster" in item.fixturenames:
            item.add_marker("integration")
    items.sort(key=lambda item: item.path not in on_cluster)


@pytest.hookimpl(trylast=True)
def pytest_runtest_teardown(nextitem):
    """An idle cluster would take CPU from the tests that follow."""
    if not nextitem or nextitem.get_closest_marker("xdist_group").args != ("cluster",):
        with overridden(os.environ, {}):  # its end puts back the variables of its start
            SHARED.close()
        shared_cluster.cache_clear()


@cache
def shared_cluster(with_harbor):
    """The variables that attach to it."""
    import ray

    before = dict(os.environ)
    variables = {"PYTHONPATH": str(REPOSITORY), "OPENAI_API_KEY": KEY}  # workers import the tests' envs
    if with_harbor:
        variables[PYTHON_VARIABLE] = str(harbor_python(REPOSITORY / ".tools"))
    with overridden(os.environ, variables):
        SHARED.enter_context(ray_driver())
        ray.shutdown()
        return dict(os.environ.items() - before.items())


@pytest.fixture(scope="module")
def cluster(request, private_state_dir):
    """This process is a driver of the shared cluster, and commands that tests run attach to it too."""
    from rollmark.clusters.ray_private import driver_environment

    with_harbor = any("agents" in item.path.parts for item in request.session.items)
    with driver_environment(shared_cluster(with_harbor)), ray_driver():
        yield


@pytest.fixture
def toy(monkeypatch):
    yield from toy_backend(monkeypatch)


def toy_backend(monkeypatch):
    """Installs the back end `toy`, also for commands that the test runs."""
    folder = str(Path(__file__).parent / "runner" / "toy")
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("PYTHONPATH", folder, prepend=os.pathsep)
    backend_names.cache_clear()
    yield (backend := backend_of("toy"))
    for cluster in backend.find():
        backend.down(cluster)
    backend_names.cache_clear()
    backend_of.cache_clear()


@pytest.fixture
def webhook(monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["text"])
            self.send_response_only(server.status)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.posts, server.status = [], 200
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        monkeypatch.setenv("ROLLMARK_WEBHOOK_URL", f"http://127.0.0.1:{server.server_port}/secret")
        yield server
        server.shutdown()
