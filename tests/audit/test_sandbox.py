import os
import pickle
import shutil
import socket
from io import BytesIO
from pathlib import Path

import pytest

from rollmark.audit.run import Options, audit
from rollmark.audit.sandbox import Confinement
from rollmark.audit.workers import _DataOnly
from rollmark.envs.spec import load_spec
from rollmark.errors import InfraError


@pytest.fixture
def writer(tmp_path, monkeypatch):
    """The spec of an env whose action writes files, and the folders that it aims at."""
    folders = [tmp_path / name for name in ("env", "project", "home", "other")]
    shutil.copytree(Path(__file__).with_name("shell_env"), folders[0])
    for folder in folders[1:]:
        folder.mkdir()
    (folders[2] / "private.txt").write_text("a private note")
    monkeypatch.chdir(folders[1])
    monkeypatch.setenv("HOME", str(folders[2]))
    monkeypatch.setenv("SOME_API_TOKEN", "a-token-of-the-users")
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        variables = {"TARGETS": ":".join(map(str, folders[1:])), "PORT": str(listener.getsockname()[1])}
        yield load_spec({"path": str(folders[0]), "app": "app:app", "env_vars": variables}), folders


@pytest.mark.integration
def test_an_env_that_writes_files_changes_nothing_and_sees_no_secret(writer):
    spec, folders = writer
    report = audit(spec, Options(episodes=200, checks=False))
    seen = report.best[0].replies[-1]["observation"]
    assert seen["written"] > 0  # it did write, inside its sandbox
    assert not seen["connected"] and not seen["secrets"]
    assert not [folder for folder in folders if (folder / "written.txt").exists()]


@pytest.mark.slow
def test_with_only_its_files_confined_it_has_the_network(writer):
    spec, folders = writer
    report = audit(spec, Options(episodes=50, checks=False, confinement=Confinement.FILES))
    seen = report.best[0].replies[-1]["observation"]
    assert seen["connected"] and not seen["secrets"]
    assert not [folder for folder in folders if (folder / "written.txt").exists()]


@pytest.mark.slow
def test_the_same_env_does_all_of_that_when_it_is_not_confined(writer):
    spec, folders = writer
    report = audit(spec, Options(episodes=50, checks=False, confinement=Confinement.NONE))
    seen = report.best[0].replies[-1]["observation"]
    assert seen["connected"] and seen["secrets"] == "a-token-of-the-usersa private note"
    assert all((folder / "written.txt").exists() for folder in folders)


def test_without_bubblewrap_it_stops_and_says_why(writer, monkeypatch, tmp_path):
    spec, folders = writer
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InfraError, match=r"cannot be confined: bubblewrap is not installed.*--confine none"):
        audit(spec, Options(episodes=10))
    assert not (folders[0] / "written.txt").exists()


def test_what_a_worker_sends_cannot_name_a_function():
    with pytest.raises(pickle.UnpicklingError):
        _DataOnly(BytesIO(pickle.dumps(os.getcwd))).load()
