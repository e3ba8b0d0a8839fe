import socket
import threading
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
import uvicorn
from fastapi.responses import JSONResponse

from rollmark.envs.hosts.placement import open_host
from rollmark.envs.hosts.wire import ServerFull
from rollmark.envs.session import Fault
from rollmark.envs.spec import load_spec
from rollmark.errors import UsageError
from tests.envs.hosts.plain_http import apps
from tests.envs.support import LEFT, QUIRKY, RIGHT, is_gone, play
from tests.support import wait_until

FOR_0_1 = """
from dataclasses import dataclass
from openenv_core.env_server import Action, Environment, Observation, State, create_fastapi_app

@dataclass(kw_only=True)
class Move(Action):
    move: str

@dataclass(kw_only=True)
class Seen(Observation):
    position: int

class Walk(Environment):
    state = State()

    def reset(self):
        self.position = 0
        return Seen(position=0)

    def step(self, action):
        self.position += 1
        return Seen(position=self.position, reward=1.0, done=self.position == 2)

app = create_fastapi_app(Walk(), Move, Seen)
"""


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("ROLLMARK_HOME", str(tmp_path))


@contextmanager
def served(app, **options):
    server = uvicorn.Server(uvicorn.Config(app, log_level="critical", **options))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        try:
            with open_host(load_spec(f"http://127.0.0.1:{listener.getsockname()[1]}")) as host:
                yield host
        finally:
            server.should_exit = True
            thread.join()


@pytest.mark.parametrize("shape", [apps.flat_app, apps.wrapped_app, apps.undocumented_app])
def test_every_shape_gives_the_same_episode(shape):
    with served(shape()) as host:
        first, *steps = play(host, [RIGHT, RIGHT], task="long", seed=3)
        fields = host.schema().get("action", {}).get("properties", {})
    assert first["observation"]["task"] == "long"
    assert steps == [
        {"observation": {"position": at}, "reward": 1, "done": at == 2, "metadata": {"grade": 0.5}}
        for at in (1, 2)
    ]
    assert list(fields) == ([] if shape is apps.undocumented_app else ["move"])


def test_a_refusal_names_its_cause_and_a_refused_action_keeps_the_env():
    with served(apps.wrapped_app()) as host, closing(host.session()) as session:
        with pytest.raises(Fault, match="/reset answered HTTP 400: no such task"):
            session.reset({"task": "unknown"})
        session.reset({})
        with pytest.raises(Fault, match=r"action\.move: Input should be 'left' or 'right'") as raised:
            session.step({"move": "up"})
        assert raised.value.end == "invalid_action"
        assert session.step(LEFT)["observation"] == {"position": -1}


def test_an_env_that_limits_its_rate_is_quoted():
    @(app := apps.flat_app()).middleware("http")
    async def limit(request, answer):
        is_limited = request.url.path == "/step"
        return JSONResponse({"detail": "2 a minute"}, 429) if is_limited else await answer(request)

    with served(app) as host, pytest.raises(Fault, match="HTTP 429: 2 a minute"):
        play(host, [RIGHT])


@pytest.mark.parametrize("answer", ["hello", "[]", '{"type": "reset", "observation": {}}'])
def test_a_socket_with_messages_of_its_own_is_passed_over(answer):
    with served(apps.with_socket(answer)) as host:
        host.schema()
        assert play(host, [RIGHT])[1]["reward"] == 1


def test_a_hand_written_socket_that_speaks_openenv_is_preferred():
    answer = '{"type": "error", "data": {"message": "said on the socket"}}'
    with served(apps.with_socket(answer)) as host, pytest.raises(Fault, match="said on the socket"):
        host.schema()
        play(host, [])


@pytest.mark.integration
def test_a_folders_socket_with_messages_of_its_own_is_passed_over():
    with open_host(
        load_spec({"path": str(Path(__file__).parent), "app": "apps:with_feed"}), "server"
    ) as host:
        assert play(host, [RIGHT])[1]["reward"] == 1


def test_a_url_has_one_session_however_many_hosts_ask():
    with served(apps.flat_app()) as host, open_host(host.spec) as other:
        assert host.room(8) == 1
        with closing(host.connect()), pytest.raises(ServerFull):
            other.connect_once()
        other.connect_once().close()


@pytest.mark.integration
@pytest.mark.parametrize("document", ["shown", "hidden"])
def test_a_newer_servers_http_routes_are_never_played(document, monkeypatch):
    """As behind a proxy that passes no WebSockets on."""
    from rollmark.envs.hosts.app_loader import import_app

    app = import_app(QUIRKY, "quirks:walk")
    if document == "hidden":
        monkeypatch.setattr(app, "openapi", dict)
    with served(app, ws="none") as host, pytest.raises(UsageError, match="opens no WebSocket"):
        host.connect()


@pytest.mark.integration
def test_each_session_gets_a_server_and_one_that_hangs_is_replaced():
    spec = load_spec({"path": str(Path(apps.__file__).parent), "app": "apps:flat", "step_timeout": 2})
    with open_host(spec, "server") as host, closing(host.session()) as one, closing(host.session()) as two:
        hanging, sound = one.reset({"task": "hangs"}), two.reset({})
        assert hanging["observation"]["pid"] != sound["observation"]["pid"] and host.room(8) == 1
        with pytest.raises(Fault, match="did not answer"):
            one.step(RIGHT)
        wait_until(lambda: is_gone(hanging["observation"]["pid"]), 20, "the hung server to end")
        assert two.step(RIGHT)["observation"] == {"position": 1}
        two.reset({"task": "raises"})
        with pytest.raises(Fault, match="HTTP 500: RuntimeError: the floor gave way"):
            two.step(RIGHT)


@pytest.mark.slow
def test_a_real_openenv_0_1_server(tmp_path):
    (tmp_path / "old.py").write_text(FOR_0_1)
    keys = {"path": str(tmp_path), "app": "old:app"}
    with open_host(load_spec(keys), "server") as host, pytest.raises(UsageError, match=r"openenv-core==0\.1"):
        host.schema()
    (tmp_path / "requirements.txt").write_text("openenv-core==0.1.1")
    with open_host(load_spec({**keys, "requirements": "requirements.txt"})) as host:
        replies = play(host, [RIGHT, RIGHT], seed=1)
    assert [(one["observation"]["position"], one["done"]) for one in replies] == [(0, 0), (1, 0), (2, 1)]
