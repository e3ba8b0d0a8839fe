import itertools
import json
from pathlib import Path

import pytest

from rollmark.cost.behaviour import compare_behaviour
from rollmark.cost.judging import behaviour_row
from rollmark.cost.player import Observed, Script, Timing
from rollmark.cost.reach import changed_files, unreached

COUNTER = itertools.count(1)


def says(reward=1.0, **observation):
    """A value that is a function is called anew in each play."""

    def play():
        def made(value):
            return value() if callable(value) else value

        reply = {"observation": {key: made(one) for key, one in observation.items()}, "reward": made(reward)}
        return [Observed(Timing(1, 0, 1, True, None), json.dumps([{}, reply]).encode())]

    return play


def counting():
    return next(COUNTER)


def row_of(base, head):
    sides = {"base": base, "head": head}
    found = compare_behaviour(
        [Script({"seed": 3}, [])], base(), head(), lambda name: sides[name](), "observation.grade"
    )
    return behaviour_row(found, [], must_be_same=True)


@pytest.mark.parametrize(
    "base, head, verdict, note",
    [
        (says(a=1), says(a=1), "same", ""),
        (says(), says(0.9), "worse", 'In {"seed": 3}, after 1 step, reward was 1.0 and is 0.9'),
        (says(a=1), says(b=1), "worse", "in observation.a, observation.b"),
        (says(id=counting), says(id=counting), "same", "observation.id"),
        (says(id=counting, time=1), says(id=counting, time=2), "worse", "observation.time was 1"),
        (says(counting), says(counting), "undecided", "differ in reward"),
        (says(grade=counting), says(grade=counting), "undecided", "differ in observation.grade"),
        (says(0), says(counting), "undecided", "differ in reward"),
    ],
)
def test_only_clocks_and_ids_may_differ(base, head, verdict, note):
    row = row_of(base, head)

    assert row.verdict == verdict and note in (row.note or "")


SOURCE = """\
def grade(answer):
    if answer == 1:
        bonus()
        return 1
    return 0
"""


@pytest.mark.parametrize(
    "old, new, lines_run, places",
    [
        ("return 1", "return (1)  # a comment", {1, 2, 5}, []),
        ("return 0", "return -1", {1, 2, 5}, []),
        ("return 1", "return 2", {1, 2, 5}, ["a.py:4"]),
        ("bonus()", "", {1, 2, 5}, ["a.py:3 of the base"]),
        ("return 1", "return 2", set(), []),
    ],
)
def test_a_changed_statement_that_never_ran_is_named(tmp_path, old, new, lines_run, places):
    for side, text in {"base": SOURCE, "head": SOURCE.replace(old, new)}.items():
        (tmp_path / side).mkdir()
        (tmp_path / side / "a.py").write_text(text)
    ran = {Path("a.py"): lines_run}

    assert unreached(changed_files(tmp_path / "base", tmp_path / "head"), ran, ran) == places
