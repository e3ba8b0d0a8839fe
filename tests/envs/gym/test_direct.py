"""The direct way of a `gym:` env beside the usual one, through OpenEnv's models and JSON."""

import pickle
from contextlib import closing
from fractions import Fraction

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from rollmark import make_env
from rollmark.envs.gym import direct
from rollmark.envs.gym.codec import describe
from rollmark.envs.gym.sub_envs import SubEnvs
from rollmark.envs.hosts.gym_app.app import gym_parts
from rollmark.envs.spec import load_spec

pytestmark = pytest.mark.integration

LEAVES = [
    lambda: spaces.Box(-1, 1, (3,)),
    lambda: spaces.Box(-1, 1, ()),
    lambda: spaces.Box(-1, 1, (30, 20), np.float64),
    lambda: spaces.Box(0, 255, (4, 3, 2), np.uint8),
    lambda: spaces.Box(0, 2**62, (2,), np.int64),
    lambda: spaces.Discrete(5, start=-2),
    lambda: spaces.MultiBinary(3),
    lambda: spaces.MultiDiscrete([2, 3]),
    lambda: spaces.Text(4, charset="aé"),
    lambda: spaces.Sequence(spaces.Box(0, 255, (2, 2), np.uint8)),
    lambda: spaces.OneOf([spaces.Discrete(2), spaces.Box(0, 255, (2, 2), np.uint8)]),
]


def any_space(random, depth=0):
    if depth == 2 or random.random() < 0.6:
        return LEAVES[random.integers(len(LEAVES))]()
    parts = [any_space(random, depth + 1) for _ in range(random.integers(1, 4))]
    return (
        spaces.Tuple(parts) if random.random() < 0.5 else spaces.Dict(dict(zip("abc", parts, strict=False)))
    )


class Unruly(gymnasium.Env):
    """Takes the liberties that real envs take, and writes into what it has returned."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 1}
    action_space = spaces.Discrete(3)

    def __init__(self, shape, render_mode=None):
        self.observation_space, self.render_mode = any_space(np.random.default_rng(shape)), render_mode
        self.has_mask, self.returned, self.notes = shape % 2, [], []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(99)))
        return self.look()

    def step(self, action):
        for array in self.returned:
            array.fill(0)
        terminated, truncated, raises = self.np_random.random(3) < 0.1
        if raises:
            raise KeyError(action)
        observation, info = self.look()
        reward = self.pick(action, 0.5, np.float32(0.1), True, *[1.0] * 9, float("nan"), None)
        return observation, reward, terminated, truncated, info

    def render(self):
        return self.kept(self.np_random.integers(255, size=(2, 2, 3), dtype=np.uint8))

    def look(self):
        self.notes.append(len(self.notes))
        info = self.pick({}, {"lives": 3}, {"notes": self.notes, "third": Fraction(1, 3), "f": lambda: 0})
        if self.has_mask:
            info["action_mask"] = self.kept(self.np_random.integers(2, size=3, dtype=np.int8))
        return self.bent(self.observation_space.sample()), info

    def bent(self, value):
        if isinstance(value, dict):
            extra = self.pick({}, {}, {"more": np.ones((2, 2), np.uint8)}, {1: {2}})
            return {**{key: self.bent(item) for key, item in value.items()}, **extra}
        if isinstance(value, tuple):
            return self.pick(tuple, list)(map(self.bent, value))
        if not isinstance(value, np.ndarray):
            return value
        if value.dtype.kind == "f":
            value.flat[0] = self.pick(0.1, -0.0, np.nan, np.inf)
        forms = (
            value,
            value,
            np.array(value, order="F"),
            value.astype(np.float64),
            value.astype(">i8", "C", "unsafe"),
        )
        return self.pick(self.kept(self.pick(*forms)), value.tolist())

    def kept(self, array):
        self.returned.append(array)
        return array

    def pick(self, *choices):
        return choices[self.np_random.integers(len(choices))]


gymnasium.register("Unruly-v0", Unruly)


def exactly(value):
    """Tells apart what `==` does not: types, the order of keys, NaN and the sign of zero."""
    if isinstance(value, np.ndarray):
        return value.dtype.str, value.shape, value.tobytes()
    if isinstance(value, dict):
        return [(key, exactly(item)) for key, item in value.items()]
    if isinstance(value, tuple | list):
        return type(value), list(map(exactly, value))
    return type(value), pickle.dumps(value)


def played(spec, codec, training):
    with closing(SubEnvs(spec, 1, "embedded", codec=codec, training=training)) as envs:
        [env] = envs.envs
        history = [envs.reset({0: 1}, None)[0]]
        for action in np.random.default_rng(0).choice([0, 1, 2] * 6 + [3], 40):
            history.append((envs.step([action])[0], env.frame))
    return exactly(history)  # afterwards, which shows that the env's writes reached none of it


@pytest.mark.filterwarnings("ignore:invalid value encountered in cast")
@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("shape", range(40))
def test_the_direct_way_gives_what_json_gives(shape, training, monkeypatch):
    kwargs = {"shape": shape, "render_mode": None if shape % 3 else "rgb_array"}
    spec = load_spec({"gym": "Unruly-v0", "kwargs": kwargs})
    codec = describe(spec)
    directly = played(spec, codec, training)
    monkeypatch.setattr(direct, "direct_factory", lambda spec, _: gym_parts(spec.gym, spec.kwargs).factory)
    assert directly == played(spec, codec, training)


def test_atari_frames_are_gymnasiums_own_and_are_never_written_as_text(monkeypatch):
    with make_env("gym:ALE/Pong-v5") as ours, gymnasium.make("ALE/Pong-v5") as native:
        monkeypatch.delattr("base64.b64encode")
        ours.reset(seed=1), native.reset(seed=1)
        for action in range(30):
            *step, info = ours.step(action % 6)
            assert np.array_equal(info.pop("raw_observation")["observation"], step[0])
            assert exactly((*step, info)) == exactly(native.step(action % 6))


def test_an_array_past_the_limit_of_a_reply_is_still_a_fault(monkeypatch):
    with make_env("gym:CartPole-v1") as env:
        env.reset(seed=0)
        huge = np.zeros((2**13, 2**13), np.uint8), 1.0, False, False, {}
        monkeypatch.setattr("gymnasium.envs.classic_control.CartPoleEnv.step", lambda *_: huge)
        assert "larger than the limit" in env.step(0)[4]["error"]
