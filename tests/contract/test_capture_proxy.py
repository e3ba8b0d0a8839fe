"""All that `rollmark.agents.model.capture` and `endpoint` rely on in OpenEnv's capture proxy.

A failure on the latest OpenEnv means that it has moved something: adapt those two modules.
"""

import inspect
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from threading import Barrier, Event

import httpx
import pytest

from rollmark.agents.model.capture import CaptureProxy
from rollmark.agents.model.endpoint import probe_endpoint
from rollmark.agents.model.scripted_engine import EngineFailure, ScriptedReply
from rollmark.envs.ends import End
from rollmark.errors import UsageError
from tests.agents.engines import RecordingEngine, TextOnlyEngine
from tests.support import wait_until

KEY = "sk-the-users-own-key"
released = Event()


def script(request):
    said = request["messages"][-1]["content"]
    if said == "fail":
        raise EngineFailure(500, f"no GPU left for {KEY}")
    if said == "overflow":
        raise EngineFailure(400, "This model's maximum context length is 8 tokens.")
    if said.startswith("refuse "):
        _, status, message = said.split(" ", 2)
        raise EngineFailure(int(status), message)
    if said == "hang":
        released.wait(60)
    return (
        ScriptedReply(calls=[("act", {"move": 1})])
        if said == "use a tool"
        else ScriptedReply(f"heard {said}")
    )


@pytest.fixture(scope="module")
def engine():
    with RecordingEngine(script) as engine:
        yield engine
        released.set()


@pytest.fixture(scope="module")
def proxy(engine):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPENAI_API_KEY", KEY)
        endpoint = probe_endpoint(engine.url)
    with closing(CaptureProxy(endpoint)) as proxy:
        yield proxy


def say(session, *messages, **body):
    roles = ["user", "assistant"] * len(messages)
    body["messages"] = [{"role": role, "content": text} for role, text in zip(roles, messages, strict=False)]
    return httpx.post(
        f"http://127.0.0.1:{session.port}/v1/chat/completions",
        json={"model": "as-the-agent-calls-it", **body},
        headers={"Authorization": f"Bearer {session.key}"},
        timeout=60,
        verify=False,  # plain HTTP, so loading certificates would only cost time
    )


def test_tokens_logprobs_and_masks_are_the_engines(engine, proxy):
    session = proxy.session(5)
    say(session, "one")
    say(session, "one", "heard one", "two")
    transcript = session.transcript()

    assert transcript.untrainable_because is None
    assert [turn.reply["content"] for turn in transcript.turns] == ["heard one", "heard two"]
    assert [turn.finish_reason for turn in transcript.turns] == ["stop", "stop"]
    assert len(transcript.turns[1].request) == 3
    for turn, served in zip(transcript.turns, engine.served[-2:], strict=True):
        assert turn.tokens.prompt_token_ids == served.prompt
        assert turn.tokens.completion_token_ids == served.sampled
        assert turn.tokens.per_token_logps == served.logprobs
        assert turn.tokens.loss_mask == [0] * len(served.prompt) + [1] * len(served.sampled)
    assert transcript.output_tokens == sum(len(served.sampled) for served in engine.served[-2:])
    assert [turn.tokens for turn in transcript.turns] == session.training_trace().turns


def test_tools_and_their_calls_pass_through(engine, proxy):
    tools = [{"type": "function", "function": {"name": "act", "parameters": {"type": "object"}}}]
    message = say(proxy.session(5), "use a tool", tools=tools).json()["choices"][0]["message"]
    assert engine.served[-1].request["tools"] == tools
    assert message["tool_calls"][0]["function"] == {"name": "act", "arguments": '{"move": 1}'}


def test_sessions_do_not_mix(proxy):
    sessions = [proxy.session(5) for _ in range(8)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(say, sessions, "abcdefgh"))
    heard = [[turn.reply["content"] for turn in session.transcript().turns] for session in sessions]
    assert heard == [[f"heard {letter}"] for letter in "abcdefgh"]


