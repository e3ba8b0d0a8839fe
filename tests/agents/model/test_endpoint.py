import socket
from types import SimpleNamespace

import httpx
import pytest

from rollmark.agents.model.endpoint import ModelEndpoint, OutageWait, probe_endpoint, require_tools
from rollmark.agents.model.scripted_engine import EngineFailure, ScriptedEngine
from rollmark.errors import InfraError, UsageError


@pytest.mark.parametrize("ending", ["", "/", "/v1", "/v1/chat/completions"])
@pytest.mark.integration
def test_the_url_may_be_written_several_ways(ending):
    with ScriptedEngine(None) as engine:
        endpoint = probe_endpoint(engine.url.removesuffix("/v1") + ending)
    assert (endpoint.url, endpoint.model) == (engine.url, "scripted")


@pytest.mark.parametrize("url", ["127.0.0.1:8000", "http://127.0.0.1:port", "http://me:secret@127.0.0.1:9"])
def test_a_bad_url_is_refused(url):
    with pytest.raises(UsageError, match="--model-url") as raised:
        probe_endpoint(url)
    assert "secret" not in str(raised.value)


def test_a_model_that_is_not_served_is_named():
    with ScriptedEngine(None) as engine, pytest.raises(UsageError, match="not 'scriptd'; did you mean"):
        probe_endpoint(engine.url, "scriptd")


def test_an_engine_that_refuses_tools_is_told_its_flags():
    class WithoutParser(ScriptedEngine):
        def complete(self, request, key):
            raise EngineFailure(400, '"auto" tool choice requires a parser')

    with ScriptedEngine(None) as engine:
        require_tools(ModelEndpoint(engine.url, "m", "tokens", False, None))
    with WithoutParser(None) as engine, pytest.raises(UsageError, match="--enable-auto-tool-choice"):
        require_tools(ModelEndpoint(engine.url, "m", "tokens", False, None))


@pytest.mark.integration
def test_a_lora_adapter_is_taken_only_by_name(monkeypatch):
    served = {"tuned": "scripted", "scripted": None}
    listing = httpx.Response(
        200, json={"data": [{"id": name, "parent": parent} for name, parent in served.items()]}
    )
    monkeypatch.setattr("rollmark.agents.model.endpoint._ask_for_models", lambda *_: listing)
    with ScriptedEngine(None) as engine:
        assert probe_endpoint(engine.url).model == "scripted"


def test_an_engine_that_is_down_is_an_infrastructure_error():
    with socket.socket() as closed, pytest.raises(InfraError, match="cannot reach the engine"):
        closed.bind(("127.0.0.1", 0))
        probe_endpoint(f"http://127.0.0.1:{closed.getsockname()[1]}")


@pytest.mark.integration
def test_a_refused_key_is_not_repeated(monkeypatch):
    class Strict(ScriptedEngine):
        def complete(self, request, key):
            raise EngineFailure(401, f"wrong key: {key}")

    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
    with Strict(None) as engine, pytest.raises(UsageError, match=r"wrong key: \[key\]"):
        probe_endpoint(engine.url)


def test_rollouts_wait_for_an_engine_that_is_down_but_only_once(monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        wait = OutageWait(
            ModelEndpoint(f"http://127.0.0.1:{closed.getsockname()[1]}", "m", "tokens", False, None)
        )
        clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
        clock.sleep = lambda seconds: setattr(clock, "now", clock.now + 25)
        monkeypatch.setattr("rollmark.system.deadline.time", clock)
        wait()
        assert clock.now == 75
        wait()
        assert clock.now == 75
