"""Six steps. One of four doors is locked at each, and the last door pays."""

from typing import Literal

from openenv.core.env_server import Action, Environment, Observation, State, create_fastapi_app


class Open(Action):
    door: Literal[0, 1, 2, 3]


class Hall(Observation):
    time: int
    legal_actions: list[int]


class Doors(Environment):
    state = State()

    def reset(self, **_):
        self.time = 0
        return self.hall()

    def step(self, action, **_):
        if action.door == self.time % 4:
            raise ValueError("that door is locked")
        self.time += 1
        return self.hall(reward=float(action.door == 3), done=self.time == 6)

    def hall(self, **outcome):
        unlocked = [door for door in range(4) if door != self.time % 4]
        return Hall(time=self.time, legal_actions=unlocked, **outcome)


app = create_fastapi_app(Doors, Open, Hall)
