"""A real OpenEnv server behind the gateways of gateways.py. No name but localhost is ever looked up."""

import logging
import os
import pickle
import socket
import threading
import traceback
from contextlib import closing

import pytest
from websockets.sync.server import serve

from rollmark.diagnostics.check.run import check
from rollmark.diagnostics.stress import stress
from rollmark.envs.hosts.placement import open_host
from rollmark.envs.session import Fault
from rollmark.envs.spec import load_spec
from rollmark.errors import InfraError, UsageError
from tests.envs.hosts.gateways import Relay, write_certificate
from tests.envs.support import LEFT, RIGHT, play, quirky
from tests.support import rollmark, rollmark_json

pytestmark = pytest.mark.integration

TOKEN = "sesame-0123456789"
BEARER = {"Authorization": "Bearer $DOOR"}


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    look_up = socket.getaddrinfo

    def on_loopback(host, *rest, **keywords):
        if host not in ("localhost", "127.0.0.1"):
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return look_up("127.0.0.1", *rest, **keywords)

    monkeypatch.setattr(socket, "getaddrinfo", on_loopback)
    for name in [name for name in os.environ if name.lower().endswith("_proxy") or name == "HF_TOKEN"]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("DOOR", f"{TOKEN}\n")


@pytest.fixture
def gateway(url, tmp_path, monkeypatch):
    certificate = write_certificate(tmp_path / "tls.pem", "localhost", "acme-my-env-v2.hf.space")
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    with Relay(url, certificate) as relay:
        relay.refuse = lambda head: None if TOKEN in head else "401 Unauthorized"
        yield relay


@pytest.fixture
def proxy(gateway, monkeypatch):
    with Relay(gateway.url) as relay:
        monkeypatch.setenv("HTTPS_PROXY", relay.url.replace("//", "//me:proxy-password@"))
        yield relay


def hosted(gateway, **keys):
    return open_host(quirky(url=gateway.url, **{"headers": BEARER, "start_timeout": 20, **keys}))


def both_refuse(host, kind, words):
    """The HTTP request and the WebSocket."""
    for call in (host.schema, host.connect):
        with pytest.raises(kind, match=words) as raised:
            call()
        told = "".join(traceback.format_exception(raised.value))
        assert TOKEN not in told and "proxy-password" not in told


def test_a_token_opens_a_tls_server_and_is_neither_logged_nor_stored(gateway, caplog):
    caplog.set_level(logging.DEBUG)
    host = hosted(gateway)
    assert "move" in host.schema()["action"]["properties"]
    assert play(host, [RIGHT, {**RIGHT, "note": "x" * 10**5}])[2]["observation"]["position"] == 2
    assert stress(host.spec, max_sessions=2, seconds=0.05).highest_held.sessions == 2
    assert TOKEN not in f"{caplog.text} {host.spec!r} {host.spec.identity()} {pickle.dumps(host.spec)}"


def test_a_token_that_the_server_repeats_is_masked(gateway):
    [first] = play(host := hosted(gateway), [], quirk="carries", load=[f"you sent {TOKEN}", 1.5])
    assert first["observation"]["extra"] == ["you sent [redacted]", 1.5]
    with pytest.raises(Fault, match=r"bad \[redacted\]"):
        play(host, [], quirk="broken_reset", load=f"bad {TOKEN}")


