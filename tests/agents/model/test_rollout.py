"""A model as the policy of an OpenEnv env: on Ray, and as sessions for a trainer."""

import json
import pickle
import threading
from contextlib import closing
from functools import partial
from types import SimpleNamespace

import pyarrow.parquet as pq
import pytest

from rollmark.agents.model.rollout import run_model_rollout
from rollmark.agents.model.scripted_engine import EngineFailure, ScriptedReply, turn_of
from rollmark.agents.model.trainer_sessions import SessionFactory
from rollmark.agents.rows import Ending, Transcript, Turn, make_row
from rollmark.envs.ends import End
from rollmark.envs.spec import load_spec
from rollmark.errors import RollmarkError, UsageError
from tests.agents.engines import RecordingEngine, TextOnlyEngine
from tests.agents.support import ABACUS, assistant_items, outcome, read_rows
from tests.support import rollmark, rollmark_json

pytestmark = pytest.mark.integration

COUNTING = {"path": str(ABACUS), "max_steps": 5}
DOUBLING = {"path": str(ABACUS), "app": "abacus_app:doubling", "prompt": {"show_metadata": "task"}}
released = threading.Event()


def add(*amounts):
    return ScriptedReply(calls=[("act", {"amount": amount}) for amount in amounts])


def script(request):
    """It counts to the goal, unless the prompt names another way to behave."""
    prompt, turn = request["messages"][1]["content"], turn_of(request)
    if "double 21" in prompt:
        return ScriptedReply("42") if turn else ScriptedReply(calls=[("double", {"number": 21})])
    if "fail" in prompt:
        raise EngineFailure(503, "loading")
    if "overflow" in prompt and turn:
        raise EngineFailure(400, "This model's maximum context length is 8 tokens.")
    if "hang" in prompt:
        released.wait(60)
    if "fumble" in prompt and turn < 2:
        return [ScriptedReply(calls=[("akt", {})]), add("many")][turn]
    if "ramble" in prompt or ("stumble" in prompt and turn == 0):
        return ScriptedReply("Let me think", finish_reason="length")
    if "garble" in prompt or ("stumble" in prompt and turn == 1):
        return ScriptedReply('<tool_call>{"name": "act", "arguments": {amount: 1}}</tool_call>')
    ways = {"break": add(13), "dawdle": add(0), "hurry": add(1, 1, 1, 1), "chat": ScriptedReply("Hello!")}
    return next((reply for word, reply in ways.items() if word in prompt), add(1))


@pytest.fixture(scope="module")
def engine():
    with RecordingEngine(script) as engine:
        yield engine
        released.set()


@pytest.fixture(scope="module")
def factory(engine):
    make = pickle.loads(pickle.dumps(partial(SessionFactory, COUNTING, model_url=engine.url)))
    with closing(make(sampling={"temperature": 0.7, "top_p": 1.0, "top_k": -1})) as factory:
        yield factory


def test_a_rollout_writes_parquet_and_tokens_and_resumes(cluster, engine, tmp_path):
    rollout = partial(
        run_model_rollout, load_spec(COUNTING), model="scripted", model_url=engine.url, out=tmp_path
    )
    summary = rollout(episodes=6, concurrency=3)
    rows = read_rows(tmp_path)

    assert (summary.episodes, summary.steps, summary.score_mean, summary.ends) == (6, 15, 1.0, {"done": 6})
    assert {outcome(row) for row in rows} == {("completed", 1.0, True, 1)}
    served = {(tuple(each.prompt), tuple(each.sampled)) for each in engine.served}
    for row in rows:
        items = assistant_items(row)
        assert len(items) == 2 + row["seed"] % 2
        assert {
            (tuple(item["prompt_token_ids"]), tuple(item["generation_token_ids"])) for item in items
        } <= served
    kinds = [item["type"] for item in rows[0]["response"]["output"][:4]]
    assert kinds == ["message", "function_call", "function_call_output", "message"]
    assert set(pq.read_table(tmp_path / "steps")["action"].to_pylist()) == {'{"amount":1}'}

    # As after a kill between an episode's row and its Parquet.
    max((tmp_path / "episodes").iterdir()).unlink()
    assert rollout(episodes=8, resume=True, concurrency=3).episodes == 8
    assert sorted(row["episode"] for row in read_rows(tmp_path)) == list(range(8))
    assert rollout(episodes=8, resume=True, connect=lambda: pytest.fail("nothing is left")).episodes == 8


