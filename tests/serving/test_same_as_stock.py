"""The gateway beside a stock server, on awkward envs. Replies are compared as text."""

import json
import random
import re

import httpx
import pytest
from websockets.exceptions import ConnectionClosed

from tests.envs.hosts.containers.test_process import archive, image, servers  # noqa: F401
from tests.envs.support import LEFT, RIGHT, is_gone, quirky
from tests.envs.test_same_everywhere import APPS, CALLS, FOLDER, MOVES, REFUSED, stock  # noqa: F401
from tests.serving.support import Client, quirky_spec, serving
from tests.support import wait_until

pytestmark = pytest.mark.integration

DOUBLE = {"name": "double", "arguments": {"number": 4}}
RPCS = [
    {"jsonrpc": "2.0", "id": 1, "method": "tools/list"},
    {"jsonrpc": "2.0", "id": "b", "method": "tools/call", "params": DOUBLE},
    {"jsonrpc": "2.0", "id": 3, "method": "nothing"},
    {"id": 4},
]
ODD = ["{", "[1]", '{"type":"jump"}', '{"type":[]}', '{"type":"step"}', '{"type":"close","x":1}', "é"]
REQUESTS = [
    *(("GET", path, None) for path in ("/schema", "/metadata", "/state", "/health", "/list_environments")),
    *(("GET", path, None) for path in ("/openapi.json", "/nothing", "/x/splits", "/step")),
    ("POST", "/health", None),
    ("POST", "/reset", {"seed": 3}),
    ("POST", "/step", {"action": {"way": "up"}}),
    *(("POST", "/mcp", rpc) for rpc in RPCS),
]


def awkward(app):
    return {"path": str(FOLDER), "app": f"awkward:{app}"}


def script(app, seed):
    actions = CALLS if app == "tools" else MOVES * 8 + REFUSED
    messages = [{"type": "step", "data": action} for action in actions] * 2
    messages += [{"type": "state"}, *({"type": "mcp", "data": rpc} for rpc in RPCS)]
    texts = random.Random(seed).choices([*map(json.dumps, messages), *ODD], k=5)
    return [json.dumps({"type": "reset", "data": {"seed": seed}}), *texts, '{"type": "close"}']


def replies(url, texts, path="/ws"):
    answers = []
    with Client(url, path) as client:
        try:
            for text in texts:
                client.socket.send(text)
                answers.append(client.socket.recv(60))
        except ConnectionClosed:
            answers.append("closed")
    return answers


def responses(url, requests):
    with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
        answers = [client.request(method, path, json=body) for method, path, body in requests]
    return [(one.status_code, one.headers.get("content-type"), one.text) for one in answers]


@pytest.mark.parametrize(
    "app", [app if app in ("plain", "tools") else pytest.param(app, marks=pytest.mark.slow) for app in APPS]
)
def test_every_route_answers_as_a_stock_server_does(stock, app):  # noqa: F811
    with serving(awkward(app), "--sessions", 2) as served:
        # That env notes its thread in a global, and the gateway's HTTP requests have their own process.
        requests = [one for one in REQUESTS if (app, one[1]) != ("one_thread", "/reset")]
        assert responses(served.url, requests) == responses(stock[app], requests)
        seen = []
        for seed in range(40):
            seen += replies(served.url, script(app, seed))
            expected = replies(stock[app], script(app, seed))
            assert seen[-len(expected) :] == expected
        assert sum('"observation"' in reply for reply in seen) >= 40
        texts = [*map(json.dumps, RPCS), "{"]
        assert replies(served.url, texts, "/mcp") == replies(stock[app], texts, "/mcp")


def in_a_named_session(url):
    def post(method, **params):
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return httpx.post(f"{url}/mcp", json=request, trust_env=False, timeout=60).json()

    said = [post("openenv/session/create")]
    name = said[0]["result"]["session_id"]
    said += [post("tools/call", session_id=name, **DOUBLE), post("tools/list", session_id="other")]
    with Client(url, f"/ws?session_id={name}") as client, Client(url, f"/ws?session_id={name}") as second:
        said += [client.ask("step", CALLS[1]), second.receive()]
        said.append(post("openenv/session/close", session_id=name))
    said.append(post("openenv/session/close"))
    return json.dumps(said, sort_keys=True).replace(name, "ID")


