import os
import sys
import zipfile
from importlib import metadata

import pytest
import yaml

from rollmark.system.versions import version_in_use
from tests.runner.support import stored
from tests.support import rollmark
from tests.system.wheels import write_openenv_wheels


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Unpacks one over the other, as pip does. Nothing else is installed."""
    wheels = dict(zip(["openenv", "core"], write_openenv_wheels(tmp_path), strict=True))
    monkeypatch.delitem(sys.modules, "openenv", raising=False)
    standard = [path for path in sys.path if "site-packages" not in path]
    monkeypatch.setattr(sys, "path", [str(tmp_path / "job"), str(tmp_path / "site"), *standard])

    def unpack(*names, into="site"):
        for name in names:
            with zipfile.ZipFile(wheels[name]) as wheel:
                wheel.extractall(tmp_path / into)
        return tmp_path / into / "openenv"

    return unpack


@pytest.mark.parametrize(
    "order, version, noted",
    [
        ([], None, False),
        (["openenv"], "0.10.0", False),
        (["core"], "0.3.0", False),
        (["core", "openenv"], "0.10.0", False),
        (["openenv", "core"], "0.3.0", True),
    ],
)
def test_the_version_is_that_of_the_files(install, order, version, noted):
    install(*order)
    found, note = version_in_use("openenv")
    assert (found, bool(note)) == (version, noted)


def test_a_jobs_own_packages_come_before_the_nodes(install):
    install("openenv")
    install("core", into="job")
    assert version_in_use("openenv")[0] == "0.3.0"


@pytest.mark.parametrize("fault", ["mixed", "removed", "shadowed"])
def test_files_of_no_installed_version_are_unknown(install, tmp_path, fault):
    folder = install("openenv", "core")
    if fault == "mixed":
        (folder / "old.py").write_text("changed")
    elif fault == "removed":  # by uninstalling one of the two
        (folder / "__init__.py").unlink()
    else:
        (tmp_path / "job/openenv").mkdir(parents=True)
        (tmp_path / "job/openenv/__init__.py").touch()
    assert version_in_use("openenv")[0] == "unknown"


def test_a_record_names_what_its_prepare_step_installed(tmp_path, toy, monkeypatch):
    _, core = write_openenv_wheels(tmp_path)
    (site := tmp_path / "site").mkdir()
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
    run = {"prepare": f"sleep 0.5; python -m zipfile -e {core} {site}", "script": "true", "timeout": 60}
    (tmp_path / "release_tests.yaml").write_text(yaml.safe_dump([{"name": "old", "run": run}]))

    done = rollmark("run", "--on", "toy", cwd=tmp_path)

    [record] = stored(tmp_path).records()
    assert (record.versions["openenv"], record.versions["ray"]) == ("0.3.0", metadata.version("ray")), done
    assert f"openenv-core 0.3.0 ran in place of openenv {metadata.version('openenv')}" in record.notes[0]
