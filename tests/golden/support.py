"""Small OpenEnv folders, written by the tests that then edit them."""

import textwrap

HEAD = """\
import datetime, random, time, uuid
from typing import Any, Literal
from openenv.core.env_server import Action, Environment, Observation, State, create_app

class Base(Environment):
    SUPPORTS_CONCURRENT_SESSIONS = True
    state = property(lambda self: State())
"""

QUIZ = """
    class Move(Action):
        answer: str

    class View(Observation):
        text: str
        remaining_time: int
        nonce: float
        notes: list[str]

    class Game(Base):
        def reset(self, seed=None, episode_id=None):
            self.notes = []
            return self.view()

        def step(self, action):
            self.notes.append(action.answer)
            is_right = action.answer == "sesame"[::-1]
            return self.view(reward=1.0 if is_right else -0.1, done=is_right or len(self.notes) == 3)

        def view(self, **more):
            text = f"Call {uuid.uuid4()} of {datetime.date.today()}: open by 2020-03-01 09:00"
            left, nonce = 30 - len(self.notes), random.SystemRandom().random()
            return View(text=text, remaining_time=left, nonce=nonce, notes=self.notes, **more)
"""


def write_env(folder, body):
    """`body` defines Move, View and Game."""
    (folder / "server").mkdir(parents=True)
    (folder / "openenv.yaml").write_text(f"name: {folder.name}\n")
    app = "\napp = create_app(Game, Move, View, max_concurrent_envs=16)\n"
    (folder / "server/app.py").write_text(HEAD + textwrap.dedent(body) + app)
    return folder


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))
