"""One browser for all these tests, and each site built once."""

import pytest

from rollmark.history.store.store import open_store
from rollmark.reports.dashboard.site import write_site
from tests.reports.browser import chromium, watched_page
from tests.reports.dashboard import stores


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
    yield from _dashboard_page(browser)


@pytest.fixture(scope="package")
def shared_page(browser):
    """For tests that only move about one site. Loading plotly.js takes longer than most of them."""
    yield from _dashboard_page(browser)


def _dashboard_page(browser):
    injected = "main img, main a[href=x], .chart a"
    return watched_page(browser, {"width": 1280, "height": 1600}, injected, ("file:", "http://127.0.0.1:"))
