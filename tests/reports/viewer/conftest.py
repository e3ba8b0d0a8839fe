"""One browser for all these tests, and each rollout played once."""

from functools import cache

import pytest
from playwright.sync_api import expect

from tests.reports.browser import chromium
from tests.reports.viewer import rollouts
from tests.reports.viewer.support import viewer_of

PATIENCE_MS = 60_000
expect.set_options(timeout=PATIENCE_MS)


@pytest.fixture(scope="package")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def page(browser):
    """Any script error, injected element or request to another host is a failure."""
    page = browser.new_page(viewport={"width": 1360, "height": 900})
    page.requested, errors = [], []
    page.set_default_timeout(PATIENCE_MS)
    page.on("request", lambda request: page.requested.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    yield page
    assert page.locator("main img:not(.picture), main a[href=x], main script").count() == 0
    page.close()
    assert errors == []
    assert all(url.startswith(("file:", "data:")) for url in page.requested)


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
