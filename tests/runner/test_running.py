"""`logs` on a test that has no record yet."""

import subprocess

import pytest

from tests.runner.support import Runner, entry, project
from tests.support import ROLLMARK, rollmark

WAITS = "echo began; until [ -e {signal} ]; do sleep 0.1; done; echo ended"


@pytest.mark.slow
def test_logs_says_which_run_it_shows_and_follows_a_running_test(tmp_path, toy):
    project(tmp_path, [entry("first", "echo old"), entry("second", "echo old")])
    Runner(tmp_path, "--on", "toy").finish()
    signal = tmp_path / "signal"
    project(tmp_path, [entry("first", WAITS.format(signal=signal)), entry("second", "echo new")])
    run = Runner(tmp_path, "--on", "toy")
    try:
        run.wait_for_log("began")
        followers = [
            subprocess.Popen([*ROLLMARK, "logs", name, "--follow"], cwd=tmp_path, stdout=subprocess.PIPE)
            for name in ("first", "second")
        ]
        running, waiting = (rollmark("logs", name, cwd=tmp_path) for name in ("first", "second"))
        assert followers[0].stdout.readline() == b"began\n"
    finally:
        signal.touch()
        run.finish()

    assert running.stdout == "began\n" and "still running" in running.stderr
    assert waiting.stdout == "old\n" and "the run before" in waiting.stderr
    assert [one.communicate(timeout=60)[0] for one in followers] == [b"ended\n", b"new\n"]
    assert rollmark("logs", "first", "--follow", cwd=tmp_path).stdout == "began\nended\n"
