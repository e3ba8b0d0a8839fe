"""One browser for all these tests, and each rollout played once."""

from functools import cache

import pytest

from tests.reports.browser import chromium, watched_page
from tests.reports.viewer import rollouts
from tests.reports.viewer.support import viewer_of


@pytest.fixture(scope="package")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def page(browser):
    injected = "main img:not(.picture), main a[href=x], main script"
    yield from watched_page(browser, {"width": 1360, "height": 900}, injected, ("file:", "data:"))


@cache
def _played(name, scratch):
    (folder := scratch / name).mkdir()
    return getattr(rollouts, name)(folder)


@pytest.fixture(scope="module")
def played(cluster, tmp_path_factory):
    """Gives the folder that the function of that name in `rollouts` writes."""
    return lambda name: _played(name, tmp_path_factory.getbasetemp())


@pytest.fixture(scope="module")
def showroom(played):
    return viewer_of(played("steady"))


@pytest.fixture(scope="module")
def compared(played):
    return viewer_of(played("steady"), against=played("swerving"))
