"""The stepper: it counts an episode's steps, scores them, and decides when and how the episode ends."""

from rollmark.envs.ends import End
from rollmark.envs.scoring import Tally
from rollmark.envs.session import Fault, Reply
from rollmark.envs.spec import EnvSpec


class Episode:
    """It is handed the env's replies and calls nothing, so that a caller may step many sessions at once.

    A caller that only explores passes `scored=False`, and then a spec with a wrong `score` does not stop it.
    Otherwise the constructor and `advance` raise a Fault where the episode can have no score.
    """

    def __init__(
        self, spec: EnvSpec, first: Reply, *, scored: bool = True, at_most: int | None = None
    ) -> None:
        self._tally, self._scored = Tally(spec.score), scored
        self._max_steps = min(spec.max_steps, at_most) if at_most else spec.max_steps
        self.reply, self.observation = first, first["observation"]
        self.steps = 0
        self.end: End | None = None
        if first["done"]:
            if scored and not self._tally.add_at_reset(first):
                cause = f"reset ended the episode, with no {spec.score.source}: {self.observation!r:.500}"
                raise Fault(End.ENV_ERROR, cause)
            self.finish()

    @property
    def score(self) -> float:
        return self._tally.score

    @property
    def score_found(self) -> bool:
        """Whether `score.from` has given a number."""
        return self._tally.has_number

    def advance(self, reply: Reply) -> float:
        """Takes the reply to a step, and returns its reward. The rewards add up to the score."""
        self.reply, self.observation, self.end = reply, reply["observation"], None
        self.steps += 1
        reward = self._tally.add(reply) if self._scored else 0.0
        if reply["done"] or self.steps >= self._max_steps:
            reward += self.finish()
        return reward

    def finish(self) -> float:
        """Ends the episode where it stands, and returns what its last step is still owed."""
        self.end = End.DONE if self.reply["done"] and not was_truncated(self.reply) else End.MAX_STEPS
        return self._tally.finish()


def is_plain_sum(spec: EnvSpec) -> bool:
    return spec.score.source == "reward" and spec.score.reduce == "sum"


def was_truncated(reply: Reply) -> bool:
    """OpenEnv has no truncation flag, so an env says it in a field of that name."""
    return reply["observation"].get("truncated") is True or reply.get("metadata", {}).get("truncated") is True