def test_a_space_gets_hf_token_through_a_proxy_and_nobody_else_does(gateway, proxy, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    host = open_host(load_spec("hf:Acme/my_env.v2"))
    assert host.schema() and play(host, [RIGHT])[1]["reward"] == 1
    assert [head.split()[:2] for head in proxy.heads] == [["CONNECT", "acme-my-env-v2.hf.space:443"]] * 2
    assert TOKEN not in "".join(proxy.heads)
    carriers = {line.lower() for head in gateway.heads for line in head.splitlines() if TOKEN in line}
    assert carriers == {f"x-hf-authorization: bearer {TOKEN}"}
    both_refuse(open_host(load_spec(host.url)), UsageError, "To send a token")


def test_a_space_that_hides_is_said_to_need_a_token(gateway, proxy):
    gateway.refuse = lambda head: "404 Not Found"
    with pytest.raises(UsageError, match=r"no such Space, or it is private\. Set HF_TOKEN"):
        open_host(load_spec("hf:acme/my-env-v2")).connect()


@pytest.mark.parametrize("status", ["401 Unauthorized", "403 Forbidden"])
def test_refused_credentials_are_said_at_once(gateway, status):
    gateway.refuse = lambda head: status
    both_refuse(host := hosted(gateway), UsageError, f"HTTP {status[:3]}.*Check the value of DOOR")
    assert len(gateway.heads) <= 3
    with pytest.raises(UsageError, match="refuses access"):
        check(host.spec)


def test_a_proxy_that_refuses_is_named(gateway, proxy):
    proxy.refuse = lambda head: "407 Proxy Authentication Required"
    both_refuse(hosted(gateway), UsageError, "the proxy answers HTTP 407")


def test_no_proxy_and_plain_loopback_go_direct(gateway, proxy, url, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", proxy.url)
    assert play(open_host(quirky(url=url)), [])
    monkeypatch.setenv("NO_PROXY", "localhost")
    assert hosted(gateway).schema() and play(hosted(gateway), [])
    assert not proxy.heads


def test_a_redirect_is_not_followed(gateway, url):
    with Relay(url) as elsewhere:
        gateway.refuse = lambda head: f"307 Moved\r\nLocation: {elsewhere.url}{head.split()[1]}?key={TOKEN}"
        host = hosted(gateway, headers={"X-API-Key": "${DOOR}"})
        both_refuse(host, UsageError, f"redirects to {elsewhere.url}\\. ")
        assert not elsewhere.heads


def test_a_certificate_that_is_not_trusted_gets_no_token(gateway, monkeypatch, tmp_path):
    monkeypatch.setenv("SSL_CERT_FILE", str(write_certificate(tmp_path / "other.pem", "localhost")))
    both_refuse(hosted(gateway), UsageError, "not trusted")
    assert not gateway.heads


def test_a_waking_server_is_waited_for(gateway, capsys):
    gateway.refuse = lambda head: ["502 Bad Gateway", "503 Unavailable", None][(len(gateway.heads) - 1) % 3]
    host = hosted(gateway)
    assert "action" in host.schema() and play(host, [LEFT])[1]["reward"] == 0
    assert capsys.readouterr().err.count("answers HTTP 502. Waiting up to 20 s") == 1


def test_a_port_that_opens_late_is_waited_for(url, monkeypatch):
    with socket.socket() as unheard, Relay(url) as relay:
        unheard.bind(("127.0.0.1", 0))
        host = open_host(quirky(url=f"http://127.0.0.1:{unheard.getsockname()[1]}", start_timeout=30))

        def open_late():
            unheard.listen()
            relay.finish_request(*unheard.accept())

        threading.Timer(0.5, open_late).start()
        assert "action" in host.schema()


def test_a_server_that_never_wakes_has_no_schema(gateway):
    gateway.refuse = lambda head: "503 Unavailable"
    both_refuse(
        hosted(gateway, start_timeout=0.2), InfraError, r"HTTP 503. Gave up after 0.2 s \(start_timeout"
    )


def test_a_server_that_has_answered_and_is_gone_is_soon_given_up(url, monkeypatch):
    monkeypatch.setattr("rollmark.envs.hosts.url.OUTAGE_SECONDS", 0.1)
    with Relay(url) as relay:
        (host := open_host(quirky(url=relay.url))).schema()
    both_refuse(host, InfraError, r"Gave up after 0\.1 s$")


def test_a_name_that_does_not_exist_is_not_waited_for():
    both_refuse(open_host(load_spec("https://env.invalid")), InfraError, "not known$")


@pytest.mark.parametrize("note", ["", "x" * 2**23], ids=["answer", "send"])
def test_a_server_that_stops_reading_times_out(note):
    over = threading.Event()

    def admit_and_hang(client):
        client.recv()
        client.send("{}")
        client.recv_flow_control.acquire()  # the library's thread would go on reading
        over.wait(60)
        client.recv_flow_control.release()

    with serve(admit_and_hang, "127.0.0.1", 0, compression=None, max_size=None) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        spec = quirky(url=f"http://127.0.0.1:{server.socket.getsockname()[1]}", step_timeout=0.2)
        with closing(open_host(spec).connect()) as connection:
            with pytest.raises(Fault, match=r"within 0\.2 s"):
                connection.step(b'"%b"' % note.encode())
            over.set()


def test_null_rewards_among_numbers_are_noted(gateway, capsys):
    with closing(hosted(gateway).session()) as session:
        for quirk in ("", "null"):
            assert "null" not in capsys.readouterr().err
            session.reset({"quirk": quirk})
            session.step(LEFT)
    assert "are null, and count as 0" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("env", "variables", "words"),
    [
        ({"url": "https://env.invalid", "headers": {"X-Team": "$UNSET_ONE"}}, {}, "need UNSET_ONE"),
        ({"url": "https://env.invalid", "headers": BEARER}, {"DOOR": " "}, "need DOOR"),
        ({"url": "https://env.invalid", "headers": BEARER}, {"DOOR": f"{TOKEN}\nX: y"}, "line break"),
        ({"url": "http://env.invalid", "headers": BEARER}, {}, "plain HTTP, which would expose DOOR"),
        ({"url": "https://env.invalid", "headers": {"Authorization": TOKEN}}, {}, "in a variable"),
        ({"url": "https://env.invalid", "headers": {f"Bearer {TOKEN}": "x"}}, {}, "one word"),
        ({"url": "https://env.invalid", "headers": f"Authorization: {TOKEN}"}, {}, "headers"),
        ({"url": "https://env.invalid", "headers": [f"Authorization: {TOKEN}"]}, {}, "headers"),
        (f"https://:{TOKEN}@env.invalid", {}, "send a token in headers"),
        (f"https://env.invalid?token={TOKEN}", {}, "send a token in headers"),
        ("https://env.invalid", {"HTTPS_PROXY": f"ftp://me:{TOKEN}@localhost"}, "write the proxy"),
        ("https://huggingface.co/spaces/acme/env", {}, "write hf:acme/env"),
    ],
)
def test_mistakes_are_named_without_the_token(env, variables, words, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(UsageError, match=words) as raised:
        open_host(load_spec(env))
    assert TOKEN not in str(raised.value)


@pytest.mark.slow
def test_a_rollout_on_a_cluster_takes_the_token_along_and_writes_it_nowhere(gateway, tmp_path, monkeypatch):
    (folder := tmp_path / "project").mkdir()
    (folder / "env.yaml").write_text(f"url: {gateway.url}\nheaders: {BEARER}\n")
    (folder / "policy.py").write_text(
        "import os\ndef act(seen):\n    print('policy sees', os.environ['DOOR'])\n    return 'right'"
    )
    (folder / "one.yaml").write_text("head_node: {instance_type: m5.large}")
    monkeypatch.delenv("DOOR")  # the cluster does not inherit it
    name = rollmark_json("cluster", "up", "one.yaml", "--lifetime", "15m", cwd=folder)["name"]
    try:
        command = ["rollout", "env.yaml", "--on", name, "--policy", "policy.py:act", "--episodes", 4]
        refused = rollmark(*command, cwd=folder, env={"DOOR": "another-token"})
        done = rollmark(*command, "--out", "out", cwd=folder, env={"DOOR": TOKEN})
    finally:
        rollmark("cluster", "down", name)
    assert (refused.returncode, "refuses access (HTTP 401)" in refused.stderr) == (2, True)
    assert (done.returncode, "mean score 3, over 4" in done.stdout) == (0, True)
    assert "policy sees [redacted]" in done.stderr and TOKEN not in done.stdout + done.stderr
    assert not [path for path in folder.rglob("*") if path.is_file() and TOKEN.encode() in path.read_bytes()]
