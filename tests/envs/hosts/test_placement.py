import os
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import numpy as np
import pytest
from websockets.sync.server import serve

from rollmark.envs.hosts.placement import open_host
from rollmark.envs.session import Fault
from rollmark.envs.spec import load_spec
from rollmark.errors import InfraError, UsageError
from tests.envs.support import LEFT, QUIRKY, RIGHT, is_gone, play, quirky
from tests.support import REPOSITORY, wait_until

pytestmark = pytest.mark.integration


@pytest.fixture(params=["embedded", "url"])
def host(request, url):
    with open_host(quirky(url=url if request.param == "url" else None)) as host:
        assert host.placement == request.param
        yield host


def pid_of(session, **arguments):
    return session.reset({"quirk": "pid", **arguments})["observation"]["extra"]


@pytest.mark.parametrize("value", [2**64 + 1, -(10**30), [float("nan"), None, float("-inf"), -0.0, 5e-324]])
def test_values_come_back_as_they_were_sent(host, value):
    replies = play(host, [{**LEFT, "carry": value}] * 2, quirk="carries", load=value)
    assert [repr(reply["observation"]["extra"]) for reply in replies] == [repr(value)] * 3


def test_a_reward_that_is_a_model_keeps_its_infinity(host):
    assert play(host, [LEFT], quirk="graded")[1]["reward"] == {"total": float("-inf")}


@pytest.mark.parametrize("placement", ["embedded", "server"])
def test_a_constructors_exception_is_quoted(placement):
    with open_host(quirky("unbuildable"), placement) as host, pytest.raises(Fault, match="KeyError: 'DATA'"):
        play(host, [])


@pytest.mark.parametrize("action", [{"move": "up"}, {}, {**LEFT, "speed": 2}, [1], {"move": object()}])
def test_a_refused_action_leaves_the_episode_alive(host, action):
    with closing(host.session()) as session:
        session.reset({})
        with pytest.raises(Fault) as raised:
            session.step(action)
        assert (raised.value.end, raised.value.fatal) == ("invalid_action", False)
        assert session.step({"move": np.str_("right")})["observation"]["position"] == 1


@pytest.mark.parametrize(
    ("quirk", "action", "end", "cause"),
    [
        ("raises", LEFT, "env_error", "the floor gave way"),
        ("bad_observation", LEFT, "env_error", "position"),
        ("huge", LEFT, "env_error", "limit of 64 MiB"),
        ("no_key", LEFT, "env_error", "reset ended the episode with an error: API_KEY is not set"),
        ("broken_reset", LEFT, "env_error", "no scenario was loaded"),
        ("", {**LEFT, "note": "rude"}, "invalid_action", "rude"),
        ("", {**LEFT, "note": "x" * 2**24}, "invalid_action", "limit of 16 MiB"),
    ],
)
def test_faults_are_named_alike_in_process_and_on_the_wire(host, quirk, action, end, cause):
    with pytest.raises(Fault, match=cause) as raised:
        play(host, [action, action], quirk=quirk)
    assert raised.value.end == end


def test_a_killed_server_loses_the_episode_and_is_replaced():
    with open_host(quirky(), "server") as host, closing(host.session()) as session:
        os.kill(first := pid_of(session), signal.SIGKILL)
        for _ in range(2):  # the second step must not land on a new env
            with pytest.raises(Fault) as raised:
                session.step(LEFT)
            assert raised.value.end == "lost"
        assert (second := pid_of(session)) != first
    assert is_gone(second)


def test_a_hung_server_is_killed_once_its_other_episodes_end():
    with open_host(quirky(step_timeout=2), "server") as host, closing(host.session()) as bystander:
        first = pid_of(bystander)
        with pytest.raises(Fault, match="within 2 s"):
            play(host, [LEFT, LEFT], quirk="hangs")
        assert bystander.step(RIGHT)["observation"]["position"] == 1
        assert pid_of(bystander) != first
        assert is_gone(first)


def test_a_class_that_is_not_safe_to_share_gets_a_process_per_session():
    with open_host(quirky("lone")) as host, ExitStack() as sessions:
        pids = [pid_of(sessions.enter_context(closing(host.session()))) for _ in range(3)]
    assert pids[0] == os.getpid()
    assert len(set(pids)) == 3


