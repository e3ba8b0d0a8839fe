"""Clients, envs and the gateway itself go wrong."""

import json
import os
import signal
import socket
import time
from contextlib import suppress

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from tests.envs.support import LEFT, RIGHT, is_gone
from tests.serving.support import quirky_spec, serving
from tests.support import rollmark, rollmark_json, wait_until

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def lone_gateway():
    with serving(quirky_spec("lone", step_timeout=3), "--sessions", 3, "--queue", "3s") as served:
        yield served


@pytest.fixture
def lone(lone_gateway):
    """Three sessions of an env that admits one. No test may leak any."""
    yield lone_gateway
    lone_gateway.wait_for("sessions", 0)
    lone_gateway.wait_for("processes", 3)


def pid_of(client):
    return client.ask("reset", {"quirk": "pid"})["observation"]["extra"]


def test_clients_queue_in_order_and_are_then_refused(lone):
    with lone.client() as a, lone.client() as b, lone.client() as c:
        assert len({pid_of(one) for one in (a, b, c)}) == 3
        assert lone.get("/health").json()["status"] == "degraded"
        with lone.client() as early, lone.client() as late:
            early.send("reset", {}), late.send("reset", {})
            assert lone.metric("queue") == 2
            a.socket.socket.shutdown(socket.SHUT_RDWR)  # it dies
            assert early.receive()["observation"]["position"] == 0
            refusal = late.receive()
            assert (refusal["code"], refusal["max_sessions"]) == ("CAPACITY_REACHED", 3)
            assert lone.metric("clients_total", event="refused") == 1


@pytest.mark.parametrize(
    ("quirk", "end"),
    [
        ("exits", "lost"),
        ("hangs", "timeout"),
        pytest.param("holds_the_lock", "timeout", marks=pytest.mark.slow),
    ],
)
def test_a_fault_ends_one_session_with_an_error_and_its_process_is_replaced(lone, tmp_path, quirk, end):
    before = lone.metric("faults_total", end=end)
    with lone.client() as victim, lone.client() as neighbour:
        neighbour.ask("reset", {})
        victim.ask("reset", {"quirk": quirk, "once": str(pid_file := tmp_path / "pid")})
        victim.ask("step", RIGHT)
        for kind, data in (("step", RIGHT), ("step", RIGHT), ("state", None)):
            error = victim.ask(kind, data)
            assert (error["code"], error["end"]) == ("SESSION_ERROR", end) and "reward" not in error
        assert neighbour.ask("step", LEFT)["observation"]["position"] == -1
        assert pid_of(victim) != int(pid_file.read_text())
    wait_until(lambda: is_gone(int(pid_file.read_text())), 30)
    assert lone.metric("faults_total", end=end) == before + 1


def test_an_env_that_dies_while_its_client_thinks_is_an_error_at_the_next_step(lone):
    with lone.client() as client:
        sandbox = client.ask("reset", {"quirk": "sandbox"})["observation"]["extra"]
        os.kill(pid_of(client), signal.SIGKILL)
        lone.wait_for("sessions", 0)
        assert client.ask("step", RIGHT)["end"] == "lost"
    wait_until(lambda: is_gone(sandbox), 30)


def test_a_step_needs_a_reset_that_worked(lone):
    with lone.client() as client:
        assert "call reset first" in client.ask("step", RIGHT)["message"]
        client.ask("reset", {})
        assert client.ask("reset", {"quirk": "broken_reset"})["code"] == "EXECUTION_ERROR"
        assert "call reset first" in client.ask("step", RIGHT)["message"]
        assert "the last reset failed" in lone.get("/health").json()["reason"]
        for _ in range(2):
            client.ask("reset", {"quirk": "broken_reset"})
        health = lone.get("/health")
        assert health.status_code == 503 and "no scenario was loaded" in health.json()["reason"]
        client.ask("reset", {})
        assert lone.get("/health").json()["status"] != "unhealthy"


def test_a_client_that_leaves_a_hung_reset_frees_its_slot(lone):
    with lone.client() as client:
        client.send("reset", {"slow": 3600})
        assert client.socket.ping().wait(30)
    began = time.monotonic()
    lone.wait_for("sessions", 0)
    assert time.monotonic() - began < 25  # the reset's own limit is 30 s


def test_input_past_a_limit_is_refused(lone):
    with lone.client() as client, pytest.raises(ConnectionClosed):
        client.ask("reset", {"load": "x" * 2**24})
    with lone.client() as client:
        with suppress(ConnectionClosed):  # the refusal may come before the last is sent
            for _ in range(100):
                client.send("reset", {"slow": 1})
        assert any("ahead of their replies" in message for message in client.socket)
    with pytest.raises(InvalidStatus, match="403"):
        lone.client(origin="https://site.example")


@pytest.mark.slow
def test_a_reply_past_the_limit_is_an_error(lone):
    with lone.client() as client:
        client.ask("reset", {"quirk": "huge"})
        assert "64 MiB" in client.ask("step", RIGHT)["message"]


