import math
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from random import Random

import pytest

from rollmark.envs.gym.inline import InlineGroup
from rollmark.envs.session import Fault, Session
from rollmark.envs.threads import SessionGroup, skip


class Echo:
    """A connection that says which thread called it, and hangs or raises when told to."""

    deadline, retired = math.inf, False

    def reset(self, arguments):
        if arguments == "raise":
            raise ZeroDivisionError
        self.deadline = 0 if arguments == "hang" else math.inf
        while arguments == "hang":
            time.sleep(0.01)
        return {"done": False, "sent": arguments, "thread": threading.get_ident()}

    def close(self):
        pass


def told(results):
    return [one and (one.end if isinstance(one, Fault) else one["sent"]) for one in results]


@pytest.mark.parametrize("share_thread", [False, True])
def test_each_session_gets_its_own_result_whichever_others_hang_or_rest(share_thread):
    random = Random(0)
    with closing(SessionGroup([Session(Echo) for _ in range(20)], share_thread=share_thread)) as group:
        for turn in range(200):
            sent = [random.choice([None, f"{turn}.{number}"]) for number in range(20)]
            if turn % 100 == 1:
                sent[0] = sent[random.randrange(20)] = "hang"
            results = group.call([(Session.reset if one else skip, one) for one in sent])
            assert told(results) == ["timeout" if one == "hang" else one for one in sent]
        with pytest.raises(ZeroDivisionError):
            group.call([(Session.reset, "raise")] * 20)


def test_an_inline_group_notices_a_hang_whichever_thread_calls_it():
    calls = [(Session.reset, "hang"), (Session.reset, "fine")]
    with closing(InlineGroup([Session(Echo), Session(Echo)])) as group, ThreadPoolExecutor(1) as other:
        here, there = group.call(calls), other.submit(group.call, calls).result()
    assert told(here) == told(there) == ["timeout", "fine"]
    assert here[1]["thread"] == threading.get_ident() != there[1]["thread"]
