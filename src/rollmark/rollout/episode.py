"""One episode of a policy on a session."""

from collections.abc import Generator
from time import perf_counter

from rollmark.envs.episode import Episode
from rollmark.envs.exact_json import dumps
from rollmark.envs.session import Fault, Reply, Request, Session, encode
from rollmark.envs.spec import EnvSpec
from rollmark.envs.threads import GuardedSession
from rollmark.errors import UsageError
from rollmark.rollout.policies import Act
from rollmark.rollout.shortcut import Handover, Shortcut
from rollmark.trajectories.batch import PIECE_BYTES, compact
from rollmark.trajectories.trajectory import STEP_BYTES, Trajectory

MAX_EPISODE_BYTES = 2**30

Outcome = Reply | Fault
Turns = Generator[Request, Outcome, None]


def play_episode(
    session: Session | GuardedSession,
    spec: EnvSpec,
    act: Act,
    trajectory: Trajectory,
    *,
    shortcut: Shortcut | None = None,
) -> None:
    """Fills in the trajectory."""
    play_turns(session, episode_turns(spec, act, trajectory, shortcut=shortcut))


def play_turns(session: Session | GuardedSession, turns: Turns, outcome: Outcome | None = None) -> None:
    """To their end, on the calling thread. Turns that have begun go on from an `outcome`."""
    while True:
        try:
            request = turns.send(outcome)  # type: ignore[arg-type]
        except StopIteration:
            return
        outcome = ask(session, request)


def ask(session: Session | GuardedSession, request: Request) -> Outcome:
    try:
        return session.step(request) if isinstance(request, bytes) else session.reset(request)
    except Fault as fault:
        return fault


def episode_turns(
    spec: EnvSpec,
    act: Act,
    trajectory: Trajectory,
    *,
    compacting: bool = False,
    shortcut: Shortcut | None = None,
) -> Turns:
    """An episode that yields each request for its env, so that one thread can play several.

    With `compacting`, the steps of a large episode move from its lists into its pieces. The session's
    `shortcut` gives the same trajectory in less time.
    """
    began = perf_counter()
    trajectory.reset_s = None
    trajectory.policy_s = starting_s = trajectory.policy_s or 0.0
    try:
        if shortcut and shortcut.is_open():
            handover = shortcut.play(act, trajectory)
        else:
            if isinstance(first := (yield trajectory.reset_arguments()), Fault):
                raise first
            handover = Handover(Episode(spec, first))
            trajectory.reset_s = perf_counter() - began
        if handover:
            yield from _play_on(spec, act, trajectory, handover, compacting)
    except Fault as fault:
        trajectory.end, trajectory.error = fault.end, fault.cause
    seconds = perf_counter() - began
    if trajectory.reset_s is None:
        trajectory.reset_s = seconds
    # The rest, which spares each step a third clock.
    trajectory.step_s = seconds - trajectory.reset_s - (trajectory.policy_s - starting_s)


def _play_on(spec: EnvSpec, act: Act, trajectory: Trajectory, handover: Handover, compacting: bool) -> Turns:
    episode, size, taken = handover
    next_check = PIECE_BYTES
    while (end := episode.end) is None:
        if taken:
            (seen, action, reply), taken = taken, None
        else:
            seen = dumps(episode.observation).decode()  # now, since the policy may change it
            trajectory.deciding_since = asked_at = perf_counter()
            decided = act(episode.observation)
            trajectory.policy_s += perf_counter() - asked_at  # type: ignore[operator]
            trajectory.deciding_since = None
            action = decided if type(decided) is bytes else encode(decided)
            if isinstance(outcome := (yield action), Fault):
                raise outcome
            reply = outcome
        trajectory.rewards.append(episode.advance(reply))  # first, since it may raise
        trajectory.observations.append(seen)
        trajectory.actions.append(action.decode())
        trajectory.env_rewards.append(reply["reward"])
        if (size := size + len(seen) + len(action) + STEP_BYTES) > next_check:
            size = _checked_size(spec, trajectory, episode.steps, size, compacting)
            next_check = min(size + PIECE_BYTES, MAX_EPISODE_BYTES)
    trajectory.end, trajectory.score = end, episode.score
    trajectory.final_observation = dumps(episode.observation).decode()


def _checked_size(spec: EnvSpec, trajectory: Trajectory, steps: int, size: int, compacting: bool) -> int:
    """The run ends at the limit: to leave out its longest episodes would bend its mean."""
    if compacting:
        compact(trajectory)
        size = sum(piece.size for piece in trajectory.pieces)  # exact, where characters were counted
    if size >= MAX_EPISODE_BYTES:
        raise UsageError(
            f"the episode with the seed {trajectory.seed} reached the limit of 1 GiB at step {steps:,}. "
            f"Send smaller observations, or {spec.how_to_add(f'max_steps: {steps - 1}')}"
        )
    return size
