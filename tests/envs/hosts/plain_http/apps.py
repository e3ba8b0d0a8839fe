"""One env, in the shapes that hand-written FastAPI apps give it."""

import os
import time
from typing import Literal

from fastapi import FastAPI, HTTPException, WebSocket
from pydantic import BaseModel


class Start(BaseModel):
    task: str = "short"


class Move(BaseModel):
    move: Literal["left", "right"]


class Wrapped(BaseModel):
    action: Move
    session_id: str


class Walk:
    def reset(self, task):
        self.task, self.position = task, 0
        return {"position": 0, "task": task, "pid": os.getpid()}

    def step(self, move):
        if self.task == "raises":
            raise RuntimeError("the floor gave way")
        time.sleep(3600 * (self.task == "hangs"))
        self.position += 1 if move == "right" else -1
        return {"position": self.position}, float(move == "right"), self.position == 2, {"grade": 0.5}


def flat_app():
    app, env = FastAPI(), Walk()

    @app.post("/reset")
    def reset(task: str = "short"):
        return env.reset(task)

    @app.post("/step")
    def step(action: Move):
        return env.step(action.move)

    return app


def wrapped_app():
    app, env = FastAPI(), Walk()

    @app.post("/reset")
    def reset(start: Start):
        if start.task == "unknown":
            raise HTTPException(400, "no such task")
        return {"observation": env.reset(start.task), "session_id": "s1"}

    @app.post("/step")
    def step(request: Wrapped):
        assert request.session_id == "s1"
        return dict(
            zip(("observation", "reward", "done", "info"), env.step(request.action.move), strict=True)
        )

    return app


def undocumented_app():
    app, env = FastAPI(openapi_url=None), Walk()

    @app.post("/reset")
    def reset(start: dict):
        return {"state": env.reset(start["task"])}

    @app.post("/step")
    def step(action: dict):
        observation, reward, done, info = env.step(action["move"])
        return {**observation, "reward": reward, "terminated": done, "truncated": False, "info": info}

    return app


def with_socket(answer):
    """Its `/ws` says one thing, whatever it is asked."""
    app = flat_app()

    @app.websocket("/ws")
    async def talk(socket: WebSocket):
        await socket.accept()
        async for _ in socket.iter_text():
            await socket.send_text(answer)

    return app


flat = flat_app()
with_feed = with_socket('{"type": "state", "state": {}}')
