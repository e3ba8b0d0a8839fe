"""Random episodes for the checks that look at each reply, and not at the score."""

from collections.abc import Iterator
from random import Random

from rollmark.envs.actions import Actions
from rollmark.envs.ends import End
from rollmark.envs.episode import Episode
from rollmark.envs.exact_json import dumps
from rollmark.envs.session import Fault, Reply, encode
from rollmark.envs.spec import EnvSpec, Json
from rollmark.envs.threads import GuardedSession
from rollmark.trajectories.faults import FailedAttempt


class UnscoredPlay:
    def __init__(self, spec: EnvSpec, actions: Actions) -> None:
        self._spec, self._actions = spec, actions
        self.episodes = 0
        self.crashes: list[FailedAttempt] = []

    def play(
        self, session: GuardedSession, arguments: Json, random: Random, at_most: int | None = None
    ) -> Iterator[tuple[Json, Reply]]:
        """Each request with its reply, from the reset on.

        A step that is refused or raises ends the episode. Any other Fault is raised.
        """
        self.episodes += 1
        episode = Episode(self._spec, session.reset(arguments), scored=False, at_most=at_most)
        yield arguments, episode.reply
        act = self._actions.random_player(random)
        sent: list[str] = []
        while not episode.end:
            action = act(episode.observation)
            try:
                episode.advance(session.step(action))
            except Fault as fault:
                if fault.end == End.INVALID_ACTION:
                    return
                if fault.end != End.ENV_ERROR:
                    raise
                crash = FailedAttempt(
                    fault.end,
                    fault.cause,
                    task=dumps(arguments).decode(),
                    actions=sent,
                    observation=dumps(episode.observation).decode(),
                    failed_action=encode(action).decode(),
                )
                self.crashes.append(crash)
                return
            sent.append(encode(action).decode())
            yield action, episode.reply
