"""A real image under each engine that works on this machine."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import closing, suppress
from pathlib import Path

import psutil
import pytest

from rollmark.envs.hosts.containers import apptainer
from rollmark.envs.hosts.containers.engine import ask
from rollmark.envs.hosts.containers.process import ENGINE_VARIABLE, ENGINES
from rollmark.envs.hosts.placement import open_host
from rollmark.envs.session import Fault
from rollmark.envs.spec import load_spec
from rollmark.errors import UsageError
from tests.clusters.programs import find_tool, write_program
from tests.envs.hosts.containers.image import TAG, write_image
from tests.envs.support import LEFT, RIGHT, play, quirky
from tests.support import rollmark, wait_until

pytestmark = pytest.mark.slow
NOBODY = 65534


@pytest.fixture(scope="module")
def archive():
    with tempfile.TemporaryDirectory() as folder:  # pytest's own folders are closed to other users
        os.chmod(folder, 0o777)
        yield write_image(Path(folder, "quirky.tar"))


@pytest.fixture(scope="module", params=ENGINES)
def image(request, archive):
    engine, folder = request.param, archive.parent
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(ENGINE_VARIABLE, engine)
        if engine == "apptainer":
            user = f"setpriv --reuid={NOBODY} --regid={NOBODY} --clear-groups" * (os.geteuid() == 0)
            script = f'HOME={folder} exec {user} {find_tool(engine)} "$@"'  # unprivileged, as on a cluster
            write_program(folder / "bin" / engine, script)
            patch.setenv("PATH", f"{folder / 'bin'}:{Path(find_tool(engine)).parent}:{os.environ['PATH']}")
            # A root folder, since a SIF file needs FUSE, which many CI machines lack.
            build = [find_tool(engine), "build", "--sandbox", folder / "root", f"docker-archive:{archive}"]
            subprocess.run(build, check=True)
            yield str(folder / "root")
        elif not shutil.which(engine) or ask(engine, "load", f"--input={archive}") is None:
            pytest.skip(f"{engine} does not work here")
        else:
            try:
                if ask(engine, "run", "--rm", TAG, "sh", "-c", "true") is None:
                    pytest.skip(f"{engine} cannot run a container here")
                yield TAG
            finally:
                ask(engine, "rmi", TAG)


def servers():
    """Those of the test image, as the host sees them."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.cmdline()[2:4] == ["uvicorn", "quirks:walk"]:
                found.append(process)
    return found


def listening():
    return {one.laddr for one in psutil.net_connections("tcp") if one.status == psutil.CONN_LISTEN}


def test_an_image_plays_as_its_folder_does_on_loopback_and_sees_only_its_own_variables(image, monkeypatch):
    secret = "it's $HOME `id`\nsecret\\n"
    monkeypatch.setenv("SOME_TOKEN", secret)
    before = listening()
    with open_host(load_spec({"image": image, "env_vars": {"COLOUR": "$SOME_TOKEN"}})) as host:
        [reply] = play(host, [], quirk="variables")
        assert reply["observation"]["extra"] == {"COLOUR": secret, "SOME_TOKEN": None}
        assert host.room(9) == 6
        opened = listening() - before
        assert opened and not [address for address in opened if address.ip in ("0.0.0.0", "::")]
        assert "secret" not in str([child.cmdline() for child in psutil.Process().children(recursive=True)])
        with open_host(quirky()) as folder:
            assert play(host, [LEFT, RIGHT], seed=4) == play(folder, [LEFT, RIGHT], seed=4)
    assert not servers()


def test_a_container_that_hangs_is_replaced(image):
    with (
        open_host(load_spec({"image": image, "step_timeout": 2})) as host,
        closing(host.session()) as session,
    ):
        session.reset({"quirk": "holds_the_lock"})
        [first] = servers()
        with pytest.raises(Fault) as raised:
            session.step(LEFT), session.step(LEFT)
        assert raised.value.end == "timeout"
        assert play(host, [RIGHT])[1]["reward"] == 1
        assert first not in servers()


@pytest.mark.parametrize("with_client", [False, True])
def test_a_container_ends_when_its_owner_is_killed(image, with_client):
    """Ray kills the children of a worker along with it."""
    script = (
        "import sys; from rollmark.envs.hosts.server import ServerHost; from rollmark.envs.spec import *;"
        "host = ServerHost(load_spec({'image': sys.argv[1]})); host.schema(); print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, image], **pipes) as owner:
        owner.stdout.readline()
        assert servers()
        for client in psutil.Process(owner.pid).children() if with_client else ():
            client.kill()
        owner.kill()
    wait_until(lambda: not servers(), 30, "the container to end")


def test_a_specs_app_replaces_the_images_command(image):
    with open_host(load_spec({"image": image, "app": "quirks:lone"})) as host:
        assert host.room(9) == 1
    with open_host(load_spec({"image": image, "app": "absent:app"})) as host:  # noqa: SIM117
        with pytest.raises(UsageError, match=r"(?s)did not start.*absent"):
            host.schema()


def test_a_suites_jobs_roll_an_image_out_and_learn_on_it(image, tmp_path):
    """Random play scores 7.5 in the walk, and a policy that lingers up to 11."""
    config = {"num_env_runners": 1, "num_envs_per_env_runner": 4, "train_batch_size": 512, "lr": 0.003}
    experiment = {
        "env": "env.yaml",
        "run": "PPO",
        "seeds": 1,
        "pass_criteria": {"episode_return_mean": 9},
        "stop": {"timesteps_total": 30_000},
        "config": config | {"minibatch_size": 128, "num_epochs": 6, "model": {"fcnet_hiddens": [32]}},
    }
    scripts = {"rollout": "rollout env.yaml --episodes 40 --max-unscored 0", "learn": "learn learning.yaml"}
    suite = [
        {"name": name, "run": {"script": f"python -m rollmark {script}", "timeout": "20m"}}
        for name, script in scripts.items()
    ]
    files = {
        "env": {"image": image, "max_steps": 20},
        "learning": {"ppo": experiment},
        "release_tests": suite,
    }
    for name, content in files.items():
        (tmp_path / f"{name}.yaml").write_text(json.dumps(content))

    done = rollmark("run", cwd=tmp_path, timeout=2400)

    assert done.returncode == 0, done.stdout + done.stderr
    assert "2 passed" in done.stdout
    wait_until(lambda: not servers(), 30, "the containers to end")


def test_apptainer_converts_an_archive_once_and_keeps_its_working_folder(archive, tmp_path, monkeypatch):
    monkeypatch.setenv("ROLLMARK_HOME", str(tmp_path))
    program, spec = find_tool("apptainer"), load_spec({"image": str(archive)})
    converted = apptainer._runnable(program, spec)
    assert apptainer._config_of(program, converted)["WorkingDir"] == "/app"
    assert apptainer._runnable("false", spec) == converted