@pytest.mark.parametrize("relayed", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_sessions_that_mcp_names_are_as_on_a_stock_server(stock, relayed):  # noqa: F811
    with serving(stock["tools"] if relayed else awkward("tools"), "--sessions", 2) as served:
        assert in_a_named_session(served.url) == in_a_named_session(stock["tools"])
        served.wait_for("sessions", 0)


def test_an_env_at_a_url_is_relayed_within_its_capacity(stock):  # noqa: F811
    with serving(stock["plain"], "--sessions", 20) as served:
        assert ": 8 sessions" in served.line
        for seed in range(20):
            assert replies(served.url, script("plain", seed)) == replies(
                stock["plain"], script("plain", seed)
            )
        assert responses(served.url, REQUESTS) == responses(stock["plain"], REQUESTS)


@pytest.mark.slow
def test_task_routes_and_the_capacity_error_are_a_stock_servers():
    from rollmark.envs.hosts.server import ServerHost

    requests = [
        ("GET", "/catalogue/splits", None),
        *(("POST", f"/catalogue/{route}", {"split": "train"}) for route in ("tasks", "num_tasks", "task")),
    ]
    with (
        ServerHost(quirky("catalogue")) as host,
        serving(quirky_spec("catalogue"), "--sessions", 2, "--queue", "0.1s") as served,
    ):
        said = []
        for url in (served.url, host.first_server().url):
            with Client(url) as first, Client(url) as second:
                first.ask("state"), second.ask("state")
                with Client(url) as third:
                    said.append((third.receive(), responses(url, requests)))
        assert said[0] == said[1]
        assert said[0][0]["code"] == "CAPACITY_REACHED"
        assert re.search(r"1000000000", said[0][1][2][-1])


PLAIN_HTTP = """
from fastapi import FastAPI

app, game = FastAPI(), {}

@app.post("/reset")
def reset(body: dict):
    game["total"] = body.get("seed", 0)
    return {"observation": game, "done": False}

@app.post("/step")
def step(action: dict):
    game["total"] += 1
    return {"observation": game, "reward": 1, "done": False}
"""


@pytest.mark.slow
def test_a_plain_http_env_gets_a_socket_and_a_server_for_each_session(tmp_path):
    (tmp_path / "game.py").write_text(PLAIN_HTTP)
    with serving({"path": str(tmp_path), "app": "game:app"}, "--sessions", 2) as served:
        with served.client() as first, served.client() as second:
            first.ask("reset", {"seed": 10}), second.ask("reset", {"seed": 20})
            assert [one.ask("step", {})["observation"]["total"] for one in (first, second)] == [11, 21]
        started = served.descendants()
        served.process.kill()
        wait_until(lambda: all(is_gone(one.pid) for one in started), 30)


@pytest.mark.slow
def test_an_image_gets_as_many_containers_as_its_sessions_need(image):  # noqa: F811
    """One holds six sessions, and one more answers HTTP."""
    with serving({"image": image}, "--sessions", 8) as served:
        containers = servers()
        assert len(containers) == 3 and "action" in served.get("/schema").json()
        clients = [served.client() for _ in range(8)]
        for start, client in enumerate(clients):
            client.ask("reset", {"start": start % 2})
        assert [one.ask("step", RIGHT)["observation"]["position"] for one in clients] == [1, 2] * 4
        clients[0].ask("reset", {"quirk": "exits"}), clients[0].ask("step", RIGHT)
        assert clients[0].ask("step", RIGHT)["end"] == "lost"
        assert clients[1].ask("step", LEFT)["observation"]["position"] == 1
        assert clients[0].ask("reset", {})["observation"]["position"] == 0
        containers += servers()
        served.process.kill()
        wait_until(lambda: all(is_gone(one.pid) for one in containers), 30)


@pytest.mark.slow
def test_an_env_on_an_older_openenv_runs_on_its_own_interpreter():
    with serving(quirky_spec("lone", requirements=["openenv-core==0.2.3"]), "--sessions", 2) as served:
        with served.client() as first, served.client() as second:
            first.ask("reset", {"start": 1}), second.ask("reset", {})
            positions = [one.ask("step", RIGHT)["observation"]["position"] for one in (first, second)]
        assert positions == [2, 1]
        assert "reset_observation" not in served.get("/schema").json()  # which newer releases send


@pytest.mark.slow
@pytest.mark.parametrize("env", ["gym:CartPole-v1", quirky_spec("wrapped")])
def test_gym_envs_and_apps_with_another_socket_play(env):
    action = {"action": 1} if isinstance(env, str) else {"move": "right"}
    with serving(env, "--sessions", 8) as served:
        clients = [served.client() for _ in range(8)]
        assert len({json.dumps(one.ask("reset", {})) for one in clients}) == 8
        assert [one.ask("step", action)["reward"] for one in clients] == [1] * 8
        assert "action" in served.get("/schema").json()
