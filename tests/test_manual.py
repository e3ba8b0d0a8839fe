"""The examples of the first suite and the suite reference, and the links of every page."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from rollmark.suite.app_config import load_software
from rollmark.suite.templates import load_shape
from tests.support import REPOSITORY, rollmark, rollmark_json

PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/**/*.md"))]


def blocks(page):
    return re.findall(r"```(\w+)\n(.*?)```", (REPOSITORY / "docs" / page).read_text(), re.DOTALL)


def shell(lines, folder):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    command = ["bash", "-ec", lines]
    return subprocess.run(
        command, cwd=folder, env={**os.environ, "PATH": path}, capture_output=True, text=True
    )


@pytest.mark.slow
def test_the_first_suite_passes_as_written(tmp_path):
    """Its `bash` blocks are left out: whether they end in an alarm depends on the machine's speed."""
    for language, text in blocks("guides/first-suite.md"):
        if language == "yaml":
            with (tmp_path / "release_tests.yaml").open("a") as suite:
                suite.write(text)
        elif language == "sh":
            done = shell(text, tmp_path)
            assert done.returncode == 0, done.stdout + done.stderr
    tests = {row["test"] for row in rollmark_json("history", cwd=tmp_path)}
    assert tests == {"check", "stress", "rollout", "learning", "my_test"}


def test_the_suite_references_examples(tmp_path):
    suite, template, app_config = (
        text for language, text in blocks("topics/suite-reference.md") if language == "yaml"
    )
    for name, text in {"release_tests": suite, "0gpus_4cpus": template, "app_config": app_config}.items():
        (tmp_path / f"{name}.yaml").write_text(text)
    assert rollmark("validate", cwd=tmp_path).stdout == "release_tests.yaml is valid: 2 tests\n"
    assert load_shape(tmp_path / "0gpus_4cpus.yaml").minimum == (2, 8, 1)
    assert load_software(tmp_path / "app_config.yaml").pip_packages == ("ale-py",)

    (tmp_path / "example.py").write_text(dict(blocks("topics/suite-reference.md"))["python"])
    assert "5400" in shell("TEST_OUTPUT_JSON=out.json python example.py; cat out.json", tmp_path).stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings}
