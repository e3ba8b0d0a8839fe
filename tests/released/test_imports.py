"""What programs written against release 0.1.0 import."""

import subprocess
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pytest

from rollmark.aliases import ALIASES

pytestmark = pytest.mark.integration  # the modules import RLlib

IMPORTS = (Path(__file__).parent / "imports.txt").read_text().splitlines()
# Checkpoints of envs with other kinds of actions than the fixtures' hold these too.
PICKLED = "from rollmark.envs.action_spaces import Fields, Numbers, OneOf"


@pytest.mark.parametrize("line", [*IMPORTS, PICKLED])
def test_a_released_import_resolves(line):
    exec(line, imported := {})
    assert all(callable(imported[name]) for name in line.partition(" import ")[2].split(", "))


@pytest.mark.parametrize(("old", "new"), ALIASES.items())
def test_an_alias_leads_somewhere_and_is_not_hidden_by_a_real_module(old, new):
    module, _, name = new.partition(":")
    assert hasattr(import_module(f"rollmark.{module}"), name or "__doc__")
    assert find_spec(f"rollmark.{old.partition(':')[0]}").origin is None


def test_what_never_existed_is_still_an_import_error():
    for line in ("import rollmark.learning.drills", "from rollmark.learning.drill import run_drills"):
        with pytest.raises(ImportError, match="drills"):
            exec(line, {})


def test_the_suites_gym_envs_keep_their_module():
    code = "import gymnasium; gymnasium.make('rollmark.learning.gym_envs:StatelessCartPole-v0').reset()"
    subprocess.run([sys.executable, "-c", code], check=True)
