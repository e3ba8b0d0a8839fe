"""Recording and comparing, with the env's replies given."""

from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from rollmark.audit.outcome import PlayOutcome
from rollmark.audit.plans import Case
from rollmark.envs.ends import End
from rollmark.golden.episodes import compare, record
from rollmark.golden.file import Golden, GoldenEpisode, Step, read_golden, write_golden

WANTED = GoldenEpisode(steps=[Step(action={"say": "no"}), Step(action={"say": "1e3"})])
ODD = {
    "texts": ["no", "007", "1e3", "2020-01-01", "null", "", " a\n- b: #c\u2028é\x00", "=", "<<"],
    "numbers": [1e-7, 1e22, 2**70, float("nan"), -0.0],
    "nested": {"empty": {}, "none": None, "flag": False, "rows": [[1, 2], []], "1": 1},
    "long": "word " * 2000,
}


def outcome(*observations, reward=0.5, **more):
    replies = [{"observation": one, "reward": reward, "done": False} for one in observations]
    keys = {"end": End.DONE, "score": 1.0, **more}
    return PlayOutcome(Case.of({}, 0), actions=[{}] * (len(replies) - 1), replies=replies, **keys)


@pytest.fixture
def recorded(monkeypatch, tmp_path):
    """Takes the two plays, and returns the episode as it is read from its file."""

    def run(*plays, episode=WANTED):
        played = iter(plays)
        env = SimpleNamespace(play=lambda *_: next(played))
        monkeypatch.setattr("rollmark.golden.episodes.confined_env", lambda *_: nullcontext(env))
        [(_, new)] = record(None, None, [episode])
        if new:
            write_golden(tmp_path, Golden(episodes=[new]))
            return read_golden(tmp_path).episodes[0]
        return None

    return run


def fields(episode, played):
    return [(one.step, one.field) for one in compare(episode, played)]


def test_any_value_survives_the_file(recorded):
    played = outcome(ODD, {"other": 1}, ODD)
    episode = recorded(played, played)

    assert (fields(episode, played), episode.steps[1].action) == ([], {"say": "1e3"})
    changed = outcome(ODD, {"other": 1}, ODD | {"long": ODD["long"] + "!"})
    assert fields(episode, changed) == [(2, "observation.long")]


@pytest.mark.parametrize(
    ("played", "first"),
    [
        (outcome({"a": 1}, {"a": 1}, {"a": 2}), (2, "observation.a")),
        (outcome({"a": 1}, {"a": 1, "key": 7}, {"a": 1}), (1, "observation.key")),
        (outcome({"b": 1}, {"b": 1}, {"b": 1}), (0, "observation.a")),
        (outcome(*[{"a": True}] * 3), (0, "observation.a")),
        (outcome(*[{"a": 1}] * 3, reward=None), (0, "reward")),
        (outcome(*[{"a": 1}] * 3, score=0.9), (1, "score")),
        (outcome(*[{"a": 1}] * 3, end=End.GAVE_UP), (1, "end")),
        (outcome(*[{"a": 1}] * 2), (0, "end")),
        (outcome(*[{"a": 1}] * 2, end=End.ENV_ERROR, error="boom"), (1, "end")),
        (outcome(end=End.TIMEOUT, error="hung"), (0, "end")),
    ],
)
def test_every_change_is_seen(recorded, played, first):
    steady = outcome(*[{"a": 1}] * 3)
    assert fields(recorded(steady, steady), played)[0] == first


def test_only_what_varied_is_ignored(recorded):
    def play(number, left=3):
        return outcome(*[{"text": f"job {number}: {left} left", "by_id": {f"k{number}": 1}}] * 3)

    episode = recorded(play(17), play(18))

    assert episode.observation == {"text": "job <varies>: 3 left", "by_id": "<varies>"}
    assert fields(episode, play(1234)) == []
    assert fields(episode, play(17, left=4))[0] == (0, "observation.text")


def test_a_reward_that_varies_is_not_recorded(recorded):
    assert recorded(outcome({}, {}, {}), outcome({}, {}, {}, reward=0.6)) is None


def test_an_update_keeps_what_a_person_masked(recorded):
    played = outcome(*[{"ms": 0, "a": 2}] * 3)
    masked = WANTED.model_copy(update={"observation": {"ms": "<varies>", "a": 1}})

    assert recorded(played, played, episode=masked).observation == {"ms": "<varies>", "a": 2}


def test_a_known_answer_expects_only_what_it_says():
    known = WANTED.model_copy(update={"score": 1.0})

    assert fields(known, outcome({"a": 1}, {}, {"b": 2})) == []
    assert fields(known, outcome({}, {}, {}, score=0.5)) == [(1, "score")]
    assert fields(known, outcome({}, {}, end=End.INVALID_ACTION, error="refused")) == [(1, "end")]
