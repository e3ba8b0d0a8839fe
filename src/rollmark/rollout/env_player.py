"""What an actor runs for a policy on an env."""

import math
import os
import sys
import threading
import traceback
from contextlib import closing
from dataclasses import replace
from numbers import Integral
from time import perf_counter
from typing import Any

import ray

from rollmark.envs.actions import Actions
from rollmark.envs.ends import RETRIED, End
from rollmark.envs.hosts.placement import open_host
from rollmark.envs.hosts.server import ServerHost
from rollmark.envs.hosts.url import UrlHost
from rollmark.envs.secrets import remember_secrets_of
from rollmark.envs.session import Session
from rollmark.envs.spec import EnvSpec, Placement
from rollmark.errors import UsageError
from rollmark.rollout.actors.player import ATTEMPTS, AttemptResult, Player, TimeLimit
from rollmark.rollout.actors.pool import SLOTS_PER_ACTOR
from rollmark.rollout.episode import play_episode
from rollmark.rollout.policies import ConstantPolicy, Policy, RandomPolicy, Start, place_in_policy
from rollmark.system.notes import note
from rollmark.system.secrets import mask
from rollmark.trajectories.batch import pack
from rollmark.trajectories.faults import FailedAttempt
from rollmark.trajectories.trajectory import Trajectory, new_trajectory

USEFUL_SLOTS = 32
SILENCE_MARGIN = 10
MAX_SEED = 2**62


class SessionPlayer(Player):
    """Keeps a session for each slot, and plays any policy on it."""

    _policy_draws = True  # whether a policy may use the global random generators

    def __init__(self, spec: EnvSpec, placement: Placement | None) -> None:
        self._spec, self._placement = spec, placement
        remember_secrets_of(spec)  # on the driver, which reports an actor's death
        self._started_in = os.getcwd()
        self._decision_timeout = max(spec.step_timeout, spec.reset_timeout)
        self.max_silence = self._decision_timeout + SILENCE_MARGIN
        self.open_limit = import_limit(spec, placement)
        self._sessions: dict[int, Session] = {}  # by thread
        self._playing: dict[int, Trajectory] = {}  # by thread
        self._last_episodes: dict[Session, int] = {}  # an env may also hang as it is closed
        self._timed_out: dict[int, Trajectory] = {}  # by episode, as far as each had come

    def open(self) -> None:
        if os.path.isdir(self._started_in) and not ray.get_runtime_context().runtime_env.get("working_dir"):
            os.chdir(self._started_in)  # where a policy's relative paths start, as they do in a job
        self._host = open_host(self._spec, self._placement, policy_draws=self._policy_draws)
        self._schema = self._host.schema()
        known_room = self._spec.gym or self._spec.url  # ours has room, and the driver counts a URL's
        self._room = USEFUL_SLOTS if known_room else self._host.room(USEFUL_SLOTS)
        self._own_servers, self._own_server_lock = ServerHost(self._spec), threading.Lock()
        self._servers_have_failed = False
        self._isolated: set[int] = set()

    def load(self) -> None:
        self._host.enter_folder()

    def useful_slots(self) -> int:
        return self._room

    def isolate(self, episode: int) -> None:
        """On a server, its steps outlive the crash."""
        if self._host.placement == "embedded":
            self._isolated.add(episode)

    def rest(self) -> None:
        if session := self._sessions.pop(threading.get_ident(), None):
            session.close()
            del self._last_episodes[session]

    def hung(self) -> list[int]:
        # First, since a thread that is given up may end its episode at once.
        hung, playing = [], {one.episode: one for one in list(self._playing.values())}
        for session, episode in list(self._last_episodes.items()):
            if fault := session.abandon_if_hung():
                hung.append(episode)
                if trajectory := playing.get(episode):
                    self._timed_out[episode] = replace(trajectory, end=fault.end, error=fault.cause)
        return hung

    def close(self) -> None:
        self._host.close()
        self._own_servers.close()

    def _load_policy(self, policy: Policy) -> Start:
        if policy.identity == "random" and (advice := Actions(self._spec, self._schema).advice_on_guesses()):
            note(advice)
        return policy.load(self._spec, self._schema)

    def _play(self, trajectory: Trajectory, start: Start, policy_seed: int) -> None:
        if (thread := threading.get_ident()) not in self._sessions:
            self._sessions[thread] = Session(self._host.connect)
        session = self._sessions[thread]
        self._last_episodes[session], self._playing[thread] = trajectory.episode, trajectory
        try:
            trajectory.deciding_since = began = perf_counter()
            act = start(policy_seed, trajectory.task)
            trajectory.deciding_since, trajectory.policy_s = None, perf_counter() - began
            if trajectory.attempts >= ATTEMPTS and self._needs_own_server(trajectory.episode):
                with self._own_server_lock, closing(Session(self._own_servers.connect)) as alone:
                    play_episode(alone, self._spec, act, trajectory, compacting=True)
            else:
                play_episode(session, self._spec, act, trajectory, compacting=True)
        finally:
            del self._playing[thread]
        if trajectory.end in (End.LOST, End.TIMEOUT) and self._host.placement != "url":
            self._servers_have_failed = True

    def _needs_own_server(self, episode: int) -> bool:
        """A last attempt gets a server to itself, in case a neighbour keeps bringing theirs down."""
        return episode in self._isolated or (self._servers_have_failed and len(self._sessions) > 1)

    def _hung_policies(self) -> dict[int, UsageError]:
        """By episode. Like a policy's exception, it is no fault of the env, and so is not tried again."""
        hung = {}
        for thread, trajectory in list(self._playing.items()):
            if (since := trajectory.deciding_since) and perf_counter() - since > self._decision_timeout:
                place = place_in_policy(traceback.extract_stack(sys._current_frames().get(thread)))
                hung[trajectory.episode] = UsageError(
                    f"{place}the policy did not answer in {self._decision_timeout:g} s. If it needs longer, "
                    + self._spec.how_to_add(f"reset_timeout: {5 * self._decision_timeout:g}")
                )
        return hung


