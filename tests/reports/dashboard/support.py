from urllib.parse import parse_qsl, urlencode

from playwright.sync_api import expect


def visit(page, index, view="", **params):
    page.goto(f"{index.as_uri()}#{view}?{urlencode(params)}")
    drawn(page)


def drawn(page):
    """Waits until the page shows what its address names."""
    page.evaluate("new Promise((resolve) => setTimeout(resolve))")  # lets a change of address be noticed
    expect(page.locator("main")).not_to_have_attribute("aria-busy", "true")


def address_of(page):
    return dict(parse_qsl(page.evaluate("location.hash").partition("?")[2]))


def open_run(page, index, test, back=0, **params):
    """The run that is `back` rows from the top of the test's table."""
    visit(page, index, "test", name=test, **params)
    page.locator("tbody tr").nth(back).locator("a").first.click()
    page.wait_for_selector(".facts")


def table_rows(page):
    """The page's first table."""
    rows = page.locator("table").first.locator("tbody tr")
    expect(rows.first).to_be_visible()
    return [text.split("\t") for text in rows.all_inner_texts()]
