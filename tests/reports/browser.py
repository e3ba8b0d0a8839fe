"""Headless Chromium. As a script, it takes the README's picture from a project's store:

python -m tests.reports.browser PROJECT docs/images/dashboard.png ['test?name=TEST']
"""

import shutil
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

from rollmark.history.checkout import Checkout
from rollmark.history.store.store import open_store
from rollmark.reports.dashboard.site import write_site

PATIENCE_MS = 60_000
expect.set_options(timeout=PATIENCE_MS)

QUIET = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]


@contextmanager
def chromium():
    program = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    assert program, "the dashboard's tests need chromium on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


def watched_page(browser, size, injected, own_urls):
    """Any script error, element that matches `injected`, or request to another URL is a failure."""
    page = browser.new_page(viewport=size)
    page.requested, errors = [], []
    page.set_default_timeout(PATIENCE_MS)
    page.on("request", lambda request: page.requested.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    yield page
    assert page.locator(injected).count() == 0
    page.close()
    assert errors == []
    assert all(url.startswith(own_urls) for url in page.requested)


def take_picture(project, picture, view=""):
    store, checkout = open_store(f"{project}/.rollmark"), Checkout.at(Path(project))
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        page = browser.new_page(viewport={"width": 1280, "height": 1200}, device_scale_factor=1.5)
        page.goto(f"{write_site(store, Path(folder), checkout).as_uri()}#{view}")
        page.wait_for_selector("h1")
        if page.locator(".chart").count():
            page.wait_for_selector(".main-svg")
            page.wait_for_timeout(2000)
        height = min(page.locator("footer").bounding_box()["y"], 1200)
        page.screenshot(path=picture, clip={"x": 0, "y": 0, "width": 1280, "height": height})


if __name__ == "__main__":
    take_picture(*sys.argv[1:])
