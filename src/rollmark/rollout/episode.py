"""One episode of a policy on a session."""

from orjson import dumps

from rollmark.envs.episode import Episode
from rollmark.envs.session import Fault, Session, encode
from rollmark.envs.spec import EnvSpec
from rollmark.envs.threads import GuardedSession
from rollmark.rollout.policies import Act
from rollmark.trajectories.trajectory import Trajectory


def play_episode(session: Session | GuardedSession, spec: EnvSpec, act: Act, trajectory: Trajectory) -> None:
    """Fills in the trajectory. This loop is the hot path of every rollout."""
    try:
        episode = Episode(spec, session.reset(trajectory.reset_arguments()))
        while (end := episode.end) is None:
            seen = dumps(episode.observation).decode()  # now, since the policy may change it
            if type(action := act(episode.observation)) is not bytes:
                action = encode(action)
            reply = session.step(action)
            trajectory.observations.append(seen)
            trajectory.actions.append(action.decode())
            trajectory.rewards.append(episode.advance(reply))
            trajectory.env_rewards.append(reply["reward"])
    except Fault as fault:
        trajectory.end, trajectory.error = fault.end, fault.cause
    else:
        trajectory.end, trajectory.score = end, episode.score
        trajectory.final_observation = dumps(episode.observation).decode()
