"""Sessions that are stepped from one thread, beside the same sessions on a thread each."""

import select
import sys
from contextlib import closing
from random import Random

import pytest

from rollmark.envs.gym.pipeline import PipelinedGroup
from rollmark.envs.hosts.server import ServerHost
from rollmark.envs.hosts.url import UrlHost
from rollmark.envs.session import Fault, Session
from rollmark.envs.threads import SessionGroup, skip
from tests.envs.support import LEFT, RIGHT, quirky

pytestmark = pytest.mark.integration

ACTIONS = [LEFT, RIGHT] * 4 + [
    {"move": "up"},
    {**LEFT, "note": "rude"},
    {**LEFT, "carry": object()},
    {**RIGHT, "carry": "x" * 10**6},
    {**RIGHT, "carry": float("inf")},
]
QUIRKS = ["", "carries", "carries", "one_thread", "raises", "bad_observation", "broken_reset", "nan"]


@pytest.fixture(scope="module")
def lean():
    with ServerHost(quirky(step_timeout=3), lean=True) as host:
        yield host


def any_call(random):
    if (draw := random.random()) < 0.25:
        return Session.reset, {"seed": random.randrange(9), "quirk": random.choice(QUIRKS)}
    return (skip, None) if draw < 0.3 else (Session.step, random.choice(ACTIONS))


def test_hundreds_of_sessions_wait_quietly_for_the_gil_during_a_call(lean):
    before = sys.getswitchinterval()
    calls = [(lambda session, _: sys.getswitchinterval(), None)] * 400
    with closing(PipelinedGroup([Session(lean.connect) for _ in calls])) as group:
        assert group.call(calls) == pytest.approx([0.02] * 400, abs=1e-5)
    assert sys.getswitchinterval() == before


def test_a_lean_server_and_one_thread_give_what_a_stock_server_and_many_give(lean, url):
    random, stock, ends = Random(0), UrlHost(quirky(url=url)), set()
    with (
        closing(PipelinedGroup([Session(lean.connect) for _ in range(4)])) as ours,
        closing(SessionGroup([Session(stock.connect) for _ in range(4)], share_thread=False)) as plain,
    ):
        for _ in range(120):
            calls = [any_call(random) for _ in range(4)]
            results, expected = ours.call(calls), plain.call(calls)
            ends |= {result.end for result in results if isinstance(result, Fault)}
            assert repr(results) == repr(expected)
    assert ends == {"invalid_action", "env_error", "lost"}


def test_an_interrupted_step_is_lost_and_its_answer_passes_for_no_other(lean, monkeypatch):
    class Interrupted:
        def register(self, *_):
            raise KeyboardInterrupt

    with closing(PipelinedGroup([Session(lean.connect) for _ in range(2)])) as group:
        group.call([(Session.reset, {})] * 2)
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(select, "poll", Interrupted)
            group.call([(Session.step, RIGHT)] * 2)
        lost, first = group.call([(Session.step, RIGHT), (Session.reset, {})])
        assert (lost.end, first["observation"]["position"]) == ("lost", 0)


def test_a_hung_session_times_out_alone(lean):
    with closing(PipelinedGroup([Session(lean.connect) for _ in range(3)])) as group:
        group.call([(Session.reset, {"quirk": quirk}) for quirk in ("hangs", "", "raises")])
        hung, fine, failed = [group.call([(Session.step, RIGHT)] * 3) for _ in range(2)][-1]
    assert (hung.end, fine["observation"]["position"], failed.end) == ("timeout", 2, "env_error")
