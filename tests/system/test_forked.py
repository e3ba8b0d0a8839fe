import os

import pytest

from rollmark.system.forked import map_ahead


@pytest.fixture(autouse=True)
def two_cores_and_one_thread(monkeypatch):
    monkeypatch.setattr("threading.active_count", lambda: 1)
    monkeypatch.setattr("os.cpu_count", lambda: 2)


def test_results_come_in_order_and_a_failed_workers_share_is_left_to_the_caller():
    assert list(map_ahead(lambda number: 12 // number, [1, 2, 0, 3, 4, 6])) == [12, 6, None, 4, None, 2]


def test_workers_end_when_the_caller_stops_reading():
    results = map_ahead(lambda _: (os.getpid(), "x" * 100_000), range(100))
    workers = {next(results)[0], next(results)[0]}
    results.close()
    assert len(workers - {os.getpid()}) == 2
    for pid in workers:
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)


def test_a_process_with_threads_is_not_forked(monkeypatch):
    monkeypatch.setattr("threading.active_count", lambda: 2)
    assert list(map_ahead(abs, [1, 2])) == [None, None]
