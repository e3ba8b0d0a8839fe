import sys
import threading
from contextlib import closing
from random import Random

import pytest

from rollmark.envs.hosts.placement import open_host
from rollmark.envs.session import Fault, Session
from rollmark.envs.threads import SessionGroup
from tests.envs.support import RIGHT, quirky
from tests.support import wait_until


@pytest.mark.integration
@pytest.mark.parametrize("quirk", ["hangs", "spins"])
def test_a_hung_env_times_out_alone_and_is_named_by_its_line(quirk):
    with (
        open_host(quirky(step_timeout=1), "embedded") as host,
        closing(SessionGroup([Session(host.connect) for _ in range(3)], embedded=True)) as group,
    ):
        group.call([(Session.reset, {"quirk": one}) for one in ("", quirk, "raises")])
        thread = group.call([None, (lambda *_: threading.current_thread(), None), None])[1]
        fine, hung, failed = [group.call([(Session.step, RIGHT)] * 3) for _ in range(2)][-1]
        assert (fine["observation"]["position"], hung.end, failed.end) == (2, "timeout", "env_error")
        assert hung.cause.startswith("the env did not answer within 1 s (quirks.py:")
        assert not any(isinstance(one, Fault) for one in group.call([(Session.reset, {})] * 3))
        if quirk == "spins":
            wait_until(lambda: not thread.is_alive(), 20, "the spinning thread to end")


def test_each_session_gets_its_own_result_whichever_others_rest():
    random = Random(0)
    with closing(SessionGroup([Session(None) for _ in range(20)], embedded=True)) as group:
        for turn in range(100):
            sent = [random.choice([None, f"{turn}.{number}"]) for number in range(20)]
            assert group.call([one and (lambda _, text: text, one) for one in sent]) == sent
        with pytest.raises(ZeroDivisionError):
            group.call([(lambda *_: 1 / 0, None)] * 20)


def test_hundreds_of_sessions_wait_quietly_for_the_gil_during_a_call():
    before = sys.getswitchinterval()
    calls = [(lambda *_: sys.getswitchinterval(), None)] * 400
    with closing(SessionGroup([Session(None) for _ in calls], embedded=False)) as group:
        assert group.call(calls) == pytest.approx([0.02] * 400, abs=1e-5)
    assert sys.getswitchinterval() == before
