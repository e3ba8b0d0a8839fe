"""An embedded env's episode in one loop with no layers, since each call costs a twentieth of a quick step.

It takes only what is ordinary: a small observation whose class writes its own JSON, a reward that is simply
added, and a plain end. At anything else it hands the episode over, so that `envs.episode` decides the rest.
"""

import math
from time import monotonic, perf_counter
from typing import Any, NamedTuple

from pydantic import ValidationError

from rollmark.envs.ends import End
from rollmark.envs.episode import SURELY_SUMMABLE, Episode, is_plain_sum
from rollmark.envs.exact_json import loads
from rollmark.envs.hosts.embedded import EmbeddedConnection, refusal
from rollmark.envs.hosts.replies import BESIDE_THE_OBSERVATION, in_two_passes
from rollmark.envs.masks import FLAGS_FIELD
from rollmark.envs.session import Fault, Reply, Session, check_first, encode
from rollmark.envs.spec import EnvSpec
from rollmark.rollout.policies import Act, RandomChoice
from rollmark.trajectories.batch import PIECE_BYTES
from rollmark.trajectories.trajectory import STEP_BYTES, Trajectory

SURELY_READABLE = 400  # characters; more could be nested too deeply to parse, which is a fault
_DONE = End.DONE  # an enum is slow to look into
_MIDWAY: Reply = {"observation": {}, "reward": None, "done": False}


class Handover(NamedTuple):
    """An episode that is to be played on. Its `step`, if any, is taken but neither counted nor recorded."""

    episode: Episode
    size: int = 0
    step: tuple[str, bytes, Reply] | None = None  # what was seen, the action, and the reply


class Shortcut:
    def __init__(self, session: Session, spec: EnvSpec) -> None:
        self._session, self._spec = session, spec
        self._is_plain_sum, self._max_steps = is_plain_sum(spec), spec.max_steps

    def is_open(self) -> bool:
        """A session's first episode connects it, and so goes the long way."""
        connection = self._session.connection
        return self._is_plain_sum and type(connection) is EmbeddedConnection and not connection.retired

    def play(self, act: Act, trajectory: Trajectory) -> Handover | None:
        """None if the episode is over and the trajectory complete, but for its `step_s`."""
        connection: Any = self._session.connection
        app, step, validate, timeout = (
            connection.app,
            connection.env_step,
            connection.validate,
            connection.timeout,
        )
        known_actions, writers = app.known_actions, app.replies.writers
        observations, actions = trajectory.observations, trajectory.actions
        rewards, env_rewards = trajectory.rewards, trajectory.env_rewards
        draw, listed = (act.random.random, act.encoded) if type(act) is RandomChoice else (None, [])
        seen, action, fields = "", b"", None
        steps, max_steps, score, size = -1, self._max_steps, 0.0, 0  # the reset is step 0
        began, is_envs_turn = perf_counter(), True
        try:
            observation = connection.env_reset(trajectory.reset_arguments())
            while True:
                steps += 1
                if (write := writers.get(type(observation))) is None or steps >= max_steps:
                    break
                text = write(observation, exclude=BESIDE_THE_OBSERVATION).decode()
                reward, done = observation.reward, observation.done
                earned = reward if type(reward) is float else _as_float(reward)
                if (
                    size + len(text) + len(action) > PIECE_BYTES
                    or not abs(earned) < SURELY_SUMMABLE
                    or ("null" in text and write is not in_two_passes)
                    or (done and (not steps or '"truncated":true' in text))
                ):
                    break
                fields = None if len(text) < SURELY_READABLE else loads(text)
                if steps:
                    observations.append(seen)
                    actions.append(action.decode())
                    rewards.append(earned)
                    env_rewards.append(reward)
                    score += earned
                    size += len(seen) + len(action) + STEP_BYTES
                    if done:
                        trajectory.end, trajectory.score, trajectory.final_observation = _DONE, score, text
                        return None
                else:
                    trajectory.reset_s = perf_counter() - began
                seen = text
                if draw and FLAGS_FIELD not in seen:
                    action = listed[int(draw() * len(listed))]
                else:
                    connection.deadline, is_envs_turn = math.inf, False
                    trajectory.deciding_since = asked_at = perf_counter()
                    decided = act(fields or loads(seen))
                    trajectory.policy_s += perf_counter() - asked_at  # type: ignore[operator]
                    trajectory.deciding_since = None
                    action = decided if type(decided) is bytes else encode(decided)
                    is_envs_turn = True
                connection.deadline = monotonic() + timeout
                sent = known.copy() if (known := known_actions.get(action)) else app.parse(action)
                try:
                    valid = validate(sent)
                except ValidationError as error:
                    raise refusal(error, sent) from None
                observation = step(valid)
            reply = app.replies.of(observation)
            if not steps:
                check_first(reply)
        except (Exception, SystemExit) as error:
            if not is_envs_turn:
                raise
            fault: Fault = connection.fault(error)
            if fault.fatal or not action:
                self._session.close()
            raise fault from None
        finally:
            connection.deadline = math.inf
        if not steps:
            trajectory.reset_s = perf_counter() - began
            return Handover(Episode(self._spec, reply))
        episode = Episode(self._spec, _MIDWAY)
        episode.skip_to(steps - 1, score)
        return Handover(episode, size, (seen, action, reply))


def _as_float(reward: Any) -> float:
    """NaN if it is not ordinary."""
    if reward is None:
        return 0.0
    return float(reward) if type(reward) in (int, bool) and abs(reward) < SURELY_SUMMABLE else math.nan
