"""The commands in the page on clusters that work offline."""

import re
import shlex

import pytest

from tests.manual.pages import blocks
from tests.support import REPOSITORY, rollmark

LINES = "".join(block.text for block in blocks("topics/clusters.md"))


@pytest.mark.parametrize("line", re.findall(r"^rollmark (.*(?:--dry-run|render).*)", LINES, re.MULTILINE))
def test_a_command_in_the_manual(line):
    done = rollmark(*shlex.split(line), cwd=REPOSITORY)
    assert done.returncode == 0, done.stderr
    assert re.search("node-hours|available_node_types", done.stdout)
