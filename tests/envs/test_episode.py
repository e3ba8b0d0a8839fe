"""The stepper's rules, and that a rollout, a Gymnasium env and a model's tools all follow them."""

import math
from dataclasses import dataclass

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rollmark.agents.model.tools import EnvTools
from rollmark.envs.actions import Actions
from rollmark.envs.episode import Episode
from rollmark.envs.gym.codec import SchemaCodec
from rollmark.envs.gym.env import make_env
from rollmark.envs.gym.sub_envs import SubEnv
from rollmark.envs.session import Fault
from rollmark.envs.spec import load_spec
from rollmark.envs.trainer_faults import FaultCounter, FaultPenalty
from rollmark.errors import RollmarkError, UsageError
from rollmark.rollout.episode import play_episode
from rollmark.trajectories.trajectory import new_trajectory
from tests.envs.support import quirky

SCHEMA = {
    "action": {"properties": {"go": {"type": "boolean"}}},
    "observation": {"properties": {"step": {"type": "integer"}}},
}
GO = {"go": True}


def reply(step, reward=None, done=False, truncated=False):
    return {"observation": {"step": step, "truncated": truncated}, "reward": reward, "done": done}


def spec_of(**keys):
    return load_spec({"url": "http://env", **keys})


def sub_env(spec):
    codec = SchemaCodec(spec, SCHEMA, [{"step": 0}])
    return SubEnv(spec, codec, 0, False, True, FaultPenalty(spec.max_steps), FaultCounter(spec.name))


@dataclass
class Scripted:
    """A session whose env pays these rewards, and is done at the last."""

    rewards: list
    truncated: bool

    def reset(self, arguments):
        self.steps = 0
        return reply(0)

    def step(self, action):
        self.steps += 1
        done = self.steps == len(self.rewards)
        return reply(self.steps, self.rewards[self.steps - 1], done, done and self.truncated)


@settings(max_examples=200)
@given(
    st.lists(st.none() | st.integers(-9, 9) | st.integers(-9, 9).map(float), min_size=1, max_size=6),
    st.booleans(),
    st.integers(1, 7),
    st.sampled_from(["sum", "last", "difference"]),
)
def test_every_way_to_play_gives_the_same_rewards_score_and_end(sent, truncated, max_steps, reduce):
    spec, session = spec_of(max_steps=max_steps, score={"reduce": reduce}), Scripted(sent, truncated)
    numbers = [0, *(value for value in sent[:max_steps] if value is not None)]
    score = sum(numbers) if reduce == "sum" else numbers[-1]
    end = "done" if len(sent) <= max_steps and not truncated else "max_steps"

    play_episode(session, spec, lambda observation: GO, played := new_trajectory(spec, 0, 0))
    assert (played.end, played.score, sum(played.rewards)) == (end, score, score)
    assert played.env_rewards == sent[:max_steps]

    tools = EnvTools(spec, Actions(spec, SCHEMA), session, called := new_trajectory(spec, 0, 0))
    while not tools.episode.end:
        tools.call("act", GO)
    assert (tools.finish().reward, tools.episode.end) == (score, end)
    for name in ("observations", "actions", "rewards", "env_rewards", "final_observation"):
        assert getattr(called, name) == getattr(played, name)

    env, steps = sub_env(spec), []
    env.begin(session.reset({}))
    while env.playing:
        steps.append(env.advance(session.step(GO)))
    assert [step[1] for step in steps] == played.rewards
    assert steps[-1][2:] == (end == "done", end != "done", {"end": end, "score": score})
    assert type(steps[-1][4]["end"]) is str


def test_a_model_that_stops_early_is_paid_what_it_has_earned():
    spec = spec_of(score={"reduce": "last"})
    tools = EnvTools(
        spec, Actions(spec, SCHEMA), Scripted([1, 2, 3], False), called := new_trajectory(spec, 0, 0)
    )
    tools.call("act", GO), tools.call("act", GO)
    assert (tools.finish().reward, called.rewards) == (2, [0, 2])


@pytest.mark.parametrize("reduce", ["sum", "last", "difference"])
def test_an_episode_that_is_done_at_its_reset_keeps_its_reward(reduce):
    episode = Episode(spec_of(score={"reduce": reduce}), reply(0, reward=5, done=True))
    assert (episode.end, episode.steps, episode.score) == ("done", 0, 5)


@pytest.mark.parametrize("source", ["reward", "observation.grade"])
def test_an_episode_that_is_done_at_its_reset_with_no_reward_has_no_score(source):
    with pytest.raises(Fault, match=f"reset ended the episode, with no {source}"):
        Episode(spec_of(score={"from": source}), reply(0, done=True))


def test_gymnasium_is_paid_on_the_step_after_a_reset_that_ended_the_episode():
    with make_env(quirky()) as env:
        first, _ = env.reset(options={"start": 3})
        observation, reward, terminated, _, info = env.step(0)  # a real step would go left, and pay 0
        assert (observation.tolist(), reward, terminated, info["score"]) == (first.tolist(), 1, True, 1)
        with pytest.raises(RollmarkError, match="API_KEY is not set"):
            env.reset(options={"quirk": "no_key"})


@pytest.mark.parametrize("reduce", ["sum", "last", "difference"])
@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf, 10**400], ids=["nan", "inf", "-inf", "huge"])
def test_no_way_to_play_scores_a_reward_that_is_not_finite(bad, reduce):
    spec, session = spec_of(score={"reduce": reduce}), Scripted([-1.0, bad, -1.0], False)
    play_episode(session, spec, lambda observation: GO, played := new_trajectory(spec, 0, 0))
    assert (played.end, played.score, "must be finite" in played.error) == ("env_error", None, True)
    assert len(played.observations) == len(played.actions) == len(played.rewards) == 1

    tools = EnvTools(spec, Actions(spec, SCHEMA), session, new_trajectory(spec, 0, 0))
    tools.call("act", GO)
    with pytest.raises(Fault):
        tools.call("act", GO)
    assert (tools.finish().end, tools.finish().reward) == ("env_error", None)

    env = sub_env(spec)
    env.begin(session.reset({}))
    *_, reward, _, truncated, info = [env.advance(session.step(GO)) for _ in range(2)][-1]
    assert (reward < 0, truncated, info["end"], "score" in info) == (True, True, "env_error", False)


def test_a_sum_that_overflows_has_no_score():
    episode = Episode(spec_of(), reply(0))
    episode.advance(reply(1, 1.7e308))
    with pytest.raises(Fault, match="adds up to inf"):
        episode.advance(reply(2, 1.7e308))


def test_exploring_needs_no_usable_score():
    with pytest.raises(UsageError, match="not a number"):
        Episode(spec_of(), reply(0)).advance(reply(1, "high"))
    episode = Episode(spec_of(), reply(0), scored=False, at_most=2)
    assert [(episode.advance(reply(step, "high")), episode.end) for step in (1, 2)] == [
        (0, None),
        (0, "max_steps"),
    ]
