"""The dataset of reasoning-gym that `DATASET` names. It shows the question alone, and never the answer."""

import os
from functools import lru_cache

import reasoning_gym
from openenv.core.env_server import Action, Environment, Observation, State, create_app

SIZE = 1009  # some datasets make all of their questions at once

dataset = reasoning_gym.create_dataset(os.environ["DATASET"], size=SIZE, seed=1)
entry_for = lru_cache(maxsize=None)(dataset.__getitem__)


class Answer(Action):
    answer: str


class Question(Observation):
    question: str = ""


class Dataset(Environment):
    def reset(self, seed=0):
        self.entry = entry_for(seed % SIZE)
        return Question(question=self.entry["question"])

    def step(self, action):
        return Question(reward=float(dataset.score_answer(action.answer, self.entry)), done=True)

    @property
    def state(self):
        return State()


app = create_app(Dataset, Answer, Question)
