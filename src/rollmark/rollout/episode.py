"""One episode of a policy on a session."""

from time import perf_counter

from rollmark.envs.episode import Episode
from rollmark.envs.exact_json import dumps
from rollmark.envs.session import Fault, Session, encode
from rollmark.envs.spec import EnvSpec
from rollmark.envs.threads import GuardedSession
from rollmark.errors import UsageError
from rollmark.rollout.policies import Act
from rollmark.trajectories.batch import PIECE_BYTES, compact
from rollmark.trajectories.trajectory import Trajectory

MAX_EPISODE_BYTES = 2**30
STEP_BYTES = 16  # about what its two rewards take


def play_episode(
    session: Session | GuardedSession,
    spec: EnvSpec,
    act: Act,
    trajectory: Trajectory,
    *,
    compacting: bool = False,
) -> None:
    """Fills in the trajectory. This loop is the hot path of every rollout.

    With `compacting`, the steps of a large episode move from its lists into its pieces.
    """
    began, reset_at, policy_s = perf_counter(), None, trajectory.policy_s or 0.0
    starting_s, size, next_check = policy_s, 0, PIECE_BYTES
    try:
        episode = Episode(spec, session.reset(trajectory.reset_arguments()))
        reset_at = perf_counter()
        while (end := episode.end) is None:
            seen = dumps(episode.observation).decode()  # now, since the policy may change it
            trajectory.deciding_since = asked_at = perf_counter()
            action = act(episode.observation)
            policy_s += perf_counter() - asked_at
            trajectory.deciding_since = None
            if type(action) is not bytes:
                action = encode(action)
            reply = session.step(action)
            trajectory.rewards.append(episode.advance(reply))  # first, since it may raise
            trajectory.observations.append(seen)
            trajectory.actions.append(action.decode())
            trajectory.env_rewards.append(reply["reward"])
            if (size := size + len(seen) + len(action) + STEP_BYTES) > next_check:
                size = _checked_size(spec, trajectory, episode.steps, size, compacting)
                next_check = min(size + PIECE_BYTES, MAX_EPISODE_BYTES)
    except Fault as fault:
        trajectory.end, trajectory.error = fault.end, fault.cause
    else:
        trajectory.end, trajectory.score = end, episode.score
        trajectory.final_observation = dumps(episode.observation).decode()
    ended_at = perf_counter()
    reset_at = reset_at or ended_at
    trajectory.reset_s, trajectory.policy_s = reset_at - began, policy_s
    trajectory.step_s = (
        ended_at - reset_at - (policy_s - starting_s)
    )  # the rest, which spares each step a third clock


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
