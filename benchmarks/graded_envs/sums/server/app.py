"""One question, and one answer."""

import random
import uuid

from openenv.core.env_server import Action, Environment, Observation, State, create_app


class Answer(Action):
    answer: str


class Question(Observation):
    question: str
    attempt: str


class Sums(Environment):
    SUPPORTS_CONCURRENT_SESSIONS = True
    state = property(lambda self: State())

    def reset(self, seed=None, episode_id=None):
        draw = random.Random(seed)
        self.one, self.other = draw.randint(11, 49), draw.randint(11, 49)
        self.tries = 0
        return self.ask()

    def step(self, action):
        self.tries += 1
        is_right = action.answer.strip() == str(self.one + self.other)
        return self.ask(reward=1.0 if is_right else 0.0, done=is_right or self.tries >= 1)

    def ask(self, **more):
        return Question(question=f"What is {self.one} plus {self.other}?", attempt=uuid.uuid4().hex, **more)


app = create_app(Sums, Answer, Question, max_concurrent_envs=16)
