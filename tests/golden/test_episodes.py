"""Recording and comparing, with the env's replies given."""

from pathlib import Path
from random import Random
from types import SimpleNamespace

import pytest

from rollmark.audit.outcome import PlayOutcome
from rollmark.audit.plans import Case
from rollmark.envs.ends import End
from rollmark.envs.volatile import Varying
from rollmark.golden.episodes import SPELT_CHARACTERS, Recorder, TwoPlays
from rollmark.golden.file import Golden, GoldenEpisode, GoldenStep, read_golden, write_golden

WANTED = GoldenEpisode(steps=[GoldenStep(action={"say": "no"}), GoldenStep(action={"say": "1e3"})])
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


def recorder(masks=None, folder="/srv/env"):
    return Recorder(SimpleNamespace(path=folder, folder=Path(folder)), Varying(masks))


@pytest.fixture(params=[False, True], ids=["spelt out", "digests"])
def recorded(request, tmp_path):
    """Takes the two plays, and returns the file as it is read."""

    def run(one, other):
        (writing := recorder()).learn(TwoPlays(one, other))
        episode = writing.record(WANTED, one, as_digests=request.param)
        write_golden(tmp_path, Golden(episodes=[episode], varies=writing.varying.masks))
        return read_golden(tmp_path)

    return run


def fields(golden, played, **more):
    found = recorder(golden.varies, **more).compare(golden.episodes[0], played)
    return [(one.step, one.field) for one in found]


def test_any_value_survives_the_file(recorded):
    played = outcome(ODD, {"other": 1}, ODD)
    episode = recorded(played, played)

    assert (fields(episode, played), episode.episodes[0].steps[1].action) == ([], {"say": "1e3"})
    changed = outcome(ODD, {"other": 1}, ODD | {"long": ODD["long"] + "!"})
    assert fields(episode, changed) == [(2, "observation.long")]


@pytest.mark.parametrize(
    ("played", "first"),
    [
        (outcome({"a": 1}, {"a": 1}, {"a": 2}), (2, "observation.a")),
        (outcome({"a": 1}, {"a": 1, "key": 7}, {"a": 1}), (1, "observation.key")),
        (outcome({"a": 1}, {}, {"a": 1}), (1, "observation.a")),
        (outcome({"b": 1}, {"b": 1}, {"b": 1}), (0, "observation")),
        (outcome(*[{"a": True}] * 3), (0, "observation")),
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
    step, field = fields(recorded(steady, steady), played)[0]
    assert (step, field[: len(first[1])]) == first


def test_only_what_varied_is_ignored(recorded):
    def play(number, left=3):
        return outcome(*[{"text": f"job {number}: {left} left", "by_id": {f"k{number}": 1}}] * 3)

    episode = recorded(play(17), play(18))

    assert episode.varies == {"observation.text": ["job "], "observation.by_id": "all"}
    assert fields(episode, play(1234)) == []
    assert fields(episode, play(17, left=4))[0][0] == 0


def test_what_a_refactor_or_another_checkout_changes_is_no_difference(recorded):
    def play(total, line, folder, **order):
        error = (
            f'Traceback:\n  File "{folder}/app.py", line {line}, in f\n    x{line} = 1\nOSError: {folder}/a'
        )
        shown = {"sums": [total] * 900, "text": f"total: {total}", "error": error, "order": order}
        return outcome({}, shown, {"rest": total - 0.6}, reward=total)

    golden = recorded(*[play(0.1 + 0.2 + 0.3, 7, "/srv/env", a=1, b=2)] * 2)

    assert fields(golden, play(0.3 + 0.2 + 0.1, 9, "/ci/copy", b=2.0, a=1), folder="/ci/copy") == []
    assert {field for _, field in fields(golden, play(0.60001, 7, "/srv/env", a=1, b=2))} == {
        "reward",
        "observation.sums",
        "observation.text",
        "observation.rest",
    }


def test_any_one_value_that_changes_is_seen(recorded):
    random = Random(0)
    for _ in range(40):
        shown = [{name: random.randrange(3) for name in "abc"} for _ in range(3)]
        golden = recorded(outcome(*shown), outcome(*shown))
        step, name = random.randrange(1, 3), random.choice("abcd")
        shown[step][name] = shown[step].get(name, 0) + 1

        assert fields(golden, outcome(*shown))[0] == (step, f"observation.{name}")


def test_a_reward_of_parts_is_written_as_its_total_and_each_part_still_counts(recorded):
    golden = recorded(*[outcome({}, {}, {}, reward={"total": 0.5, "style": 0.1})] * 2)

    assert golden.episodes[0].steps[0].reward == 0.5
    assert fields(golden, outcome({}, {}, {}, reward={"total": 0.5, "style": 0.2}))


def test_a_reward_that_varies_is_noticed():
    assert not TwoPlays(outcome({}, {}, {}), outcome({}, {}, {}, reward=0.6)).is_paid_alike


def test_only_so_much_is_spelt_out(tmp_path):
    outcomes = [outcome({"task": at}, {"page": f"{at} " * 400}, {"page": ""}) for at in range(100, 200)]

    episodes = recorder().record_all([WANTED] * 100, outcomes)

    write_golden(tmp_path, Golden(episodes=episodes))
    assert (episodes[0].digests, episodes[-1].observation) == (None, None)
    assert (tmp_path / "golden.yaml").stat().st_size < SPELT_CHARACTERS + 100 * 250


def test_a_known_answer_expects_only_what_it_says():
    steps = [WANTED.steps[0], GoldenStep(action={}, observation={"result": {"text": "job <varies>"}})]
    known = Golden(episodes=[GoldenEpisode(steps=steps, score=1.0)])
    right = {"result": {"text": "job 7", "more": 1}}

    assert fields(known, outcome({"a": 1}, {}, right)) == []
    assert fields(known, outcome({}, {}, right, score=0.5)) == [(1, "score")]
    assert fields(known, outcome({}, {}, {})) == [(2, "observation.result.text")]
    assert fields(known, outcome({}, {}, end=End.INVALID_ACTION, error="refused")) == [(1, "end")]
