import pytest

from rollmark.envs.ends import End
from rollmark.envs.session import Fault
from rollmark.envs.spec import load_spec
from rollmark.errors import UsageError
from rollmark.rollout import episode
from rollmark.trajectories.batch import pack
from rollmark.trajectories.tables import TIMINGS
from rollmark.trajectories.trajectory import new_trajectory
from rollmark.trajectories.writer import TrajectoryWriter
from tests.rollout.support import rows

SPEC = load_spec({"url": "http://env", "max_steps": 3})


class Clockwork:
    """A session, a policy and their clock: a reset takes 100 s, a step 10 s and a decision 1 s."""

    def __init__(self, fails_at=None):
        self.now, self.fails_at = 0, fails_at

    def reset(self, arguments):
        return self.reply_after(100)

    def step(self, action):
        return self.reply_after(10)

    def act(self, observation):
        self.now += 1
        return {}

    def reply_after(self, seconds):
        self.now += seconds
        if self.now == self.fails_at:
            raise Fault(End.ENV_ERROR, "broken")
        return {"observation": {}, "reward": 1.0, "done": False}


@pytest.mark.parametrize(
    ("fails_at", "seconds"), [(None, [100, 30, 3]), (122, [100, 20, 2]), (100, [100, 0, 0])]
)
def test_an_episodes_time_is_split_among_reset_step_and_policy(tmp_path, monkeypatch, fails_at, seconds):
    env, trajectory = Clockwork(fails_at), new_trajectory(SPEC, 0, 0)
    monkeypatch.setattr(episode, "perf_counter", lambda: env.now)
    episode.play_episode(env, SPEC, env.act, trajectory)
    with TrajectoryWriter(tmp_path) as writer:
        writer.write(pack([trajectory]))
    assert [rows(tmp_path)[0][name] for name in TIMINGS] == seconds


@pytest.mark.parametrize("compacting", [False, True])
def test_an_episode_past_the_limit_is_refused_as_soon_as_it_gets_there(monkeypatch, compacting):
    monkeypatch.setattr(episode, "PIECE_BYTES", 3000)
    monkeypatch.setattr(episode, "MAX_EPISODE_BYTES", 10_000)
    env, spec = Clockwork(), load_spec({"url": "http://env"})
    trajectory = new_trajectory(spec, 0, 0)
    with pytest.raises(UsageError, match=r"limit of 1 GiB at step 10\..*`max_steps: 9`"):
        episode.play_episode(env, spec, lambda seen: {"text": "x" * 1000}, trajectory, compacting=compacting)


def test_a_fault_leaves_the_steps_before_it_and_the_action_that_caused_it():
    env, trajectory = Clockwork(fails_at=122), new_trajectory(SPEC, 0, 0)
    episode.play_episode(env, SPEC, lambda seen: env.act(seen) | {"at": env.now}, trajectory)
    assert (trajectory.actions, trajectory.failed_action) == (['{"at":101}'], '{"at":112}')
    assert (trajectory.final_observation, trajectory.score) == ("{}", None)
