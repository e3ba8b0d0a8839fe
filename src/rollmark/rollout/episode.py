"""The episode loop: one episode of a policy on a session, recorded."""

from time import perf_counter

from rollmark.envs.episode import Episode
from rollmark.envs.session import Fault, Session, encode, observation_json
from rollmark.envs.spec import EnvSpec
from rollmark.envs.threads import GuardedSession
from rollmark.errors import UsageError
from rollmark.rollout.policies import Act
from rollmark.trajectories.batch import PIECE_BYTES, compact
from rollmark.trajectories.trajectory import STEP_BYTES, Trajectory

MAX_EPISODE_BYTES = 2**30


def play_episode(
    session: Session | GuardedSession,
    spec: EnvSpec,
    act: Act,
    trajectory: Trajectory,
    *,
    compacting: bool = False,
) -> None:
    """Fills in the trajectory. With `compacting`, a large episode's steps move from its lists into pieces."""
    began = perf_counter()
    trajectory.reset_s = None
    trajectory.policy_s = starting_s = trajectory.policy_s or 0.0
    try:
        episode = Episode(spec, session.reset(trajectory.reset_arguments()))
        trajectory.reset_s = perf_counter() - began
        _play_steps(session, spec, act, episode, trajectory, compacting)
    except Fault as fault:
        trajectory.end, trajectory.error = fault.end, fault.cause
    seconds = perf_counter() - began
    if trajectory.reset_s is None:
        trajectory.reset_s = seconds
    trajectory.step_s = seconds - trajectory.reset_s - (trajectory.policy_s - starting_s)


def _play_steps(
    session: Session | GuardedSession,
    spec: EnvSpec,
    act: Act,
    episode: Episode,
    trajectory: Trajectory,
    compacting: bool,
) -> None:
    """The trajectory is up to date during each step, so that a crash or a hang leaves what led to it."""
    size, next_check = 0, PIECE_BYTES
    while True:
        # Before the policy sees the observation, since it may change it.
        trajectory.final_observation = seen = observation_json(episode.reply).decode()
        if episode.end is not None:
            break
        trajectory.deciding_since = asked_at = perf_counter()
        decided = act(episode.observation)
        trajectory.policy_s += perf_counter() - asked_at  # type: ignore[operator]
        trajectory.deciding_since = None
        action = decided if type(decided) is bytes else encode(decided)
        trajectory.failed_action = action_text = action.decode()
        reply = session.step(action)
        trajectory.rewards.append(episode.advance(reply))  # first, since it may raise
        trajectory.failed_action = None
        trajectory.observations.append(seen)
        trajectory.actions.append(action_text)
        trajectory.env_rewards.append(reply["reward"])
        size += len(seen) + len(action) + STEP_BYTES
        if size > next_check:
            size = _checked_size(spec, trajectory, episode.steps, size, compacting)
            next_check = min(size + PIECE_BYTES, MAX_EPISODE_BYTES)
    trajectory.end, trajectory.score = episode.end, episode.score
    trajectory.score_found = episode.score_found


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
