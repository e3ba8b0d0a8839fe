"""A spec's `prompt`: what a model is told and shown, and how its reply is read."""

import json
import pickle
from contextlib import closing

import pytest

import rollmark
from rollmark.agents.model.scripted_engine import ScriptedReply, turn_of
from rollmark.agents.rows import Ending, make_row
from rollmark.envs.ends import End
from rollmark.envs.spec import load_spec
from tests.agents.engines import RecordingEngine
from tests.agents.support import ABACUS

pytestmark = pytest.mark.integration

QUIZ = {"path": str(ABACUS), "app": "quiz_app:app", "max_steps": 3}


def script(request):
    answer = "tac" if turn_of(request) else "dog"
    if request.get("tools"):
        return ScriptedReply(calls=[("act", {"text": answer})])
    return ScriptedReply(f"<think>Let me see.</think>\n{answer}\n")


@pytest.fixture(scope="module")
def engine():
    with RecordingEngine(script) as engine:
        yield engine


def play(engine, **prompt):
    """The reward, the model's last request, and the transcript."""
    with (
        closing(rollmark.SessionFactory({**QUIZ, "prompt": prompt}, model_url=engine.url)) as factory,
        closing(factory.create("")) as session,
    ):
        assert session.wait_for_completion() == 0
        return session.verify([]).env_reward, engine.served[-1].request, session._capture.transcript()


def test_metadata_is_not_shown_and_the_row_records_the_tools(engine):
    reward, request, transcript = play(engine)
    assert reward == 1
    assert "Spell cat" in request["messages"][-1]["content"]
    assert not any(word in json.dumps(request["messages"]) for word in ("answer", "easy"))
    row = make_row({}, 0, 0, Ending(End.DONE, 1), 1, transcript=transcript)
    [tool] = row["response"]["tools"]
    assert (tool["name"], tool["parameters"]["required"]) == ("act", ["text"])
    assert row["responses_create_params"]["tools"] == [tool]


def test_a_spec_sets_the_system_prompt_hides_fields_and_takes_plain_text(engine):
    keys = {"system": "Be brief.", "hide": ["hints.solution", "reward"], "show_metadata": "level"}
    reward, request, _ = play(engine, **keys, reply_as="text")
    system, first, _, second = request["messages"]
    observation = {"question": "Spell cat backwards.", "hints": [{"text": "Start at the end."}]}
    seen = {"observation": observation, "metadata": {"level": "easy"}}
    assert (reward, system["content"], request.get("tools")) == (1, "Be brief.", None)
    assert (second["role"], json.loads(second["content"])) == ("user", {**seen, "done": False})
    assert json.loads(first["content"]) == seen


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"prompt": {"hide": "hint"}}, "have no field 'hint'.*hints"),
        ({"prompt": {"reply_as": "txt"}}, "has no field 'txt'.*text"),
        ({"app": "abacus_app:doubling", "prompt": {"reply_as": "text"}}, "are tool calls"),
        ({"app": "abacus_app:doubling"}, r"holds only metadata \(task\).*show_metadata"),
    ],
)
def test_a_prompt_that_cannot_work_is_refused(keys, message):
    with (
        pytest.raises(rollmark.UsageError, match=message),
        rollmark.EnvironmentFactory(QUIZ | keys) as factory,
    ):
        factory().reset()


def test_a_spec_from_before_the_key_keeps_its_identity():
    spec = load_spec(QUIZ)
    del spec.__dict__["prompt"]
    old = pickle.loads(pickle.dumps(spec))
    assert (old.prompt.hide, "prompt" in old.identity()) == ([], False)
    with_prompt = load_spec({**QUIZ, "prompt": {"show_metadata": []}})
    assert with_prompt.identity()["prompt"] == {"show_metadata": []}
