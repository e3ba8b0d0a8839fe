"""The modules that stored checkpoints and experiment files name."""

import subprocess
import sys
from importlib import import_module

import pytest

from rollmark.aliases import MOVED

pytestmark = pytest.mark.integration  # the modules import RLlib


@pytest.mark.parametrize(("old", "new"), MOVED.items())
def test_a_moved_module_is_found_by_its_old_name(old, new):
    assert import_module(old) is import_module(new)


@pytest.mark.parametrize("name", ["Fields", "Numbers", "OneOf"])
def test_the_kinds_of_action_that_no_fixture_holds_are_found_too(name):
    assert isinstance(getattr(import_module("rollmark.envs.action_spaces"), name), type)


def test_the_suites_gym_envs_keep_their_module():
    code = "import gymnasium; gymnasium.make('rollmark.learning.gym_envs:StatelessCartPole-v0').reset()"
    subprocess.run([sys.executable, "-c", code], check=True)
