"""What an actor runs for a policy on an env."""

import sys
import threading
from contextlib import closing

from rollmark.envs.actions import Actions
from rollmark.envs.ends import RETRIED, End
from rollmark.envs.hosts.placement import open_host
from rollmark.envs.hosts.server import ServerHost
from rollmark.envs.session import Session
from rollmark.envs.spec import EnvSpec, Placement
from rollmark.rollout.actors.player import ATTEMPTS, AttemptResult, Player
from rollmark.rollout.episode import play_episode
from rollmark.rollout.policies import Policy
from rollmark.trajectories.batch import Batch, pack
from rollmark.trajectories.trajectory import Trajectory, new_trajectory

USEFUL_SLOTS = 32
SILENCE_MARGIN = 10


class EnvPlayer(Player):
    def __init__(self, spec: EnvSpec, policy: Policy, placement: Placement | None, seed: int) -> None:
        self._spec, self._policy, self._placement, self._seed = spec, policy, placement, seed
        self.max_silence = max(spec.step_timeout, spec.reset_timeout) + SILENCE_MARGIN

    def open(self) -> None:
        self._host = open_host(self._spec, self._placement)
        schema = self._host.schema()
        self._start = self._policy.load(self._spec, schema)
        known_room = self._spec.gym or self._spec.url  # ours has room, and collect counts a URL's
        self._room = USEFUL_SLOTS if known_room else self._host.room(USEFUL_SLOTS)
        self._quarantine, self._quarantine_lock = ServerHost(self._spec), threading.Lock()
        self._servers_have_failed = False
        self._sessions: dict[int, Session] = {}  # by thread
        self._playing: dict[Session, Trajectory] = {}
        if self._policy.identity == "random" and (advice := Actions(self._spec, schema).advice_on_guesses()):
            print(f"note: {advice}", file=sys.stderr)
        self._host.enter_folder()

    def useful_slots(self) -> int:
        return self._room

    def play(self, episode: int, attempt: int) -> AttemptResult:
        if (session := self._sessions.get(thread := threading.get_ident())) is None:
            session = self._sessions[thread] = Session(self._host.connect)
        trajectory = self._playing[session] = new_trajectory(self._spec, episode, self._seed, attempt)
        act = self._start(self._seed + episode, trajectory.task)
        if self._servers_have_failed and attempt >= ATTEMPTS and len(self._sessions) > 1:
            # A last attempt gets a server to itself, in case a neighbour keeps bringing theirs down.
            with self._quarantine_lock, closing(Session(self._quarantine.connect)) as alone:
                play_episode(alone, self._spec, act, trajectory)
        else:
            play_episode(session, self._spec, act, trajectory)
        if trajectory.end in (End.LOST, End.TIMEOUT) and self._host.placement == "server":
            self._servers_have_failed = True
        return AttemptResult(trajectory, retry=trajectory.end in RETRIED)

    def rest(self) -> None:
        if session := self._sessions.pop(threading.get_ident(), None):
            session.close()
            del self._playing[session]

    def hung(self) -> list[int]:
        return [each.episode for session, each in list(self._playing.items()) if session.is_hung()]

    def pack(self, results: list[Trajectory]) -> Batch:
        return pack(results)

    def close(self) -> None:
        self._host.close()
        self._quarantine.close()

    def give_up(self, episode: int, attempts: int, end: End, cause: str) -> Trajectory:
        trajectory = new_trajectory(self._spec, episode, self._seed, attempts)
        trajectory.end, trajectory.error = end, cause
        return trajectory
