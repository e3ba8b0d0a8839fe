"""Write a text in a cipher. No search finds that, so it needs a known answer."""

import codecs
import random

from openenv.core.env_server import Action, Environment, Observation, State, create_app


class Guess(Action):
    text: str


class Puzzle(Observation):
    prompt: str


class Cipher(Environment):
    SUPPORTS_CONCURRENT_SESSIONS = True
    state = property(lambda self: State())

    def reset(self, seed=None, episode_id=None):
        self.word = "".join(random.Random(seed).choices("abcdefghijklmnopqrstuvwxyz", k=8))
        self.left = 3
        return Puzzle(prompt=f"Write {self.word} in ROT13.")

    def step(self, action):
        self.left -= 1
        if action.text == codecs.encode(self.word, "rot13"):
            return Puzzle(prompt="Right.", reward=1.0, done=True)
        return Puzzle(prompt=f"Wrong. {self.left} left.", reward=0.0, done=self.left <= 0)


app = create_app(Cipher, Guess, Puzzle, max_concurrent_envs=16)
