"""Ten steps, each of which pays for waiting quietly."""

from typing import Literal

from openenv.core.env_server import Action, Environment, Observation, State, create_fastapi_app


class Wait(Action):
    how: Literal["quietly", "loudly"]
    minutes: Literal[1, 5]


class Clock(Observation):
    time: int


class TenSteps(Environment):
    state = State()

    def reset(self, **_):
        self.time = 0
        return Clock(time=0)

    def step(self, action, **_):
        self.time += 1
        return Clock(time=self.time, reward=float(action.how == "quietly"), done=self.time == 10)


app = create_fastapi_app(TenSteps, Wait, Clock)
