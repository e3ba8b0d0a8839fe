from pathlib import Path
from types import SimpleNamespace

import pytest
from rich.console import Console

from rollmark.comparison import pace
from rollmark.reports import progress


@pytest.fixture
def clock(monkeypatch):
    now = SimpleNamespace(seconds=0)
    fake = SimpleNamespace(monotonic=lambda: now.seconds)
    monkeypatch.setattr(progress, "time", fake)
    monkeypatch.setattr(pace, "time", fake)
    return now


def test_a_runs_time_left_goes_by_earlier_runs(clock):
    first = SimpleNamespace(id="1", name="a", repeat=1, purpose="suite")
    shown = progress.Progress(Console(quiet=True))
    shown.expect({"a": 1, "b": 2}, {"a": 100, "b": 60}, jobs=1)
    shown.phase(first, "script", Path("log"))

    clock.seconds = 40
    assert shown.time_left() == "3 tests to go, about 3m left, going by earlier runs"
    clock.seconds = 500
    assert "about 2m left" in shown.time_left(), "a test that overruns takes nothing off the others"
    shown.expect({"b": 1, "new": 1}, {"b": 60}, jobs=1)
    assert "at least 1m left" in shown.time_left()
    shown.expect({"new": 1}, {}, jobs=1)
    assert shown.time_left() == "1 test to go"


def test_a_bisects_time_left_counts_its_halvings_and_its_last_check(clock):
    search = pace.Pace()
    clock.seconds = 60
    assert search.trying("a" * 40, 32) == "trying aaaaaaaa, with 32 suspects left"
    clock.seconds = 90
    assert search.trying("b" * 40, 16).endswith("; about 3m to go")
