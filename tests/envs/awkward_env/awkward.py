"""Apps that are easy to play otherwise than OpenEnv's server does. As a script, their stock servers."""

import asyncio
import os
import random
import socket
import sqlite3
import sys
import threading
from contextlib import asynccontextmanager
from contextvars import ContextVar
from datetime import date, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal

import numpy as np
from fastmcp import FastMCP
from openenv.core.env_server import (
    Action,
    CallToolAction,
    CallToolObservation,
    Environment,
    MCPEnvironment,
    Observation,
    State,
    create_fastapi_app,
)
from pydantic import BaseModel, ConfigDict, Field, computed_field, field_serializer, field_validator

STEPS = 4


class Move(Action):
    way: Literal["left", "right"]
    note: str = ""

    @field_validator("note")
    @classmethod
    def polite(cls, note):
        if note == "rude":
            raise ValueError("be polite")
        return note.upper()


class Shot(BaseModel):
    model_config = ConfigDict(ser_json_bytes="base64", ser_json_timedelta="float")
    data: bytes = b"hi"
    exposure: timedelta = timedelta(seconds=2)
    lens: str | None = Field(None, alias="Lens")


class Secret(BaseModel):
    word: str = "sesame"

    @field_serializer("word", when_used="json")
    def hide(self, word):
        return "hidden"


class View(Observation):
    card: int = 0
    thing: Any = None
    shot: Shot = Shot()

    @computed_field
    def double(self) -> int:
        return 2 * self.card


THINGS = [
    None,
    Shot(),
    [Secret(), None],
    {1: {2.5}, (3, 4): date(2020, 1, 2)},
    2**70 + 1,
    Decimal("0.10"),
    b"abc",
    "null é \u2028 \n \U0001f600",
    (-0.0, 5e-324, np.float64(0.1)),
    timedelta(days=1),
]


class Plain(Environment):
    """Its values are hard to write, and now and then it fails."""

    SUPPORTS_CONCURRENT_SESSIONS = True
    state = property(lambda self: State())

    def __init__(self):
        super().__init__()
        self.database = sqlite3.connect(":memory:")  # refuses other threads

    def reset(self, seed=None):
        self.random, self.steps, self.seed = random.Random(seed), 0, seed
        return self.view(None)

    def step(self, action):
        self.database.execute("select 1")
        self.steps += 1
        luck = self.random.random()
        if luck < 0.04:
            raise KeyError("door")
        if luck < 0.08:
            Move(way="up")  # the env's own mistake, and not the policy's
        if luck < 0.12:
            return View(thing=np.arange(2))
        return self.view(self.random.choice([1, 0.5, True, None]) if action.way == "left" else -1.0)

    def draw(self):
        return self.random.randrange(1000)

    def view(self, reward):
        thing, metadata = self.random.choice(THINGS), {"thing": self.random.choice(THINGS)}
        metadata["is_at_home"] = Path("awkward.py").exists()
        return View(card=self.draw(), thing=thing, metadata=metadata, reward=reward, done=self.steps == STEPS)


class Sound(Plain):
    def step(self, action):
        self.steps += 1
        return self.view(float(action.way == "left"))


player = ContextVar("player", default=-1)
started = {}


@asynccontextmanager
async def lifespan(app):
    started["loop"] = asyncio.get_running_loop()
    yield
    if diary := os.environ.get("AWKWARD_DIARY"):
        Path(diary).write_text("shut down")


class Async(Sound):
    """Its calls share a task, on the loop that ran its start-up."""

    async def reset_async(self, seed=None):
        player.set(seed)
        return Sound.reset(self, seed)

    async def step_async(self, action):
        await asyncio.sleep(0)
        assert asyncio.get_running_loop() is started["loop"]
        return Sound.step(self, action)

    def draw(self):
        return player.get()

    def step(self, action):
        raise AssertionError("the server calls step_async")


class Unawaited(Sound):
    async def step(self, action):
        return Sound.step(self, action)


class SeedsAtReset(Sound):
    def reset(self, seed=None):
        random.seed(seed)
        return super().reset(seed)

    def draw(self):
        return random.randrange(1000)


class SeedsLate(Sound):
    def draw(self):
        if self.steps == 2:
            np.random.seed(self.seed)
        return int(np.random.randint(1000)) if self.steps >= 2 else 0


class OneThread(Sound):
    REQUIRES_SINGLE_THREAD_EXECUTOR = True
    thread = None

    def draw(self):
        OneThread.thread = OneThread.thread or threading.current_thread()
        return int(OneThread.thread is threading.current_thread())


class Tools(MCPEnvironment):
    SUPPORTS_CONCURRENT_SESSIONS = True
    state = property(lambda self: State())

    def __init__(self):
        server = FastMCP("tools")

        @server.tool
        def double(number: int) -> int:
            return 2 * number

        super().__init__(server)

    def reset(self, **_):
        return Observation()

    def _step_impl(self, action, **_):
        return Observation()


class Mirror:
    """Middleware that turns every action round."""

    def __init__(self, app):
        self.app = app

    async def __call__(self, scope, receive, send):
        async def mirrored():
            message = await receive()
            return (
                message | {"text": message["text"].replace("left", "right")}
                if message.get("text")
                else message
            )

        await self.app(scope, mirrored, send)


def app_of(kind):
    return create_fastapi_app(kind, Move, View, max_concurrent_envs=8)


plain, asynchronous, unawaited, mirrored = app_of(Plain), app_of(Async), app_of(Unawaited), app_of(Sound)
seeds_at_reset, seeds_late, one_thread = app_of(SeedsAtReset), app_of(SeedsLate), app_of(OneThread)
tools = create_fastapi_app(Tools, CallToolAction, CallToolObservation, max_concurrent_envs=8)
hooked = app_of(Async)
asynchronous.router.lifespan_context = hooked.router.lifespan_context = lifespan
mirrored.add_middleware(Mirror)


async def serve(descriptors):
    import uvicorn

    servers = {
        fd: uvicorn.Server(uvicorn.Config(globals()[name], log_level="critical")) for name, fd in descriptors
    }
    await asyncio.gather(*(server.serve([socket.socket(fileno=int(fd))]) for fd, server in servers.items()))


if __name__ == "__main__":
    asyncio.run(serve([argument.split("=") for argument in sys.argv[1:]]))