def test_a_model_that_never_acts_has_no_mean_score(cluster, tmp_path):
    garbled = ScriptedReply('<tool_call>{"name": "act"')
    with RecordingEngine(lambda _: garbled) as engine, pytest.raises(RollmarkError) as raised:
        run_model_rollout(
            load_spec(COUNTING), model="scripted", model_url=engine.url, episodes=2, out=tmp_path
        )
    assert "took no step in 2 of 2 episodes" in str(raised.value)
    assert "a tool call that the engine did not parse" in str(raised.value)


def without_reasoning(request):
    if request.get("reasoning_effort") != "none":
        raise EngineFailure(
            400, "To use function tools, use /v1/responses or set reasoning_effort to 'none'."
        )
    return add(1)


def test_a_rollout_stops_if_reasoning_is_turned_off_unless_that_is_allowed(cluster, tmp_path, capsys):
    with RecordingEngine(without_reasoning) as engine:
        options = {"model": "scripted", "model_url": engine.url, "episodes": 2, "out": tmp_path}
        with pytest.raises(UsageError, match=r"set reasoning_effort=none.*--allow-param-fixes"):
            run_model_rollout(load_spec(COUNTING), **options)
        assert read_rows(tmp_path) == []
        assert run_model_rollout(load_spec(COUNTING), allow_param_fixes=True, **options).score_mean == 1
    assert [row["param_fixes"] for row in read_rows(tmp_path)] == [["set reasoning_effort=none"]] * 2
    assert "in 2 rollouts the model did not get the calls as written" in capsys.readouterr().err


def test_a_trainer_gets_neither_a_changed_model_nor_sampling_that_it_did_not_ask_for():
    with RecordingEngine(without_reasoning) as engine:
        with pytest.raises(UsageError, match="requires top_p=1"):
            SessionFactory(COUNTING, model_url=engine.url, sampling={"top_p": 0.9})
        with (
            closing(SessionFactory(COUNTING, model_url=engine.url)) as factory,
            closing(factory.create("Count.")) as session,
            pytest.raises(UsageError, match="set reasoning_effort=none"),
        ):
            session.wait_for_completion()


def test_a_row_whose_turns_do_not_join_up_is_not_trainable():
    def why_not(*turns):
        tokens = [
            SimpleNamespace(prompt_token_ids=p, completion_token_ids=[7], loss_mask=[1], per_token_logps=[0])
            for p in turns
        ]
        transcript = Transcript([Turn([], {}, "stop", one) for one in tokens], untrainable_because=None)
        return make_row({}, 0, 0, Ending(End.DONE, 1.0), 1, transcript=transcript)["untrainable_because"]

    assert why_not([1], [1, 7, 2], [1, 7, 2, 7]) is None
    assert (
        why_not([1], [1, 7, 2], [1, 9, 7])
        == "the prompt of turn 3 departs from the turns before it at token 1"
    )
    assert why_not([1, 2], [1]).endswith("at token 1")


def test_sessions_without_a_seed_play_different_episodes(engine):
    with closing(SessionFactory(COUNTING, model_url=engine.url)) as factory:
        sessions = [factory.create("Count.") for _ in range(2)]
        openings = [session.initial_messages()[-1]["content"] for session in sessions]
        for session in sessions:
            session.close()
    assert ['"goal": 2' in openings[0], '"goal": 3' in openings[1]] == [True, True]


def test_a_trainer_gets_a_trace_and_a_reward(engine, factory):
    factory.model = "adapter-v2"
    with closing(factory.create([{"role": "user", "content": "Count."}], seed=1, episode_id="a")) as session:
        assert session.wait_for_completion() == 0
        turns = session.fetch_training_trace().turns
        assert session.verify([]).env_reward == 1.0
    served = engine.served[-3:]
    assert [(turn.prompt_token_ids, turn.completion_token_ids) for turn in turns] == [
        each[2:4] for each in served
    ]
    assert (served[0].request["model"], served[0].request["temperature"]) == ("adapter-v2", 0.7)
    assert served[0].request["tools"][0]["function"]["parameters"]["properties"].keys() == {"amount"}