@pytest.mark.slow
def test_a_hang_spares_the_sessions_that_share_its_process():
    with serving(quirky_spec(step_timeout=2), "--sessions", 8, "--processes", 1) as served:
        victim, *others = [served.client() for _ in range(8)]
        [pid] = {pid_of(one) for one in others}
        victim.ask("reset", {"quirk": "hangs"}), victim.ask("step", RIGHT)
        assert victim.ask("step", RIGHT)["end"] == "timeout"
        assert pid_of(victim) != pid
        for client in others:
            with client:
                assert client.ask("step", RIGHT)["reward"] == 1
        wait_until(lambda: is_gone(pid), 30)


@pytest.mark.slow
def test_a_slow_call_that_its_client_left_costs_a_shared_process_only_if_it_hangs():
    with serving(quirky_spec(reset_timeout=8), "--sessions", 2, "--processes", 1) as served:
        for seconds, replaced in ((4, 0), (3600, 1)):
            with served.client() as client:
                client.send("reset", {"slow": seconds})
                assert client.socket.ping().wait(30)
            served.wait_for("sessions", 0)
            time.sleep(8)
            assert served.get("/metrics").text.count('replacements_total{end="timeout"} 1') == replaced


def test_ctrl_c_lets_episodes_end_and_what_was_played_is_recorded(tmp_path):
    with serving(quirky_spec(), "--sessions", 3, "--out", tmp_path / "out") as served:
        with served.client() as client:
            client.ask("reset", {"seed": 1, "quirk": "raises"})
            client.ask("step", RIGHT), client.ask("step", RIGHT)
            client.ask("reset", {"quirk": "bad_observation"})
            client.ask("step", RIGHT), client.ask("step", RIGHT)
            client.ask("reset", {})
            client.ask("step", RIGHT), client.ask("step", {"move": "up"})
        with served.client() as playing, served.client() as resting:
            playing.ask("reset", {"seed": 5, "start": 1})
            served.process.send_signal(signal.SIGINT)
            assert "shutting down" in resting.receive()["message"]
            assert served.get("/health").status_code == 503
            with served.client() as late:
                assert late.receive()["code"] == "CAPACITY_REACHED"
            assert [playing.ask("step", RIGHT)["done"] for _ in range(2)] == [False, True]
            with suppress(ConnectionClosed):
                assert "shutting down" in playing.ask("reset", {})["message"]
            assert served.process.wait(25) == 0
    seen = rollmark_json("inspect", tmp_path / "out")
    assert seen["ends"] == {"env_error": 2, "gave_up": 1, "done": 1} and seen["whole"]
    assert (seen["scored"], seen["score_mean"], seen["steps"]) == (2, 1.5, 5)
    assert "floor gave way" in seen["errors"]["env_error"]["error"]
    for view in (["--episode", 2], ["--html", tmp_path / "view.html"]):  # that episode has no seed
        assert rollmark("inspect", tmp_path / "out", *view).returncode == 0
    assert "already holds" in rollmark("serve", "gym:CartPole-v1", "--out", tmp_path / "out").stderr


def test_the_token_the_rate_and_idle_time_hold_and_nothing_outlives_sigkill():
    token = "a-token-of-enough-length"
    header = {"Authorization": f"Bearer {token}"}
    options = ["--sessions", 2, "--idle", "2s", "--rate", 5]
    with serving(quirky_spec(), *options, variables={"ROLLMARK_SERVE_TOKEN": token}) as served:
        for path in ("/schema", "/metrics"):
            tried = ({}, {"Authorization": "Bearer x"}, header)
            assert [served.get(path, headers=one).status_code for one in tried] == [401, 401, 200]
        with pytest.raises(InvalidStatus, match="401"):
            served.client()
        with served.client(additional_headers=header) as client:
            began = time.monotonic()
            for _ in range(6):
                client.ask("state")
            assert time.monotonic() - began >= 1
            client.ask("reset", {"quirk": "sandbox"})
            assert "idle for 2 s" in client.receive()["message"]
        with served.client(additional_headers=header) as client:
            client.ask("reset", {"quirk": "holds_the_lock"}), client.ask("step", RIGHT)
            client.send("step", RIGHT)
            started = served.descendants()
            assert not any(token in one.environ().values() for one in started)
            served.process.kill()
            wait_until(lambda: all(is_gone(one.pid) for one in started), 30)


@pytest.mark.slow
@pytest.mark.parametrize(("app", "code", "said"), [("unbuildable", 1, "no session"), ("absent", 2, "absent")])
def test_an_env_that_cannot_start_is_told_at_once(tmp_path, app, code, said):
    (spec := tmp_path / "env.yaml").write_text(json.dumps(quirky_spec(app)))
    done = rollmark("serve", spec, "--port", 0, "--sessions", 1)
    assert (done.returncode, done.stdout) == (code, "") and said in done.stderr
