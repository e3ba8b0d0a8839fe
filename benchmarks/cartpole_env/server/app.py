"""CartPole, written as a user would write an OpenEnv app. `STEP_SECONDS` makes each step wait."""

import os
import time

import gymnasium
from openenv.core.env_server import Action, Environment, Observation, State, create_app
from pydantic import Field

STEP_SECONDS = float(os.environ.get("STEP_SECONDS", 0))


class CartPoleAction(Action):
    push: int = Field(ge=0, le=1)


class CartPoleObservation(Observation):
    values: list[float]


class CartPole(Environment):
    SUPPORTS_CONCURRENT_SESSIONS = True

    def __init__(self):
        super().__init__()
        self.env = gymnasium.make("CartPole-v1")

    def reset(self, seed=None, episode_id=None, **kwargs):
        values, _ = self.env.reset(seed=seed)
        return CartPoleObservation(values=values.tolist())

    def step(self, action, timeout_s=None, **kwargs):
        if STEP_SECONDS:
            time.sleep(STEP_SECONDS)
        values, reward, terminated, truncated, _ = self.env.step(action.push)
        return CartPoleObservation(values=values.tolist(), reward=reward, done=terminated or truncated)

    @property
    def state(self):
        return State()

    def close(self):
        self.env.close()


app = create_app(CartPole, CartPoleAction, CartPoleObservation, max_concurrent_envs=4096)