def test_the_engine_gets_the_users_key_the_real_model_and_the_full_vocabulary(engine, proxy):
    say(proxy.session(5, {"temperature": 0.6, "max_output_tokens": 40}), "hi", top_p=0.5)
    served = engine.served[-1]
    assert served.key == KEY
    wanted = {"model": "scripted", "temperature": 0.6, "top_p": 1.0, "top_k": -1, "max_tokens": 40}
    assert served.request.items() >= wanted.items()


def test_replies_have_no_length_limit_that_nobody_set(engine, proxy):
    say(proxy.session(5), "hi")
    assert "max_tokens" not in engine.served[-1].request


def test_an_unpinned_proxy_passes_the_models_name_on(engine, proxy):
    with closing(CaptureProxy(proxy.endpoint, pin_model=False)) as unpinned:
        say(unpinned.session(5), "hi")
    assert engine.served[-1].request["model"] == "as-the-agent-calls-it"


def test_only_a_live_session_is_served_and_only_on_loopback(proxy):
    session = proxy.session(5)
    session.close()
    assert say(session, "hi").status_code == 401
    assert httpx.post(f"http://127.0.0.1:{proxy.port}/sessions").status_code == 401
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.2", proxy.port))


def test_an_engine_error_is_noted_without_the_key(proxy):
    session = proxy.session(5)
    reply = say(session, "fail")
    assert reply.status_code == 502
    assert session.engine_error == "upstream returned 500: no GPU left for [key]"
    assert KEY not in reply.text


def test_a_spent_budget_gives_a_made_up_reply_that_is_not_recorded(proxy):
    session = proxy.session(1)
    say(session, "one")
    assert (session.out_of_calls, session.stopped) == (True, None)
    assert say(session, "one", "heard one", "two").status_code == 200
    assert session.stopped is End.MAX_STEPS
    assert len(session.transcript().turns) == 1


def test_an_overflow_gives_a_made_up_reply_and_is_no_engine_error(proxy):
    session = proxy.session(5)
    assert say(session, "overflow").status_code == 200
    assert (session.stopped, session.engine_error) == (End.CONTEXT_OVERFLOW, None)
    assert session.overflow_at_once.reward is None


@pytest.mark.parametrize(
    ("refusal", "overflows"),
    [
        ("400 The input (900 tokens) is longer than the model's context length (512 tokens).", True),
        ("400 Input length (900 tokens) exceeds the maximum allowed length (506 tokens).", True),
        ("400 request (900 tokens) exceeds the available context size (512 tokens), try increasing it", True),
        ("500 the request exceeds the available context size, try increasing it", True),
        ("400 The decoder prompt (length 900) is longer than the maximum model length of 512.", True),
        ("429 Your prompt is too long for the tokens left in this minute.", False),
        ("400 The context is not a list of messages.", False),
    ],
)
def test_each_engines_words_for_an_overflow(proxy, refusal, overflows):
    session = proxy.session(5)
    say(session, f"refuse {refusal}")
    assert (session.stopped is End.CONTEXT_OVERFLOW, session.engine_error is None) == (overflows, overflows)


