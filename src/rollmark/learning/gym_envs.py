"""The Gymnasium envs of the release suite. An experiment names one as `gym:rollmark.learning.gym_envs:ID`."""

from collections import deque
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces, wrappers
from gymnasium.envs.classic_control import CartPoleEnv


class RepeatAfterMe(gym.Env[Any, Any]):
    """Shows random tokens, and pays for repeating the one shown `repeat_delay` steps before the latest.

    A right bit earns 1 and a wrong one -1. With `continuous`, a token is a point and distance costs.
    """

    def __init__(self, repeat_delay: int = 1, episode_len: int = 100, continuous: bool = False) -> None:
        token = spaces.Box(-1.0, 1.0, (2,)) if continuous else spaces.Discrete(2)
        self.observation_space = self.action_space = token
        self.continuous = continuous
        self.episode_len = episode_len
        self.shown: deque[Any] = deque(maxlen=repeat_delay + 1)
        self.steps = 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.shown.clear()
        self.steps = 0
        return self._show(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        wanted = self.shown[0]
        if self.continuous:
            reward = -np.abs(action - wanted).sum()
        elif action == wanted:
            reward = 1
        else:
            reward = -1
        self.steps += 1
        return self._show(), float(reward), self.steps >= self.episode_len, False, {}

    def _show(self) -> Any:
        draw = self.np_random
        self.shown.append(draw.uniform(-1, 1, 2).astype(np.float32) if self.continuous else draw.integers(2))
        return self.shown[-1]


def stateless_cartpole() -> gym.Env[Any, Any]:
    """CartPole without its two velocities, which a policy can only work out from the past."""
    env = CartPoleEnv()
    positions = [0, 2]
    assert isinstance(env.observation_space, spaces.Box)
    limits = env.observation_space.high[positions]
    return wrappers.TransformObservation(env, lambda state: state[positions], spaces.Box(-limits, limits))


def atari(game: str, size: int = 64, **options: Any) -> gym.Env[Any, Any]:
    """A game as learners see it: every fourth frame, grey and small, with the last four as channels."""
    import ale_py

    gym.register_envs(ale_py)
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    # The preprocessing skips the frames, so the emulator must not skip any.
    frames = wrappers.AtariPreprocessing(gym.make(game, **{**options, "frameskip": 1}), screen_size=size)
    return wrappers.TransformObservation(
        wrappers.FrameStackObservation(frames, 4),
        lambda stack: np.ascontiguousarray(np.moveaxis(stack, 0, -1)),
        spaces.Box(0, 255, (size, size, 4), np.uint8),
    )


gym.register("RepeatAfterMe-v0", f"{__name__}:RepeatAfterMe")
gym.register("StatelessCartPole-v0", f"{__name__}:stateless_cartpole", max_episode_steps=500)
gym.register("Atari-v0", f"{__name__}:atari")
