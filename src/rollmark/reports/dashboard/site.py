"""Writes the dashboard's folder.

A page opened from disk may not fetch, so each piece of data is a script that the page loads when it needs it.
"""

import shutil
from importlib.util import find_spec
from pathlib import Path

import orjson

from rollmark.errors import UsageError
from rollmark.history.evidence import Evidence
from rollmark.history.gate import judge
from rollmark.history.series import read_histories
from rollmark.history.store.store import Store, safe_name
from rollmark.reports.dashboard.details import history_page, run_pages
from rollmark.reports.dashboard.overview import branch_page, grid_rows

STATIC = Path(__file__).parent / "static"
ASSETS = "rollmark-files"
SIGNATURE = '<meta name="generator" content="Rollmark">'
# Logs and curves are copied for this many runs, shared out among the tests. Every run keeps its numbers.
MAX_DETAILED_RUNS = 5000
MIN_DETAILED_PER_TEST = 10


def write_site(store: Store, out: Path) -> Path:
    """Returns the first page. Only `index.html` and one folder in `out` are ever touched."""
    if str(out).lower().startswith("s3:/"):
        raise UsageError("--out must be a folder; copy it to S3 afterwards with `aws s3 sync`")
    page, assets = out.resolve() / "index.html", out / ASSETS
    try:
        if page.exists() and SIGNATURE.encode() not in page.read_bytes():
            raise UsageError(f"{page} is not a Rollmark dashboard; choose another --out")
        shutil.copytree(STATIC, assets, dirs_exist_ok=True, copy_function=shutil.copyfile)
        shutil.copyfile(_chart_library(), assets / "plotly.min.js")
        data = _DataFolder(assets / "data")
        _write_data(store, data)
        (assets / "index.html").replace(page)
        data.remove_leftovers()
    except OSError as error:
        raise UsageError(f"cannot write the dashboard to {out}: {error.strerror or error}") from None
    return page


class _DataFolder:
    def __init__(self, path: Path) -> None:
        path.mkdir(exist_ok=True)
        self.path = path
        self.leftovers = set(path.glob("*.js"))

    def write(self, key: str, data: object) -> str:
        file = self.path / f"{key}.js"
        file.write_bytes(
            b'receive("%b", %b);\n' % (key.encode(), orjson.dumps(data).replace(b"<", b"\\u003c"))
        )
        self.leftovers.discard(file)
        return key

    def remove_leftovers(self) -> None:
        for file in self.leftovers:
            file.unlink(missing_ok=True)


def _write_data(store: Store, data: _DataFolder) -> None:
    evidence, rows, metrics, files = Evidence(store), [], [], []
    detailed_per_test = MAX_DETAILED_RUNS // max(store.count_tests(), 1)
    for history in read_histories(store):
        assessments = evidence.add(history)
        run_files = {}
        for run_id, page in run_pages(store, history, max(detailed_per_test, MIN_DETAILED_PER_TEST)):
            run_files[run_id] = data.write(f"run-{safe_name(run_id)}", page)
        page = history_page(history, assessments, run_files, store.location)
        files.append((history.test, data.write(f"test-{safe_name(history.test)}", page)))
        rows += grid_rows(history, assessments)
        metrics.append((history.test, sorted({one.series.metric for one in assessments})))
    data.write("metrics", metrics)
    branches = []
    for branch in evidence.branches:
        file = f"branch-{safe_name(branch or '')}"
        view = judge(evidence, branch)
        data.write(file, branch_page(view, [row for row in rows if row["branch"] in (branch, None)]))
        own_alarms = sum(alarm.series.key.branch == branch for alarm in view.alarms)
        branches.append({"name": branch, "file": file, "alarms": own_alarms})
    data.write(
        "site",
        {"built": evidence.now, "branches": branches, "tests": files, "damaged": list(store.damaged.items())},
    )


def _chart_library() -> Path:
    """plotly.js, from the Python package that its makers ship it in."""
    spec = find_spec("plotly")
    if not (spec and spec.origin):
        raise UsageError("the dashboard needs plotly: pip install plotly")
    return Path(spec.origin).parent / "package_data" / "plotly.min.js"