@pytest.mark.parametrize(
    ("asked", "refusal", "fixes"),
    [
        ({"temperature": 0.2}, "Unsupported value: 'temperature' must be 1.", ["dropped temperature"]),
        ({"seed": 7}, "Unknown parameter: 'seed'.", ["dropped seed"]),
        ({"max_tokens": 50}, "Unsupported parameter: 'max_tokens'.", ["dropped max_tokens"]),
        ({"max_tokens": 50}, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.", []),
    ],
)
def test_a_fix_that_changes_the_model_is_known_to_each_session_that_it_touches(asked, refusal, fixes):
    def picky(request):
        if asked.keys() & request.keys():
            raise EngineFailure(400, refusal)
        return ScriptedReply("fine")

    with RecordingEngine(picky) as engine:
        endpoint = probe_endpoint(engine.url, evaluation=True)
        with closing(CaptureProxy(endpoint)) as proxy:
            refused, later, untouched = (proxy.session(5) for _ in range(3))
            replies = say(refused, "hi", **asked), say(later, "hi", **asked), say(untouched, "hi")
    assert [reply.status_code for reply in replies] == [200] * 3
    assert (refused.param_fixes, later.param_fixes, untouched.param_fixes) == (fixes, fixes, [])


def test_a_missing_logprob_makes_the_whole_rollout_untrainable(proxy):
    session = proxy.session(5)
    say(session, "one")
    say(session, "one", "heard one", "drop a logprob")
    assert "logprob" in session.transcript().untrainable_because
    with pytest.raises(ValueError):
        session.training_trace()


def test_closing_a_session_ends_its_call(proxy):
    session = proxy.session(5)
    with ThreadPoolExecutor(1) as pool:
        reply = pool.submit(say, session, "hang")
        wait_until(lambda: session.waiting, 30)
        session.close()
        assert reply.result().status_code == 502


def test_an_engine_without_token_ids_serves_only_for_evaluation():
    with TextOnlyEngine(script) as engine:
        with pytest.raises(UsageError, match=r"returns no token ids.*--evaluation"):
            probe_endpoint(engine.url)
        with closing(CaptureProxy(probe_endpoint(engine.url, evaluation=True))) as proxy:
            session = proxy.session(5, {"temperature": 0, "top_p": 0.9})
            say(session, "hi")
            transcript = session.transcript()
    assert engine.served[-1].request.items() >= {"temperature": 0, "top_p": 0.9}.items()
    assert [(turn.reply["content"], turn.tokens) for turn in transcript.turns] == [("heard hi", None)]
    assert transcript.untrainable_because == "an evaluation rollout"
    assert transcript.output_tokens > 0


def test_logprobs_from_before_temperature_are_refused():
    class Raw(RecordingEngine):
        def complete(self, request, key):
            answer = super().complete(request, key)
            answer["choices"][0]["logprobs"]["content"][0]["top_logprobs"] = [
                {"logprob": -1},
                {"logprob": -4},
            ]
            return answer

    with Raw(script) as engine, pytest.raises(UsageError, match="before temperature"):
        probe_endpoint(engine.url)


def test_the_session_protocol_is_the_one_we_offer():
    from openenv.core.env_server import Tool
    from openenv.core.harness import ResourceSession, ToolResult, TrainableSession, VerifyResult

    assert {name for name in vars(TrainableSession) if name[0] != "_"} == {
        "wait_for_completion",
        "fetch_training_trace",
    }
    assert ResourceSession.__abstractmethods__ == {
        "initial_messages",
        "list_tools",
        "call_tool",
        "verify",
        "close",
    }
    assert list(inspect.signature(VerifyResult).parameters)[:4] == [
        "env_reward",
        "done",
        "metrics",
        "artifacts",
    ]
    assert list(inspect.signature(ToolResult).parameters)[:2] == ["data", "done"]
    assert {"name", "description", "input_schema"} <= set(Tool.model_fields)


def test_more_calls_can_be_in_flight_than_the_proxys_own_client_allows():
    everybody = Barrier(110, timeout=60)
    with (
        RecordingEngine(lambda request: ScriptedReply(str(everybody.wait()))) as engine,
        closing(CaptureProxy(probe_endpoint(engine.url))) as proxy,
        ThreadPoolExecutor(everybody.parties) as pool,
    ):
        replies = pool.map(lambda _: say(proxy.session(1), "hi"), range(everybody.parties))
        assert {reply.status_code for reply in replies} == {200}


def test_an_engine_that_is_gone_is_an_engine_error():
    with RecordingEngine(script) as engine:
        endpoint = probe_endpoint(engine.url)
    with closing(CaptureProxy(endpoint)) as proxy:
        say(session := proxy.session(1), "hi")
        assert session.engine_error.startswith("could not reach engine")
