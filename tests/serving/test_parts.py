import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rollmark.errors import UsageError
from rollmark.serving.link import Link
from rollmark.serving.settings import Settings
from rollmark.serving.sizing import processes_for


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "localhost.example"])
def test_all_but_loopback_needs_a_token(host):
    """Settings bind nothing."""
    with pytest.raises(UsageError, match="needs a token"):
        Settings(host=host)
    with pytest.raises(UsageError, match="16 or more"):
        Settings(host=host, token="short")
    assert "x" * 16 not in repr(Settings(host=host, token="x" * 16))


def test_processes_follow_the_env_the_cpus_and_the_memory():
    shared, lone = {"fit_in_memory": 100}, {"fit_in_memory": 100, "sessions": 1}
    assert [processes_for(sessions, None, shared, [2]) for sessions in (4, 4096)] == [4, 8]
    assert processes_for(4096, None, shared, [32, 32]) == 64
    assert [processes_for(64, 2, facts, [2]) for facts in (shared, lone)] == [2, 64]
    with pytest.raises(UsageError, match=r"holds 200\. Lower --sessions"):
        processes_for(201, None, lone, [2, 2])


@given(st.lists(st.tuples(st.integers(0, 2**40), st.integers(0, 5), st.binary())), st.integers(1, 40))
def test_frames_arrive_whole_however_they_are_cut(frames, size):
    received = []

    class Cutter:
        def write(self, data):
            for start in range(0, len(data), size):
                self.link.data_received(data[start : start + size])

    async def send():
        sender, cutter = Link(print, print), Cutter()
        cutter.link = Link(lambda *frame: received.append(frame), print)
        sender.connection_made(cutter)
        for frame in frames:
            sender.send(*frame)
        await asyncio.sleep(0)

    asyncio.run(send())
    assert received == frames