@pytest.mark.parametrize(
    ("prompt", "status", "reward", "steps"),
    [
        ("fumble", "completed", 1.0, 2),
        ("hurry", "completed", 1.0, 2),
        ("dawdle", "max_turns", 0.0, 5),
        ("chat", "gave_up", 0.0, 0),
        ("stumble", "completed", 1.0, 2),
        ("ramble", "context_overflow", 0.0, 0),
        ("garble", "gave_up", 0.0, 0),
        ("overflow", "context_overflow", 0.0, 1),
        ("fail", "engine_error", None, 0),
        ("break", "env_error", None, 0),
    ],
)
def test_how_an_episode_ends(factory, prompt, status, reward, steps):
    with closing(factory.create(prompt, seed=0)) as session:
        assert session.wait_for_completion() == (reward is None)
        verdict = session.verify([])
    assert (verdict.artifacts["status"], verdict.env_reward, verdict.metrics["steps"]) == (
        status,
        reward,
        steps,
    )


def test_the_model_is_told_its_mistakes(engine, factory):
    with closing(factory.create("fumble", seed=0)) as session:
        session.wait_for_completion()
    told = [
        json.loads(each["content"])
        for each in engine.served[-1].request["messages"]
        if each["role"] == "tool"
    ]
    assert told[0] == {"error": "there is no tool 'akt'; did you mean 'act'?"}
    assert "amount: Input should be a valid integer" in told[1]["error"]


def test_a_session_that_times_out_is_unscored(factory):
    with closing(factory.create("hang")) as session:
        with pytest.raises(TimeoutError):
            session.wait_for_completion(0.2)
        assert session.verify([]).env_reward is None


def test_a_trainer_may_sample_each_turn_itself(factory):
    from openenv.core.harness import MCPHarnessAdapter, ModelStepResult
    from openenv.core.llm_client import LLMResponse, ToolCall

    def sample(messages, tools, sampling):
        return ModelStepResult(LLMResponse("", [ToolCall("1", tools[0].name, {"amount": 1})]))

    with closing(factory.create("Count.", seed=1)) as session:
        result = MCPHarnessAdapter().run_white_box(sample, session)
        assert (len(result.tool_trace), session.verify(result.messages).env_reward) == (3, 1.0)


def test_mcp_tools_are_the_models_tools(engine):
    with (
        closing(SessionFactory(DOUBLING, model_url=engine.url)) as factory,
        closing(factory.create("")) as session,
    ):
        assert session.wait_for_completion() == 0
        assert session.verify([]).artifacts["status"] == "completed"
    request = engine.served[-1].request
    assert request["tools"][0]["function"]["description"] == "Twice the number."
    assert "42" in request["messages"][-1]["content"]


@pytest.mark.slow
def test_the_command_refuses_an_engine_without_ids_unless_it_evaluates(cluster, tmp_path):
    with TextOnlyEngine(script) as engine:
        command = ["rollout", ABACUS, "--policy", "model:scripted", "--model-url", engine.url]
        command += ["--episodes", 2, "--out", tmp_path, "--placement", "server"]
        refused = rollmark(*command)
        assert (refused.returncode, "returns no token ids" in refused.stderr) == (2, True)
        assert rollmark_json(*command, "--evaluation")["score_mean"] == 1.0
    assert {outcome(row) for row in read_rows(tmp_path)} == {("completed", 1.0, False, 1)}


def test_an_envs_crash_under_a_model_is_the_envs_own(cluster, tmp_path):
    with RecordingEngine(lambda request: add(13)) as engine:
        summary = run_model_rollout(
            load_spec(COUNTING), model="scripted", model_url=engine.url, episodes=1, out=tmp_path
        )
    assert (summary.ends, summary.faults) == ({"env_error": 1}, {"env_error": 3})
    assert pq.read_table(tmp_path / "episodes")["failed_action"].to_pylist() == ['{"amount":13}']
