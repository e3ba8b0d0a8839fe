"""The commands in the pages on clusters: those that work offline are run, and the rest are parsed."""

import re
import shlex

import pytest
import typer

from rollmark.cli.main import app
from tests.support import REPOSITORY, rollmark

PAGES = "".join(
    (REPOSITORY / "docs" / page).read_text() for page in ("topics/clusters.md", "guides/slurm.md")
)
BLOCKS = re.findall(r"```sh\n(.*?)```", PAGES, re.DOTALL)
COMMANDS = re.findall(r"\brollmark (.*)", "".join(BLOCKS))


@pytest.mark.parametrize("line", COMMANDS)
def test_a_command_in_the_manual(line):
    arguments = shlex.split(line)
    if "--dry-run" in arguments or "render" in arguments:
        done = rollmark(*arguments, cwd=REPOSITORY)
        assert done.returncode == 0, done.stderr
        assert re.search("node-hours|available_node_types|--cpus-per-task", done.stdout)
    else:
        command = typer.main.get_command(app)
        while hasattr(command, "commands"):
            command = command.commands[arguments.pop(0)]
        assert command.make_context("rollmark", arguments).params
