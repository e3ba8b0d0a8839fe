"""An env whose tasks show the kinds of observations and faults that real envs have."""

import base64
import io
import json
import os
import time
from pathlib import Path

import numpy as np
from openenv.core.env_server import Action, Environment, Observation, State, create_fastapi_app
from PIL import Image
from pydantic import ConfigDict

MARKUP = '<img src=x onerror="alert(1)"></script><a href=x>'
BOARD = "\n".join(["+" + "---+" * 40, "|" + " X |   |" * 20, "+" + "---+" * 40])


class Move(Action):
    move: int
    note: str = ""


class Seen(Observation):
    model_config = ConfigDict(extra="allow")


def pictures():
    """One picture in each encoding. It is 48 wide and 32 high, red on the left and blue on the right."""
    pixels = np.zeros((32, 48, 3), np.uint8)
    pixels[:, :24, 0] = pixels[:, 24:, 2] = 255
    opaque = np.dstack([pixels, np.full((32, 48), 255, np.uint8)])

    def file(kind):
        Image.fromarray(pixels).save(buffer := io.BytesIO(), kind)
        return base64.b64encode(buffer.getvalue()).decode()

    def packed(array):
        data = base64.b64encode(array.tobytes()).decode()
        return {"dtype": array.dtype.str, "shape": array.shape, "base64": data}

    return {
        "png": file("png"),
        "jpeg": f"data:image/jpeg;base64,{file('jpeg')}",
        "webp": [{"type": "image", "data": file("webp"), "mimeType": "image/webp"}],
        "markdown": f"The plot: ![plot](data:image/gif;base64,{file('gif')}) shows it.",
        "nested": pixels.tolist(),
        "screen": pixels.flatten().tolist(),
        "screen_shape": pixels.shape,
        "rgba": packed(opaque),
        "channels_first": packed((pixels.transpose(2, 0, 1) / 255).astype(np.float32)),
        "stack": packed(np.stack([pixels[..., 0]] * 4)),
        "depth": packed(pixels[..., 0].astype(">u2") * 100),
    }


def texts():
    call = {"id": "1", "type": "function", "function": {"name": "search", "arguments": '{"query": "refund"}'}}
    return {
        "log": "".join(f"12:00:00 INFO  worker {line:05} has sent another batch\n" for line in range(4500)),
        "board": BOARD,
        "letters": ["WB" * 150] * 3,
        "grid": [[0, 0, -1], [1, 10, 0]],
        "taxi": "|R: |\x1b[43m \x1b[0m: :G|",
        "messages": [
            {"role": "user", "content": f"Where is my order?\n{MARKUP}"},
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "content": [{"type": "text", "text": "It has shipped."}]},
        ],
        "players": [{"sender_id": 0, "content": "I bid three."}, {"sender_id": 1, "content": "Liar!"}],
        "orders": [{"id": 12345678901234567891, "price": 1.0}, {"id": 2, "price": 0.5}],
        "result": json.dumps({"status": "ok", "rows": [{"name": "a" * 40}, {"name": "b" * 40}]}),
    }


class Showroom(Environment):
    SUPPORTS_CONCURRENT_SESSIONS = True

    def reset(self, seed=None, episode_id=None, task_id="", **_):
        self.kind, self.seed, self.steps, self.total = task_id.rpartition("/")[2], seed, 0, 0
        if self.kind == "fails-at-reset":
            raise FileNotFoundError("no such scenario")
        shown = {"pictures": pictures, "texts": texts}.get(self.kind, dict)()
        return Seen(at=0, total=0, **shown)

    def step(self, action, **_):
        self.steps += 1
        self.total += action.move
        if self.steps == 8:
            self._fail()
        if self.kind == "long-walk":
            reward, done = float(self.total) if self.steps % 110 == 0 else 0.0, self.steps == 441
        elif self.kind.startswith("ticket"):
            reward, done = self.seed / 3000 + 1 / 3, True
        else:
            reward, done = 0.25, self.steps == 10 or action.note == "finish"
        verdict = {"feedback": "The ticket is closed."} if done else {}
        return Seen(at=self.steps, total=self.total, reward=reward, done=done, **verdict)

    def _fail(self):
        if self.kind == "crashes":
            raise KeyError(MARKUP)
        if self.kind == "hangs":
            time.sleep(30)
        if self.kind == "crashes-once" and not (flag := Path(os.environ["CRASHED_FLAG"])).exists():
            flag.touch()
            raise ConnectionError("the database went away")

    @property
    def state(self):
        return State()


app = create_fastapi_app(Showroom, Move, Seen, max_concurrent_envs=64)