def test_sessions_queue_at_a_full_url(url):
    with open_host(quirky(url=url)) as host, ThreadPoolExecutor(14) as pool:
        assert host.room(64) == 6
        episodes = list(pool.map(lambda seed: play(host, [RIGHT] * 3, seed=seed, pause=0.05), range(14)))
    assert all(episode[-1]["done"] for episode in episodes)


def test_an_app_that_cannot_be_embedded_is_served():
    with pytest.raises(UsageError, match="cannot be embedded: it has no /ws"):
        open_host(quirky("wrapped"), "embedded")
    with open_host(quirky("wrapped", env_vars={"COLOUR": "red"})) as host:
        assert play(host, [], quirk="variables")[0]["observation"]["extra"]["COLOUR"] == "red"


def test_a_dataclass_as_the_action_is_named(tmp_path):
    (tmp_path / "old_style.py").write_text(
        "from openenv.core.env_server import Environment, Observation, create_fastapi_app\n"
        "class Move: ...\n"
        "app = create_fastapi_app(Environment, Move, Observation)\n"
    )
    with pytest.raises(UsageError, match="Move is not the pydantic model"):
        open_host(load_spec({"path": str(tmp_path), "app": "old_style:app"}), "embedded")


def test_an_env_that_reads_files_beside_it_moves_to_a_server_if_its_thread_cannot_go_there(monkeypatch):
    monkeypatch.setattr("rollmark.envs.threads.enter_on_this_thread", lambda folder: None)
    with open_host(quirky("homebound")) as host:
        assert play(host, [], quirk="relative_file")[0]["observation"]["extra"] == "hello\n"


@pytest.fixture
def package(tmp_path):
    """An env that imports only as a package, from a folder whose name is no identifier."""
    (folder := tmp_path / "my-walk" / "service").mkdir(parents=True)
    (folder.parent / "parts.py").write_text((QUIRKY / "quirks.py").read_text())
    (folder / "app.py").write_text("from ..parts import walk as app")
    return folder.parent


def test_relative_imports_work_and_a_second_env_of_the_same_modules_is_served(package, tmp_path):
    with open_host(load_spec({"path": str(package), "app": "service.app:app"}), "embedded") as host:
        assert play(host, [RIGHT])[1]["reward"] == 1
    (other := tmp_path / "other").mkdir()
    (other / "quirks.py").write_text("import not_installed")
    open_host(quirky()).close()
    advice = r"(?s)No module named 'not_installed'.*requirements: \[PACKAGE\]"
    with open_host(quirky(path=str(other))) as host, pytest.raises(UsageError, match=advice):
        host.schema()


def test_a_server_ends_with_the_process_that_started_it():
    script = (
        "from rollmark.envs.hosts.server import ServerHost; from tests.envs.support import quirky;"
        "host = ServerHost(quirky()); print(host.first_server().pid, flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], cwd=REPOSITORY, **pipes) as owner:
        server = int(owner.stdout.readline())
        owner.kill()
    wait_until(lambda: is_gone(server), 20, "the server to end")


def test_an_idle_session_answers_pings():
    clients = []

    def answer(client):
        clients.append(client)
        for _ in client:
            client.send(['{"type": "observation", ', '"data": {"observation": {}}}'])

    with serve(answer, "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        connection = open_host(quirky(url=f"http://127.0.0.1:{server.socket.getsockname()[1]}")).connect()
        assert clients[0].ping().wait(10)
        assert connection.step(b"{}") == {"observation": {}, "reward": None, "done": False}
        connection.close()


def test_a_url_that_stays_down_is_an_infrastructure_error():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        host = open_host(quirky(url=f"http://127.0.0.1:{unheard.getsockname()[1]}", start_timeout=0.1))
        with pytest.raises(InfraError, match="cannot be reached"):
            play(host, [])


@pytest.mark.slow
def test_requirements_get_an_interpreter_that_sees_no_tokens(monkeypatch):
    monkeypatch.setenv("SOME_TOKEN", "secret")
    spec = quirky(requirements=["openenv-core==0.2.3"], env_vars={"COLOUR": "$SOME_TOKEN"})
    with open_host(spec) as host:
        [reply] = play(host, [], quirk="variables")
    assert reply["observation"]["extra"] == {"COLOUR": "secret", "SOME_TOKEN": None}
    assert "metadata" not in reply  # as on that release
