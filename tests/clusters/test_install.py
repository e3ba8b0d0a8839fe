import importlib.metadata
import os
import shlex
import subprocess

import pytest

from rollmark.clusters.install import container_image, ray_build, setup_commands
from rollmark.errors import UsageError
from rollmark.suite.shape import NodeGroup, Software
from tests.clusters.builders import request
from tests.clusters.programs import write_program

WHEEL = "ray-3.0.0.dev0-cp311-cp311-manylinux2014_x86_64.whl"


def test_nodes_get_the_ray_of_this_machine_with_each_package_as_one_argument():
    packages = ("torch >= 2", "a; python_version < '4'", "--find-links /wheels")

    install, after = setup_commands(Software(pip_packages=packages, post_build_cmds=("make data",)))

    pinned = f"ray[client,default]=={importlib.metadata.version('ray')}"
    torch = f"torch=={importlib.metadata.version('torch').partition('+')[0]}"
    assert shlex.split(install)[-5:] == [pinned, torch, packages[1], "--find-links", "/wheels"]
    assert after == "make data"


def test_packages_in_the_working_folder_are_left_for_the_job():
    elsewhere = ("/opt/a.whl", "git+https://git.example/a", "a @ file:///a")
    in_folder = (".", "./my_env", "dist/a.whl", "a-1-py3-none-any.whl")

    (install,) = setup_commands(Software(pip_packages=(*elsewhere, *in_folder)))

    assert shlex.split(install)[-3:] == list(elsewhere)


def test_a_wheel_under_test_replaces_ray_before_its_extras_are_added():
    url = f"https://wheels.example/{WHEEL}?expires=1&by=2"

    replace, complete = map(shlex.split, setup_commands(Software(ray_version=url)))

    assert replace[-2:] == ["--force-reinstall", url]
    assert complete[-1].endswith("]==3.0.0.dev0")


@pytest.mark.parametrize(
    ("wanted", "problem"), [("latest", "must be a version"), (WHEEL, "no such Ray wheel")]
)
def test_a_ray_that_cannot_be_installed_is_refused(wanted, problem):
    with pytest.raises(UsageError, match=problem):
        ray_build(Software(ray_version=wanted))


def test_the_default_image_follows_ray_python_and_gpus():
    software = Software(ray_version="2.61.0", python="3.12.4")
    may_grow_gpus = request(NodeGroup("gpu", 4, gpus=1, min_nodes=0)).shape

    assert container_image(request().shape, software) == "rayproject/ray:2.61.0-py312-cpu"
    assert container_image(may_grow_gpus, software) == "rayproject/ray:2.61.0-py312-gpu"


@pytest.mark.parametrize("python", ["3.10", "3", "py311"])
def test_no_image_is_chosen_whose_python_cannot_run_a_job(python):
    with pytest.raises(UsageError, match=f"python is '{python}', but a node needs a version from 3.11 on"):
        container_image(request().shape, Software(python=python))


@pytest.mark.parametrize(("installed", "calls"), [(2, 0), (1, 2)])
def test_apt_runs_only_if_a_package_is_missing(tmp_path, installed, calls):
    write_program(tmp_path / "dpkg", f"yes 'Status: install ok installed' | head -{installed}")
    write_program(tmp_path / "sudo", 'shift; exec "$@"')
    write_program(tmp_path / "apt-get", 'echo "$@"')
    command = setup_commands(Software(debian_packages=("zip", "unzip", "zip")))[0]

    done = subprocess.run(
        ["bash", "-ec", command], env={"PATH": f"{tmp_path}:{os.defpath}"}, capture_output=True, check=True
    )

    assert len(done.stdout.splitlines()) == calls
    assert not calls or done.stdout.endswith(b"install zip unzip\n")
