"""One episode of a policy on a session."""

from time import perf_counter

from rollmark.envs.episode import Episode
from rollmark.envs.exact_json import dumps
from rollmark.envs.session import Fault, Session, encode
from rollmark.envs.spec import EnvSpec
from rollmark.envs.threads import GuardedSession
from rollmark.rollout.policies import Act
from rollmark.trajectories.trajectory import Trajectory


def play_episode(session: Session | GuardedSession, spec: EnvSpec, act: Act, trajectory: Trajectory) -> None:
    """Fills in the trajectory. This loop is the hot path of every rollout."""
    began, reset_at, policy_s = perf_counter(), None, 0.0
    try:
        episode = Episode(spec, session.reset(trajectory.reset_arguments()))
        reset_at = perf_counter()
        while (end := episode.end) is None:
            seen = dumps(episode.observation).decode()  # now, since the policy may change it
            asked_at = perf_counter()
            action = act(episode.observation)
            policy_s += perf_counter() - asked_at
            if type(action) is not bytes:
                action = encode(action)
            reply = session.step(action)
            trajectory.rewards.append(episode.advance(reply))  # first, since it may raise
            trajectory.observations.append(seen)
            trajectory.actions.append(action.decode())
            trajectory.env_rewards.append(reply["reward"])
    except Fault as fault:
        trajectory.end, trajectory.error = fault.end, fault.cause
    else:
        trajectory.end, trajectory.score = end, episode.score
        trajectory.final_observation = dumps(episode.observation).decode()
    ended_at = perf_counter()
    reset_at = reset_at or ended_at
    trajectory.reset_s, trajectory.policy_s = reset_at - began, policy_s
    trajectory.step_s = ended_at - reset_at - policy_s  # the rest, which spares each step a third clock
