"""Writing the dashboard's folder."""

import pytest
from playwright.sync_api import expect

from rollmark.errors import InfraError, UsageError
from rollmark.history.store.store import open_store
from rollmark.reports.dashboard import data, site
from rollmark.reports.dashboard.site import write_site
from tests.history.conftest import moto, new_bucket  # noqa: F401
from tests.history.support import fill, record, steady
from tests.reports.dashboard import stores
from tests.reports.dashboard.support import visit
from tests.support import rollmark


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def store(tmp_path):
    return open_store(str(tmp_path / "store"))


@pytest.mark.integration
def test_from_an_empty_store_to_a_dozen_runs_in_minutes(page, tmp_path):
    index = tmp_path / "dashboard/index.html"
    assert rollmark("dashboard", cwd=tmp_path).stdout == f"Dashboard: {index.as_uri()}\n"
    visit(page, index)
    expect(page.locator("h1")).to_have_text("No runs yet")
    store = open_store(str(tmp_path / ".rollmark"))
    for minute, value in enumerate(steady(12)):
        store.put_record(record(night=-minute / 1440, value=value, branch=None, first=stores.NOW))
    write_site(store, index.parent)
    page.reload()
    expect(page.locator("h1")).to_have_text("Ready to ship")
    expect(page.locator("a.cell")).to_have_count(12)


def test_a_mistyped_store_is_refused_and_nothing_is_written(tmp_path):
    done = rollmark("dashboard", "--store", "stor", cwd=tmp_path)
    assert (done.returncode, list(tmp_path.iterdir())) == (2, [])
    assert "stor" in done.stderr


def test_neither_an_empty_store_nor_one_that_breaks_down_spoils_a_good_dashboard(
    store, tmp_path, monkeypatch
):
    fill(store, [1], "first")
    out = write_site(store, tmp_path / "site").parent
    good = contents(out)
    with pytest.raises(UsageError, match=r"has no runs.*is left as it was"):
        write_site(open_store(str(tmp_path)), out)

    def break_down(*_):
        raise InfraError("the store is down")

    fill(store, [2], "first", start=1)
    monkeypatch.setattr(store, "quarantines", break_down)  # read after every test's page has been written
    with pytest.raises(InfraError):
        write_site(store, out)
    assert contents(out) == good


def test_a_rebuild_touches_only_its_own_files_and_keeps_the_logs_that_matter(store, tmp_path, monkeypatch):
    (other := tmp_path / "index.html").write_text("someone's own page")
    with pytest.raises(UsageError, match="is not a Rollmark dashboard"):
        write_site(store, tmp_path)
    other = other.rename(tmp_path / "about.html")
    failure, *_, last_full_pass = full = fill(store, [1], status="failed") + fill(store, [1, 1], start=1)
    smoke = fill(store, steady(20), start=3, smoke=True)
    write_site(store, tmp_path)
    monkeypatch.setattr(data, "MAX_DETAILED_RUNS", 12)
    write_site(store, tmp_path)
    files = " ".join(path.name for path in tmp_path.glob("*/data/run-*"))
    assert [one for one in full + smoke if one.id in files] == [failure, last_full_pass, *smoke[-12:]]
    assert other.read_text() == "someone's own page"
    assert {path.name for path in tmp_path.iterdir()} == {"store", "about.html", "index.html", site.ASSETS}


@pytest.mark.integration
def test_from_an_s3_store(page, tmp_path, request, monkeypatch):
    location = new_bucket("moto", request, monkeypatch)
    store = open_store(location)
    stores.nights(store, "perf", steady(12) + steady(3, 80))
    log = stores.logged(store, tmp_path, "x\n" * 100_000 + "error: out of memory\n", "failed")
    stores.nights(store, "broken", [1], **stores.EXITED, **log)
    assert rollmark("dashboard", "--store", location, cwd=tmp_path).returncode == 0
    assert rollmark("dashboard", "--store", f"{location}-typo", cwd=tmp_path).returncode == 2

    visit(page, tmp_path / "dashboard/index.html")
    expect(page.locator(".verdict .summary")).to_have_text("1 open alarm, 1 failing test.")
    page.click(".reasons a")
    expect(page.locator(".log")).to_contain_text("x\nerror: out of memory")
    expect(page.locator(".attempt")).to_contain_text("This is the end of the log")
    page.go_back()
    page.click(".alarm")
    expect(page.locator(".command code")).to_contain_text(f"--store '{location}'")
