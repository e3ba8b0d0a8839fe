"""A job that prints which interpreter a cluster's Ray uses, and what is installed for it.

It starts under whichever Python is on the node's PATH, so it uses the standard library alone.
"""

import json
import os
import re
import sys
from contextlib import suppress
from importlib import metadata
from pathlib import Path

MARKER = "rollmark-probe: "


def installed_versions() -> dict[str, str]:
    return {one.metadata["Name"]: one.version for one in metadata.distributions() if one.metadata["Name"]}


def _rays_interpreter() -> str:
    """The raylet, an ancestor of every job, has it on its command line."""
    pid = os.getppid()
    with suppress(OSError):
        while pid > 1:
            if found := re.search(r"--python_worker_command=(\S+)", Path(f"/proc/{pid}/cmdline").read_text()):
                return found[1]
            pid = int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])
    return sys.executable


if __name__ == "__main__":
    if "--here" not in sys.argv:
        python = _rays_interpreter()
        os.execvp(python, [python, "-m", "rollmark.runner.node.probe", "--here"])
    facts = {"python": sys.executable, "version": sys.version_info[:2], "installed": installed_versions()}
    print(MARKER + json.dumps(facts))
