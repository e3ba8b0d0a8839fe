import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from rollmark.cli.main import app


def commands(group, path=()):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, (*path, name))
        else:
            yield pytest.param(
                words := [*path, name][: len(path) + (name != "show")], command, id=" ".join(words)
            )


@pytest.mark.parametrize(("words", "command"), list(commands(typer.main.get_command(app))))
def test_help_reads_plainly_and_its_example_is_a_valid_command(words, command):
    shown = CliRunner().invoke(app, [*words, "--help"], prog_name="rollmark").output
    assert re.match(
        rf"Usage: rollmark {' '.join(words)} \[OPTIONS\]( [A-Z]+(\.\.\.)?| \[[A-Z]+(\.\.\.)?\])*\n", shown
    )
    assert not re.search(r"<\w+( \w+)?>|\bNone\b|\bFalse\b", shown)
    [example] = re.findall(r"(?m)^Example: rollmark (.*)", shown)
    given = shlex.split(example)
    assert given[: len(words)] == words
    assert command.make_context("rollmark", given[len(words) :]).params


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("rollmark ru", "run"),
        ("rollmark run --sm", "--smoke"),
        ("rollmark regressions acc", "accept"),
        ("rollmark history --me", "--metric"),
    ],
)
def test_bash_completes_commands_and_flags(line, offered):
    script = f"""source <(rollmark --show-completion)
        COMP_WORDS=({line}); COMP_CWORD={len(line.split()) - 1}
        _rollmark_completion rollmark; echo "${{COMPREPLY[@]}}" """
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    done = subprocess.run(["bash", "-c", script], env={"PATH": path}, capture_output=True, text=True)
    assert done.stdout.split() == [offered], done.stderr
