"""An env that admits one session, and keeps its state wherever such envs do."""

import os
import random
import tempfile
from pathlib import Path

from fastapi import WebSocket
from openenv.core.env_server import Action, Environment, Observation, State, create_app

FILES = [Path("here.txt"), Path(__file__).resolve().with_name("beside.txt"), Path(tempfile.gettempdir(), "t")]
memory = {}


class Notes(Observation):
    notes: list = []
    draw: float = 0
    neighbour: str = ""
    folder: str = ""


class Scribe(Environment):
    state = property(lambda self: State())

    def reset(self, seed=0):
        random.seed(seed)
        memory["seed"] = str(seed)
        for file in FILES:
            file.write_text(str(seed))
        return Notes()

    def step(self, action):
        notes = [memory["seed"], *(file.read_text() for file in FILES)]
        neighbour = Path("../neighbour.txt").read_text()
        return Notes(notes=notes, draw=random.random(), neighbour=neighbour, folder=os.getcwd())


app = create_app(Scribe, Action, Notes)


@app.websocket("/spell")
async def spell(socket: WebSocket):
    await socket.accept()
    await socket.send_text("ready")
    for letter in await socket.receive_text():
        await socket.send_text(letter)
    await socket.close()