class EnvPlayer(SessionPlayer):
    def __init__(self, spec: EnvSpec, policy: Policy, placement: Placement | None, seed: int) -> None:
        super().__init__(spec, placement)
        self._policy, self._seed = policy, seed
        self._policy_draws = not isinstance(policy, RandomPolicy | ConstantPolicy)
        self.load_limit = start_limit(spec, "the policy did not load")

    def load(self) -> None:
        self._start = self._load_policy(self._policy)
        super().load()

    def play(self, episode: int, attempt: int) -> AttemptResult:
        trajectory = new_trajectory(self._spec, episode, self._seed, attempt)
        self._play(trajectory, self._start, self._seed + episode)
        return AttemptResult(trajectory, trajectory.score is None and trajectory.end in RETRIED)

    def hung(self) -> list[int]:
        for error in self._hung_policies().values():
            raise error
        return super().hung()

    def fault_of(self, result: Trajectory) -> FailedAttempt:
        return FailedAttempt.of(result)

    def pack(self, results: list[Trajectory]) -> Any:
        return pack(results)

    def give_up(self, episode: int, attempts: int, end: End, cause: str) -> Trajectory:
        if episode in self._timed_out:
            return self._timed_out.pop(episode)
        trajectory = new_trajectory(self._spec, episode, self._seed, attempts)
        trajectory.end, trajectory.error = end, mask(cause)
        return trajectory


def import_limit(spec: EnvSpec, placement: Placement | None) -> TimeLimit | None:
    """For an env that the actor imports itself. A server's host keeps the time, after any install."""
    embeds = spec.gym or (spec.path and placement != "server" and not spec.requirements)
    return start_limit(spec, f"{spec.name} did not start") if embeds else None


def start_limit(spec: EnvSpec, problem: str) -> TimeLimit:
    advice = spec.how_to_add(f"start_timeout: {5 * spec.start_timeout:g}")
    return TimeLimit(
        spec.start_timeout, f"{problem} in {spec.start_timeout:g} s. If it needs longer, {advice}"
    )


def check_seed(seed: int) -> None:
    if not (isinstance(seed, Integral) and 0 <= seed <= MAX_SEED):
        raise UsageError(f"the seed must be a whole number from 0 to {MAX_SEED}, not {seed!r}")


def fit_to_url(spec: EnvSpec, wanted: int, actors: int | None) -> tuple[int, int]:
    """The concurrency that its server admits, and the actors for that."""
    concurrency = max(1, UrlHost(spec).room(wanted))
    return concurrency, actors or math.ceil(concurrency / SLOTS_PER_ACTOR)
