"""The set-up action's steps, with real pip and boto3."""

import json
import subprocess
import sys
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

import pytest

from rollmark.starter.project import SOURCE_FILE, start_project
from tests.starter.actions import Job
from tests.support import commit, git
from tests.system.wheels import empty_venv, write_openenv_wheels, write_wheel

BUILD_SYSTEM = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
BACKEND = """
import os, shutil
def build_wheel(folder, *_, **__):
    return os.path.basename(shutil.copy("my_env-1-py3-none-any.whl", folder))
"""


def install(tmp_path, place, env_needs):
    """Returns the job, and the folder of its programs."""
    project, wheels = tmp_path / "project", tmp_path / "wheels"
    write_openenv_wheels(wheels)
    ours = write_wheel(wheels, "rollmark", "1", {"rollmark.py": ""}, ["openenv>=0.10"])
    write_wheel(wheels, "physics", "1", {"physics.py": ""}, ["openenv-core"])
    write_wheel(project / place, "my-env", "1", {"my_env.py": ""}, env_needs)
    for name, text in {"openenv.yaml": "", "pyproject.toml": BUILD_SYSTEM, "backend.py": BACKEND}.items():
        (project / place / name).write_text(text)
    start_project(project, play=False)
    (project / SOURCE_FILE).write_text(f"# a comment\n{ours}\n")
    commit(project, {})
    programs = empty_venv(tmp_path / "venv", wheels)
    job = Job(project, tmp_path / "temp", {})
    job.variables["PATH"] = f"{programs}:{job.variables['PATH']}"
    return job.set_up("Install"), programs


@pytest.mark.integration
def test_an_env_brings_its_dependencies_but_neither_itself_nor_the_old_openenv(tmp_path):
    job, programs = install(tmp_path, "envs/it's «mine» #1", ["physics"])

    assert not job.failed, job.log
    assert "::warning::The env runs on openenv==0.10.0" in job.log
    listed = (tmp_path / "venv").glob("lib/*/site-packages/*.dist-info")
    assert sorted(path.stem for path in listed) == ["openenv-0.10.0", "physics-1", "rollmark-1"]
    runs = subprocess.check_output([programs / "python", "-c", "import openenv.new; print(openenv.RUNS)"])
    assert runs == b"0.10.0\n"
    for name in ("build/lib/my_env.py", "my_env.egg-info/PKG-INFO"):  # as setuptools leaves them
        (left := job.workspace / "envs/it's «mine» #1" / name).parent.mkdir(parents=True)
        left.touch()
    assert not git(job.workspace, "status", "--porcelain", "--", ":!*.pyc")


@pytest.mark.integration
def test_an_env_whose_needs_clash_with_rollmarks_is_refused(tmp_path):
    write_wheel(tmp_path / "wheels", "openenv", "0.4.0", {})

    job, _ = install(tmp_path, ".", ["openenv<0.5"])

    assert job.failed and "conflict" in job.log


@pytest.mark.integration
def test_a_suite_that_trains_gets_the_extra_and_no_other_rollmark(tmp_path):
    project, wheels = tmp_path / "project", tmp_path / "wheels"
    ours = write_wheel(tmp_path, "rollmark", "1", {"rollmark.py": ""}, ['torch; extra == "learn"'], ["learn"])
    for name in ("torch", "rollmark"):
        write_wheel(wheels, name, "2", {})
    start_project(project)
    (project / SOURCE_FILE).write_text(str(ours))
    job = Job(project, tmp_path / "temp", {})
    job.variables["PATH"] = f"{empty_venv(tmp_path / 'venv', wheels)}:{job.variables['PATH']}"

    job.set_up("Install")

    assert not job.failed, job.log
    listed = (tmp_path / "venv").glob("lib/*/site-packages/*.dist-info")
    assert sorted(path.stem for path in listed) == ["rollmark-1", "torch-2"]


def test_with_no_source_it_names_the_file_to_fill_in(tmp_path):
    start_project(tmp_path)
    (tmp_path / SOURCE_FILE).write_text("# nothing\r\n\r\n")

    job = Job(tmp_path, tmp_path / "temp", {}).set_up("Install")

    assert job.failed and f"URL in {SOURCE_FILE}" in job.log


@pytest.fixture
def aws():
    """GitHub's token service, and an STS whose credentials are always about to end."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            assert self.path.endswith("?v=1&audience=sts.amazonaws.com")
            assert self.headers["Authorization"] == "Bearer the job's"
            self.answer(200, json.dumps({"value": f"identity-{len(server.assumed)}"}))

        def do_POST(self):
            asked = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
            if "trusting" not in asked["RoleArn"][0]:
                return self.answer(
                    403, "<ErrorResponse><Error><Code>AccessDenied</Code></Error></ErrorResponse>"
                )
            server.assumed += asked["WebIdentityToken"]
            fields = {"AccessKeyId": len(server.assumed), "SecretAccessKey": "s3cret", "SessionToken": "t"}
            fields["Expiration"] = (datetime.now(UTC) + timedelta(minutes=5)).isoformat()
            inner = "".join(f"<{name}>{value}</{name}>" for name, value in fields.items())
            result = "AssumeRoleWithWebIdentityResult"
            self.answer(200, f"<R><{result}><Credentials>{inner}</Credentials></{result}></R>")

        def answer(self, status, body):
            self.wfile.write(f"HTTP/1.0 {status} -\r\n\r\n{body}".encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        url, server.assumed = f"http://127.0.0.1:{server.server_port}", []
        server.variables = {
            "AWS_ENDPOINT_URL": url,
            "AWS_REGION": "us-west-2",
            "AWS_ACCESS_KEY_ID": "",
            "ACTIONS_ID_TOKEN_REQUEST_URL": f"{url}/token?v=1",
            "ACTIONS_ID_TOKEN_REQUEST_TOKEN": "the job's",
        }
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()


def assume(role, folder, aws):
    start_project(folder)
    context = {"inputs.aws-role": f"arn:aws:iam::123456789012:role/{role}"}
    return Job(folder, folder / "temp", context, variables=aws.variables).set_up("Assume")


def test_aws_credentials_are_renewed_within_one_process(tmp_path, aws):
    job = assume("trusting", tmp_path / "my project", aws)
    twice = "import boto3; held = boto3.Session().get_credentials(); print(held.access_key, held.access_key)"

    job.step({"run": f"{sys.executable} -c '{twice}'"})

    assert not job.failed, job.log
    first, second = map(int, job.log.split())
    assert first < second
    assert len(set(aws.assumed)) == len(aws.assumed)  # GitHub's token lasts minutes, so none is used again


def test_a_role_that_cannot_be_assumed_fails_the_set_up(tmp_path, aws):
    job = assume("closed", tmp_path, aws)

    assert job.failed and "AccessDenied" in job.log
