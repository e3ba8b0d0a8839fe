"""Reads the manual's code blocks, and runs those of the guides.

A block with `title="NAME"` is a file, and a `diff` block with a title edits that file. In a `console` block
each `$` line is a command, which must exit with 0 unless it ends in `# exits N`. The lines below it are its
output, where `…` stands for any lines. Other blocks are not run.
"""

import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.support import REPOSITORY

DOCS = REPOSITORY / "docs"
PAGES = [REPOSITORY / "README.md", *sorted(DOCS.rglob("*.md"))]
SHOWN_HOME = "/home/me"

_BLOCK = re.compile(r'^```(\w*)(?: title="(.+)")?\n((?s:.*?))^```$', re.MULTILINE)
_STEP = re.compile(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
# Ids and hashes, and then numbers and times. Which of `45s` and `1m 3s` is shown depends on the machine.
_FIGURE = re.compile(r"\b(?=[\w-]*\d)[0-9a-fTZ-]{6,}\b|[-+]?\d[\d,.]*(?:m \d+s\b|[ms]\b| m?s\b)?")
_PROCESSOR = re.compile(r" on \d+ cores?, .*\)$", re.MULTILINE)


@dataclass(frozen=True)
class Block:
    language: str
    title: str | None
    text: str

    @property
    def steps(self):
        """Each command, with the output that is shown for it."""
        return _STEP.findall(self.text) if self.language == "console" else []


def blocks(page):
    return [Block(*found.groups()) for found in _BLOCK.finditer((DOCS / page).read_text())]


def shows(shown, printed):
    """Whether that is the output, but for its figures, the processor and the widths of its columns."""

    def lines(text):
        text = _PROCESSOR.sub(")", text)
        return [" ".join(_FIGURE.sub("0", line).split()) + "\n" for line in text.splitlines() if line.strip()]

    pattern = "".join(r"(?:.*\n)*?" if line == "…\n" else re.escape(line) for line in lines(shown))
    return re.fullmatch(pattern, "".join(lines(printed))) is not None


def shell(lines, folder):
    """With the commands of this Python, a git identity, and stderr in its place among stdout."""
    variables = {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "PYTHONUNBUFFERED": "1",
        "USER": "me",
        "LOGNAME": "me",
        **{f"GIT_{role}_NAME": "me" for role in ("AUTHOR", "COMMITTER")},
        **{f"GIT_{role}_EMAIL": "me@example.invalid" for role in ("AUTHOR", "COMMITTER")},
    }
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("GITHUB_")}
    return subprocess.run(
        ["bash", "-ec", lines],
        cwd=folder,
        env=inherited | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def follow(page, folder):
    """Does what the page says. Yields each command, the output that the page shows, and the real one."""
    exports = ""
    for block in blocks(page):
        if block.title:
            _write(folder / block.title, block)
        for command, shown in block.steps:
            done = shell(exports + command, folder)
            stated = re.search(r"# exits (\d+)$", command)
            assert done.returncode == int(stated[1] if stated else 0), f"$ {command}\n{done.stdout}"
            if command.startswith("export "):
                exports += f"{command}\n"
            printed = "".join(f"{line.rstrip()}\n" for line in done.stdout.splitlines())
            yield command, shown, printed.replace(str(folder.parent), SHOWN_HOME)


def _write(path, block):
    text = block.text
    if block.language == "diff":
        lines = text.splitlines(keepends=True)
        old, new = ("".join(line[1:] for line in lines if line[0] != other) for other in "+-")
        assert path.read_text().count(old) == 1, f"{block.title} does not hold, once:\n{old}"
        text = path.read_text().replace(old, new)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
