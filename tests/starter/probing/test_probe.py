import time

import pytest

from rollmark.starter.probing.probe import DoesNotPlay
from tests.starter.probing.support import BrokenTools, Env, Refused, probed, reply


class NoKey(Env):
    def reset(self, **arguments):
        return reply(done=True, error="set API_KEY")


class Crashes(Env):
    def act(self, move):
        raise KeyError("API_KEY")


class NeverStarted(Env):
    def start(self, **ignored):
        return {"error": "no API_KEY"}

    def act(self, move):
        return {"error": "call reset first"}


class Apologises(Env):
    def act(self, move):
        return {"error": "no API_KEY"}


@pytest.mark.parametrize("env", [NoKey, Crashes, Apologises, BrokenTools, NeverStarted])
def test_an_env_that_cannot_work_does_not_play_and_its_error_is_quoted(tmp_path, env):
    with pytest.raises(DoesNotPlay, match="API_KEY"):
        probed(env, tmp_path)


def test_crashes_are_never_allowed_for(tmp_path):
    class MostlyCrashes(Env):
        def act(self, move):
            assert self.steps > 1 or self.random.random() > 0.95
            return super().act(move)

    found = probed(MostlyCrashes, tmp_path)

    assert (found.rollout.max_unscored, found.learning) == (0, None)
    assert any("AssertionError" in note for note in found.unknown)


@pytest.mark.parametrize("share", [0.1, 0.6])
def test_a_few_refusals_are_allowed_for_and_many_leave_no_rollout(tmp_path, share):
    class Picky(Env):
        def act(self, move):
            if self.steps == 2 and self.random.random() < share:
                raise Refused("not now")
            return super().act(move)

    rollout = probed(Picky, tmp_path).rollout

    assert share < rollout.max_unscored < 0.25 if share < 0.5 else rollout is None


def test_only_an_env_that_never_ends_is_given_a_length(tmp_path, monkeypatch):
    monkeypatch.setattr("rollmark.starter.probing.probe.RANDOM_EPISODES", 3)

    class Endless(Env):
        def act(self, move):
            return {"done": False, "reward": 1.0}

    assert "max_steps" not in probed(Env, tmp_path).keys
    assert probed(Endless, tmp_path).keys["max_steps"] == 100


def test_a_slow_env_is_not_said_to_be_endless(tmp_path, monkeypatch):
    monkeypatch.setattr("rollmark.starter.probing.probe.RANDOM_EPISODES", 1)
    monkeypatch.setattr("rollmark.starter.probing.probe.FIRST_EPISODES", 1)
    monkeypatch.setattr("rollmark.starter.probing.prober.EPISODE_SECONDS", 0.5)

    class Slow(Env):
        def act(self, move):
            time.sleep(0.1)
            return {"done": self.steps == 50}

    assert "never see how they end" in probed(Slow, tmp_path).unknown[0]


def test_each_kind_of_error_is_quoted_when_no_step_works(tmp_path):
    class NoService(Env):
        def act(self, move):
            return {"error": "the service is down" if self.steps > 1 else "no such move"}

    with pytest.raises(DoesNotPlay, match=r"no such move\nAnother with: the service is down$"):
        probed(NoService, tmp_path)
