"""Follows each guide as a reader would, in the folder that the first one leaves."""

import shutil

import pytest

from tests.clusters.slurm.site import slurm_site
from tests.manual.pages import DOCS, follow, shell, shows

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]
FIRST = "first-suite.md"


def check(guide, folder):
    steps = list(follow(f"guides/{guide}", folder))
    assert steps
    for command, shown, printed in steps:
        assert shows(shown, printed), f"$ {command}\n{printed}"


@pytest.fixture(scope="module")
def first_suite(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reader") / "project"
    folder.mkdir()
    check(FIRST, folder)
    return folder


@pytest.mark.parametrize("guide", sorted({page.name for page in DOCS.glob("guides/*.md")} - {FIRST}))
def test_a_guide(guide, first_suite, tmp_path, tmp_path_factory, monkeypatch, request):
    folder = shutil.copytree(first_suite, tmp_path / "project")
    # A guide that fails midway must not leave its cluster running.
    request.addfinalizer(lambda: shell("rollmark cluster down desk || true", folder))
    if guide == "slurm.md":
        with slurm_site(tmp_path_factory.mktemp("slurm"), monkeypatch):
            check(guide, folder)
    else:
        check(guide, folder)
