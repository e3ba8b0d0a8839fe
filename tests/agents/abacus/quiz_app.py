"""A quiz that takes text, and keeps its answer where a model must not see it."""

from openenv.core.env_server import Action, Environment, Observation, State, create_fastapi_app


class Answer(Action):
    text: str


class Question(Observation):
    question: str
    hints: list[dict[str, str]]


class Quiz(Environment):
    SUPPORTS_CONCURRENT_SESSIONS = True

    def reset(self, seed=None, episode_id=None, word="cat", **_):
        self.word = word
        return self._question()

    def step(self, action, **_):
        is_right = action.text == self.word[::-1]
        return self._question(reward=float(is_right), done=is_right)

    def _question(self, **outcome):
        answer = self.word[::-1]
        return Question(
            question=f"Spell {self.word} backwards.",
            hints=[{"text": "Start at the end.", "solution": answer}],
            metadata={"answer": answer, "level": "easy"},
            **outcome,
        )

    @property
    def state(self):
        return State()


app = create_fastapi_app(Quiz, Answer, Question, max_concurrent_envs=64)
