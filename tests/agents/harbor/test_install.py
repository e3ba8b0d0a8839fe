"""The real installation runs in the `cluster` fixture. These are the ways that it can go wrong."""

import pytest

from rollmark.agents.harbor import install as harbor_install
from rollmark.errors import InfraError, UsageError


@pytest.fixture(autouse=True)
def bare_machine(monkeypatch, tmp_path):
    monkeypatch.delenv(harbor_install.PYTHON_VARIABLE, raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(harbor_install, "_interpreters", lambda: iter(["python3.12"]))


def test_without_a_new_python_the_ways_out_are_named(tmp_path):
    with pytest.raises(UsageError, match=r"install python3\.12.*pip install uv.*ROLLMARK_HARBOR_PYTHON"):
        harbor_install.harbor_python(tmp_path)


def test_a_failed_installation_shows_why_and_is_not_taken_for_finished(tmp_path):
    uv = tmp_path / "uv"
    uv.write_text(
        '#!/bin/sh\n[ "$1" = pip ] && echo no route && exit 1\n/bin/mkdir -p "$5/bin" && : > "$5/bin/python"'
    )
    uv.chmod(0o755)
    for _ in range(2):
        with pytest.raises(InfraError, match="no route"):
            harbor_install.harbor_python(tmp_path)
