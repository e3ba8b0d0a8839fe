"""One browser for all these tests, and each site built once."""

import pytest
from playwright.sync_api import expect

from rollmark.history.store.store import open_store
from rollmark.reports.dashboard.site import write_site
from tests.reports.browser import chromium
from tests.reports.dashboard import stores

PATIENCE_MS = 60_000
expect.set_options(timeout=PATIENCE_MS)


def site_fixture(fill):
    @pytest.fixture(scope="package")
    def site(tmp_path_factory):
        folder = tmp_path_factory.mktemp("a site")
        fill(store := open_store(str(folder / "store")), folder)
        return write_site(store, folder / "site")

    return site


tour = site_fixture(stores.tour)
branches = site_fixture(stores.branches)
states = site_fixture(stores.states)
runs = site_fixture(stores.runs)


@pytest.fixture(scope="package")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def page(browser):
    yield from watched_page(browser)


@pytest.fixture(scope="package")
def shared_page(browser):
    """For tests that only move about one site. Loading plotly.js takes longer than most of them."""
    yield from watched_page(browser)


def watched_page(browser):
    """Any script error, injected element or request to another host is a failure."""
    page = browser.new_page(viewport={"width": 1280, "height": 1600})
    page.requested, errors = [], []
    page.set_default_timeout(PATIENCE_MS)
    page.on("request", lambda request: page.requested.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    yield page
    assert page.locator("main img, main a[href=x], .chart a").count() == 0
    page.close()
    assert errors == []
    assert all(url.startswith(("file:", "http://127.0.0.1:")) for url in page.requested)
