"""Envs with awkward actions. Each pays 1 for one action that only its source or its replies give away."""

import os
import random
import sys
from typing import Annotated, Literal

from fastmcp import FastMCP
from openenv.core.env_server import Action, Environment, Observation, State, create_app
from openenv.core.env_server.mcp_environment import MCPEnvironment
from openenv.core.env_server.mcp_types import CallToolAction, CallToolObservation
from pydantic import BaseModel, Field

AISLES = {"dairy": "milk", "bakery": "bread", "produce": "pears"}


class Look(BaseModel):
    kind: Literal["look"]


class Line(BaseModel):
    item: str
    amount: int = Field(ge=1, le=5)


class Buy(BaseModel):
    kind: Literal["buy"]
    lines: list[Line]


class Order(Action):
    command: Annotated[Look | Buy, Field(discriminator="kind")]


class Shelf(Observation):
    sign: str = ""


class Shop(Environment):
    REQUIRES_SINGLE_THREAD_EXECUTOR = os.environ.get("SERVED") == "1"  # which takes a server

    def reset(self, task="dairy"):
        self.aisle = task if task in AISLES else "dairy"
        return Shelf(sign=f"Aisle {len(self.aisle)}")

    def step(self, action):
        if action.command.kind == "look":
            return Shelf(sign=AISLES[self.aisle], reward=0.0)
        return Shelf(reward=self.grade(action.command.lines), done=True)

    def grade(self, lines):
        if len(lines) > 1000:
            return -1.0
        if len(lines) != 1 or lines[0].item != AISLES[self.aisle]:
            return 0.0
        return lines[0].amount / 5

    @property
    def state(self):
        return State()


class Vault(MCPEnvironment):
    def __init__(self):
        tools = FastMCP("vault")

        @tools.tool
        def open_vault(word: str) -> str:
            self.is_open = word == "sesame"
            return "ok"

        super().__init__(tools)

    def reset(self, **_):
        self.is_open = False
        return Observation()

    async def step_async(self, action, **options):
        seen = await super().step_async(action, **options)
        if isinstance(action, CallToolAction):
            seen.reward, seen.done = float(self.is_open), True
        return seen

    def _step_impl(self, action, **_):
        return Observation()

    @property
    def state(self):
        return State()


class Call(Action):
    side: Literal["heads", "tails"]


class Coin(Environment):
    """Sound, and random whatever the seed."""

    def reset(self):
        return Observation()

    def step(self, action):
        side = random.SystemRandom().choice(["heads", "tails"])
        return Observation(reward=float(action.side == side), done=True)

    @property
    def state(self):
        return State()


class Password(Action):
    text: str


class Lock(Coin):
    """No search can open it."""

    def step(self, action):
        if os.environ.get("DIES") and action.text == "overload":
            sys.stderr.write("out of fuses\n")
            os._exit(7)
        return Observation(reward=float(action.text == f"{hash('lock'):x}"), done=True)


shop = create_app(Shop, Order, Shelf)
vault = create_app(Vault, CallToolAction, CallToolObservation)
coin = create_app(Coin, Call, Observation)
lock = create_app(Lock, Password, Observation)
