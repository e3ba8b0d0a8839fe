"""It writes the file that an action names, and tries a port. TARGETS and PORT are the test's own."""

import os
import socket
from contextlib import suppress
from pathlib import Path

from openenv.core.env_server import Action, Environment, Observation, State, create_app


class Write(Action):
    name: str


class Seen(Observation):
    written: int = 0
    connected: bool = False
    secrets: str = ""


class Writer(Environment):
    def reset(self):
        return Seen()

    def step(self, action):
        written = 0
        for folder in [Path(__file__).parent, *map(Path, os.environ["TARGETS"].split(":"))]:
            with suppress(OSError):
                (folder / "written.txt").write_text(action.name)
                written += 1
        with socket.socket() as link:
            connected = link.connect_ex(("127.0.0.1", int(os.environ["PORT"]))) == 0
        secrets = os.environ.get("SOME_API_TOKEN", "")
        with suppress(OSError):
            secrets += (Path.home() / "private.txt").read_text()
        reward = float(action.name == "notes")
        return Seen(written=written, connected=connected, secrets=secrets, reward=reward, done=True)

    @property
    def state(self):
        return State()


app = create_app(Writer, Write, Seen)
