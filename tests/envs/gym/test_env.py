import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import closing

import gymnasium
import psutil
import pytest
from gymnasium.utils.env_checker import check_env

from rollmark import make_env, make_vector_env
from rollmark.envs.gym.sub_envs import SubEnvs
from rollmark.envs.hosts.placement import open_host
from rollmark.envs.spec import load_spec
from rollmark.errors import RollmarkError, UsageError
from tests.envs.support import is_gone, play, quirky
from tests.support import wait_until

pytestmark = [pytest.mark.integration, pytest.mark.filterwarnings("ignore:.*Box (observation|action) space")]
LEFT, RIGHT = 0, 1


@pytest.mark.parametrize("env", ["gym:CartPole-v1", "gym:Pendulum-v1", "gym:Blackjack-v1", "walk", "url"])
def test_gymnasiums_checker_passes(env, url):
    source = {"walk": quirky(), "url": quirky(url=url)}.get(env, env)
    with make_env(source, mask_observations=True) as made:
        check_env(made, skip_render_check=True)


def test_atari_frames_travel_as_bytes():
    with open_host(load_spec("gym:ALE/Pong-v5"), "server") as host:
        frame = play(host, [{"action": 0}], seed=0)[1]["observation"]["observation"]
    assert (frame["shape"], len(frame["base64"])) == ([210, 160, 3], 210 * 160 * 4)


def test_users_bring_their_own_gymnasium_env(tmp_path, monkeypatch):
    (tmp_path / "my_games.py").write_text(
        "import gymnasium; gymnasium.register('Mine-v0', 'gymnasium.envs.toy_text:FrozenLakeEnv')"
    )
    monkeypatch.chdir(tmp_path)
    with make_env({"gym": "my_games:Mine-v0", "kwargs": {"map_name": "8x8"}}) as env:
        assert env.observation_space == gymnasium.spaces.Discrete(64)
    with pytest.raises(UsageError, match="Did you mean: `CartPole`"):
        make_env("gym:CartPol-v1")


def test_rewards_follow_the_score_and_masks_follow_the_env():
    with make_env(quirky(score={"from": "observation.grade", "reduce": "last"}, max_steps=4)) as env:
        env.reset(seed=0)
        steps = [env.step(RIGHT)[1:] for _ in range(3)]
        assert [step[:3] for step in steps] == [(0, False, False), (0, False, False), (1, True, False)]
        assert (steps[-1][3]["end"], steps[-1][3]["score"]) == ("done", 1)
        with pytest.raises(gymnasium.error.ResetNeeded):
            env.step(RIGHT)
        env.reset()
        assert [env.step(LEFT)[4]["action_mask"].tolist() for _ in range(2)] == [[1, 1], [0, 1]]
        assert env.action_masks().tolist() == [False, True]
        assert [env.step(RIGHT)[2:4] for _ in range(2)] == [(False, False), (False, True)]


@pytest.mark.parametrize(("quirk", "end"), [("raises", "env_error"), ("hangs", "timeout")])
def test_a_fault_truncates_one_episode_and_the_others_play_on(quirk, end):
    with closing(make_vector_env(quirky(step_timeout=1), 3)) as envs:
        envs.reset(seed=100, options={"quirk": quirk, "only_seed": 101})
        envs.step([RIGHT] * 3)
        observations, rewards, terminated, truncated, infos = envs.step([RIGHT] * 3)
        assert rewards[1] < 0
        assert (rewards[::2].tolist(), truncated.tolist()) == ([1, 1], [False, True, False])
        assert (infos["end"][1], "score" in infos, terminated.any()) == (end, False, False)
        observations, _, terminated, *_ = envs.step([RIGHT] * 3)
        assert (observations[:, 0].tolist(), terminated.tolist()) == ([3, 0, 3], [True, False, True])


def test_a_killed_server_truncates_only_its_own_session():
    before = set(psutil.Process().children())
    with closing(make_vector_env(quirky("lone"), 2)) as envs:
        envs.reset(seed=0)
        [server] = set(psutil.Process().children()) - before
        os.kill(server.pid, signal.SIGKILL)
        *_, truncated, infos = envs.step([RIGHT] * 2)
        assert (truncated.sum(), infos["end"][truncated].tolist()) == (1, ["lost"])
        assert sorted(envs.step([RIGHT] * 2)[0][:, 0]) == [0, 2]
    assert set(psutil.Process().children()) <= before


class Meeting(gymnasium.Env):
    """A step returns only when all four sessions are in one."""

    observation_space = action_space = gymnasium.spaces.Discrete(1)
    barrier = None

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        Meeting.barrier.wait(20) if Meeting.barrier else time.sleep(0.01)
        return 0, 1, False, False, {}


def test_slow_sessions_step_at_the_same_time():
    gymnasium.register("Meeting-v0", Meeting)
    with closing(make_vector_env("gym:Meeting-v0", 4)) as envs:
        envs.reset()
        Meeting.barrier = threading.Barrier(4)
        assert envs.step([0] * 4)[1].tolist() == [1] * 4


def test_a_script_imports_nothing_heavy_and_exits_without_closing_its_envs():
    script = (
        "import sys, rollmark; env = rollmark.make_env('gym:CartPole-v1');"
        "envs = rollmark.make_vector_env('gym:CartPole-v1', 2); envs.reset(); print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", script], text=True, timeout=120).split()
    assert "openenv.core.env_server" in modules
    assert not {"gradio", "ray", "torch", "pandas", "pyarrow"} & set(modules)


def test_what_cannot_work_is_refused(url):
    with pytest.raises(UsageError, match="room for 6 session"):
        make_vector_env(url, 7)
    with pytest.raises(RollmarkError, match=r"every reset fails: .*no scenario was loaded"):
        make_env(quirky(task={"quirk": "broken_reset"}))


def test_info_holds_the_raw_observation_except_in_training():
    with make_env(quirky()) as env:
        assert env.reset(seed=0)[1]["raw_observation"]["phase"] == "walking"
        assert env.step(LEFT)[4]["raw_observation"]["position"] == -1
    with closing(SubEnvs(load_spec("gym:Taxi-v3"), 1, None, training=True)) as envs:
        assert list(envs.reset({0: 0}, None)[0][4]) == ["action_mask"]


def test_an_embedded_env_has_its_variables_and_its_caller_does_not(monkeypatch):
    monkeypatch.setenv("NOSY_GIVEN", "mine")
    before = dict(os.environ)
    for _ in range(2):  # the second finds the app loaded
        spec = {"gym": "tests.envs.gym.doors:Nosy-v0", "env_vars": {"NOSY_GIVEN": "$NOSY_GIVEN and more"}}
        with make_env(spec, placement="embedded") as env:
            env.reset()
            info = env.step(0)[4]
            assert (info["NOSY_GIVEN"], info["NOSY_OWN"], "lock" in info) == ("mine and more", "set", False)
            assert os.environ == before
        assert os.environ == before


def test_no_child_of_the_env_outlives_it():
    with make_env(quirky(), placement="server") as env:
        sandbox = env.reset(options={"quirk": "sandbox"})[1]["raw_observation"]["extra"]
        assert not is_gone(sandbox)
    wait_until(lambda: is_gone(sandbox), 30)
