"""A job that prints which interpreter a cluster's Ray uses, and what is installed for it.

It starts under whichever Python is on the node's PATH, so it uses the standard library alone.
"""

import json
import os
import re
import sys
from importlib import metadata

from rollmark.system.processes import parents, read_proc

MARKER = "rollmark-probe: "


def installed_versions() -> dict[str, str]:
    return {one.metadata["Name"]: one.version for one in metadata.distributions() if one.metadata["Name"]}


def _rays_interpreter() -> str:
    """The raylet, an ancestor of every job, has it on its command line."""
    if sys.platform != "linux":
        return sys.executable
    parent_of, pid = parents(), os.getppid()
    while pid > 1:
        if found := re.search(rb"--python_worker_command=(\S+)", read_proc(pid, "cmdline")):
            return os.fsdecode(found[1])
        pid = parent_of.get(pid, 0)
    return sys.executable


if __name__ == "__main__":
    if "--here" not in sys.argv:
        python = _rays_interpreter()
        os.execvp(python, [python, "-m", "rollmark.runner.node.probe", "--here"])
    facts = {"python": sys.executable, "version": sys.version_info[:2], "installed": installed_versions()}
    print(MARKER + json.dumps(facts))
