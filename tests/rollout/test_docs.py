"""Runs the first section of docs/topics/environments.md, on what `openenv init` writes."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import REPOSITORY, rollmark


@pytest.mark.slow
@pytest.mark.usefixtures("cluster")
def test_a_first_env(tmp_path):
    section = (REPOSITORY / "docs/topics/environments.md").read_text().split("\n## ")[1]
    openenv = Path(sys.executable).with_name("openenv")
    # With no PATH it finds no uv, which would ask a registry for a lock file.
    subprocess.run(
        [openenv, "init", "my_env"], cwd=tmp_path, check=True, env={"PATH": ""}, capture_output=True
    )
    printed = ""
    for language, code in re.findall(r"```(\w+)\n(.*?)```", section, re.DOTALL):
        if language == "yaml":
            (tmp_path / "my_env.yaml").write_text(code)
        elif language == "python":
            mean = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path)
        else:
            for line in code.splitlines():
                done = rollmark(*shlex.split(line)[1:], cwd=tmp_path)
                assert done.returncode == 0, done.stdout + done.stderr
                printed += done.stdout
    assert printed.count("warning") == 2
    assert "200 episodes, 1,000 steps" in printed
    assert float(mean) == pytest.approx(5 * (0.2 + 1) / 2, abs=0.3)
