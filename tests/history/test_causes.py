"""A failure's reason, from what real programs print."""

import os
import subprocess
import sys

import pytest

from rollmark.history.causes import with_cause

EXITED = "the script exited with code 1"
NOISE = "import atexit\natexit.register(print, '(raylet) shutting down\\n' * 30)\n"
CHECKS = """
def test_the_reward_of_a_correct_triage_is_above_that_of_a_wrong_one():
    reward = 0.4
    assert reward >= 0.9, "a right answer is underpaid"
"""
UNITTEST = """
import unittest

class Rewards(unittest.TestCase):
    def test_sum(self):
        self.assertEqual(1, 2)

unittest.main()
"""
TASK_GROUP = """
import asyncio

async def play():
    raise ValueError("no task")

async def main():
    async with asyncio.TaskGroup() as group:
        group.create_task(play())

asyncio.run(main())
"""
IGNORED = """
class Session:
    def __del__(self):
        raise OSError("closed twice")

session = Session()
raise KeyError(7)
"""


def reason_of(folder, source, *arguments):
    (folder / "test_env.py").write_text(source)
    done = subprocess.run(
        [sys.executable, "-u", *arguments, "test_env.py"],
        cwd=folder,
        env={**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": ""},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    return with_cause(EXITED, None, done.stdout)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("mean = 0.4\nassert mean > 0.9", "AssertionError at test_env.py:2: assert mean > 0.9"),
        (NOISE + "assert 0, 'too low\\nby far'", "AssertionError: too low"),
        ("class TooSlow(Exception): ...\nraise TooSlow('9 s')", "TooSlow: 9 s"),
        ("try:\n    {}[1]\nexcept KeyError:\n    raise ValueError('no task')", "ValueError: no task"),
        (UNITTEST, "AssertionError: 1 != 2"),
        (IGNORED, "KeyError: 7"),
        (TASK_GROUP, "ValueError: no task"),
        ("assert 0, '\\nNot equal to tolerance'", "AssertionError: Not equal to tolerance"),
    ],
)
def test_a_traceback_gives_its_error(tmp_path, source, cause):
    assert reason_of(tmp_path, source) == f"{cause} ({EXITED})"


@pytest.mark.parametrize("flag", ["-qq", "--color=yes"])
def test_pytest_gives_a_failed_test_and_its_whole_message(tmp_path, flag):
    source = "def test_first():\n    assert 1 == 2\n" + CHECKS
    assert reason_of(tmp_path, source, "-m", "pytest", flag) == (
        "test_env.py::test_the_reward_of_a_correct_triage_is_above_that_of_a_wrong_one: "
        f"AssertionError: a right answer is underpaid, and 1 more failure ({EXITED})"
    )


def test_pytest_without_its_summary_gives_the_message(tmp_path):
    reason = reason_of(tmp_path, CHECKS, "-m", "pytest", "-rN")
    assert reason == f"AssertionError: a right answer is underpaid ({EXITED})"


def test_with_no_error_the_last_line_is_quoted_as_no_more_than_that(tmp_path):
    assert reason_of(tmp_path, "exit('no GPU')") == f"{EXITED}; its last line: no GPU"
    assert reason_of(tmp_path, "exit(1)") == EXITED


def test_an_error_that_was_handled_long_before_is_not_the_cause(tmp_path):
    handled = "import traceback\ntry:\n    1 / 0\nexcept Exception:\n    traceback.print_exc()\n"
    reason = reason_of(tmp_path, handled + "print('step\\n' * 500)\nexit(1)")
    assert reason == f"{EXITED}; its last line: step"
