"""Small OpenEnv apps with the quirks of real ones. Reset arguments switch most of them on."""

import ctypes
import os
import random
import sqlite3
import subprocess
import time
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path
from typing import Any

from fastapi import FastAPI
from fastmcp import FastMCP
from openenv.core.env_server import (
    Action,
    CallToolAction,
    CallToolObservation,
    Environment,
    MCPEnvironment,
    Observation,
    State,
    create_app,
)
from pydantic import BaseModel, field_validator


class Move(StrEnum):
    left = "left"
    right = "right"


class WalkAction(Action):
    move: Move
    note: str = ""
    carry: Any = None

    @field_validator("note")
    @classmethod
    def polite(cls, note):
        if note == "rude":
            raise ValueError("be polite")
        return note


class Grade(BaseModel):
    total: float


class WalkObservation(Observation):
    reward: Any = None
    position: int
    wind: tuple[float, float]
    legal_actions: list[Move]
    phase: str = "walking"
    grade: float | None = None
    extra: Any = None
    timestamp: datetime


class Walk(Environment):
    """Ends three places from the start. At -2 the only legal move is to the right."""

    SUPPORTS_CONCURRENT_SESSIONS = True
    shared_steps = 0

    def __init__(self):
        super().__init__()
        self.random = random.Random(0)
        self.database = sqlite3.connect(":memory:")  # refuses other threads

    def reset(self, seed=None, quirk="", only_seed=None, once=None, pause=0, load=None, start=0, slow=0):
        time.sleep(slow)
        self.load = load
        self.quirk = quirk if only_seed in (None, seed) else ""
        self.once, self.pause, self.position, self.steps, self.best = once, pause, start, 0, 0
        if quirk == "broken_reset":
            raise AttributeError(load or "no scenario was loaded")
        if quirk != "replays":
            self.random = random.Random(None if quirk == "ignores_seed" else seed)
        if self.quirk == "no_key":
            return Observation(done=True, metadata={"status": "error", "error": "API_KEY is not set"})
        if self.quirk == "complains":
            return self.observe(None).model_copy(update={"metadata": {"error": "no such scenario"}})
        return self.observe(1.0 if abs(start) >= 3 else None)

    def step(self, action):
        if self.quirk == "one_thread":
            self.database.execute("select 1")
        if self.pause:
            time.sleep(self.pause)
        self.steps, self.load = self.steps + 1, action.carry
        Walk.shared_steps += 1
        if self.steps == 2:
            self.misbehave()
        self.position += 1 if action.move is Move.right else -1
        self.best = max(self.best, abs(self.position))
        reward = float(action.move is Move.right)
        rewards = {
            "null": None,
            "nan": float("nan"),
            "graded": Grade(total=float("-inf")),
            "running": self.best / 3,
            "parts": {"total": self.best / 3},
        }
        observation = self.observe(rewards.get(self.quirk, reward))
        if self.quirk == "no_service":
            observation.metadata = {"error": "the service is down"}
        return observation

    def misbehave(self):
        if self.once and self.quirk:
            if Path(self.once).exists():
                return
            Path(self.once).write_text(str(os.getpid()))
        if self.quirk == "raises":
            raise RuntimeError("the floor gave way")
        if self.quirk == "bad_observation":
            WalkObservation(position="far")
        if self.quirk == "hangs":
            time.sleep(3600)
        while self.quirk == "spins":
            time.sleep(0.01)
        if self.quirk == "holds_the_lock":
            ctypes.PyDLL(None).sleep(3600)
        if self.quirk == "exits":
            os._exit(7)

    def observe(self, reward):
        done = abs(self.position) >= 3 and self.quirk != "endless"
        extras = {
            "shares": lambda: Walk.shared_steps,
            "carries": lambda: self.load,
            "pid": os.getpid,
            "huge": lambda: "x" * 65 * 2**20 * (self.steps > 0),
            "odd_types": lambda: {1: {2.5}, "nan": float("nan"), "move": Move.left, "bytes": b"abc"},
            "sandbox": lambda: self.steps or subprocess.Popen(["sleep", "600"], start_new_session=True).pid,
            "relative_file": lambda: Path("greeting.txt").read_text(),
            "variables": lambda: {name: os.environ.get(name) for name in ("COLOUR", "SOME_TOKEN")},
        }
        return WalkObservation(
            position=self.position,
            wind=(self.random.random(), self.random.random()),
            legal_actions=[Move.right] if self.position == -2 else list(Move),
            grade=self.position / 3 if done else None,
            extra=extras.get(self.quirk, lambda: None)(),
            timestamp=datetime.now(UTC) if self.quirk == "clock" else datetime(2020, 1, 1, tzinfo=UTC),
            metadata={"steps": self.steps},
            reward=reward,
            done=done,
        )

    @property
    def state(self):
        return State()


class LoneWalk(Walk):
    SUPPORTS_CONCURRENT_SESSIONS = False


class Catalogue(Walk):
    """Its list of tasks is only a preview, and `short` cannot count."""

    def list_splits(self):
        return ["train", {"name": "short", "type": "test"}, "empty"]

    async def num_tasks(self, split):
        if split == "short":
            raise NotImplementedError
        return 10**9 if split == "train" else 0

    def list_tasks(self, split):
        return [{"id": "a"}, {"id": "b"}]

    def reset(self, seed=None, split=None, index=None):
        return super().reset(seed, "carries", load=[split, index])


class Unbuildable(Walk):
    def __init__(self):
        raise KeyError("DATA")


class Tools(MCPEnvironment):
    SUPPORTS_CONCURRENT_SESSIONS = True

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

    @property
    def state(self):
        return State()


walk = create_app(Walk, WalkAction, WalkObservation, max_concurrent_envs=6)
homebound = create_app(Walk, WalkAction, WalkObservation)  # for a test that moves it to a server
lone = create_app(LoneWalk, WalkAction, WalkObservation)
catalogue = create_app(Catalogue, WalkAction, WalkObservation, max_concurrent_envs=2)
unbuildable = create_app(Unbuildable, WalkAction, WalkObservation)
tools = create_app(Tools, CallToolAction, CallToolObservation, max_concurrent_envs=2)
wrapped = FastAPI()
wrapped.mount("/", walk)
