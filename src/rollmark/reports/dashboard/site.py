"""Writes the dashboard's folder.

A page opened from disk may not fetch, so each piece of data is a script that the page loads when it needs it.
"""

import shutil
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import orjson

from rollmark.errors import UsageError
from rollmark.history.checkout import Checkout
from rollmark.history.detection.alarms import Assessment
from rollmark.history.evidence import Evidence
from rollmark.history.gate import judge
from rollmark.history.regressions import all_series
from rollmark.history.store.store import Store, safe_name
from rollmark.reports.dashboard.grid import grid_rows
from rollmark.reports.dashboard.history_page import history_page
from rollmark.reports.dashboard.overview import branch_page
from rollmark.reports.dashboard.run_page import detailed_runs, run_pages
from rollmark.reports.dashboard.samples import RUNS_OF_EACH_KIND, write_samples

STATIC = Path(__file__).parent / "static"
ASSETS = "rollmark-files"
SIGNATURE = '<meta name="generator" content="Rollmark">'
# Logs and curves are copied for this many runs, shared out among the tests. Every run keeps its numbers.
MAX_DETAILED_RUNS = 5000
MIN_DETAILED_PER_TEST = 10


def write_site(
    store: Store, out: Path, checkout: Checkout | None = None, *, may_be_empty: bool = True
) -> Path:
    """Returns the first page. Only `index.html` and one folder in `out` are replaced, and only when whole.

    An empty store is refused unless it `may_be_empty`, and never replaces a dashboard that shows runs.
    """
    if str(out).lower().startswith("s3:/"):
        raise UsageError("--out must be a folder; copy it to S3 afterwards with `aws s3 sync`")
    page, assets = out.resolve() / "index.html", out / ASSETS
    try:
        if page.exists() and not (page.is_file() and SIGNATURE.encode() in page.read_bytes()):
            raise UsageError(f"{page} is not a Rollmark dashboard; choose another --out")
        recorded_tests = store.count_tests()
        is_empty = not (recorded_tests or store.listing_keys() or store.blobs.stamps("imports"))
        if is_empty and (not may_be_empty or any(assets.glob("data/test-*"))):
            kept = f"; {page} is left as it was" if page.exists() else ""
            raise UsageError(f"the store {store.location} has no runs; check --store{kept}")
        out.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=out, prefix=f".{ASSETS}-") as folder:
            draft = Path(folder, "new")
            _copy_static(draft)
            _write_data(Evidence(store, checkout), draft / "data", recorded_tests)
            if assets.exists():
                assets.rename(Path(folder, "old"))
            draft.rename(assets)
            (assets / "index.html").replace(page)
    except OSError as error:
        raise UsageError(f"cannot write the dashboard to {out}: {error.strerror or error}") from None
    return page


def _copy_static(folder: Path) -> None:
    """File by file, since an installation's folders may be read-only and `copytree` would copy that."""
    for source in STATIC.rglob("*.*"):
        (target := folder / source.relative_to(STATIC)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target)
    shutil.copyfile(_chart_library(), folder / "plotly.min.js")


def _write_data(evidence: Evidence, folder: Path, recorded_tests: int) -> None:
    def write(key: str, data: object) -> str:
        text = orjson.dumps(data).replace(b"<", b"\\u003c")
        (folder / f"{key}.js").write_bytes(b'receive("%b", %b);\n' % (key.encode(), text))
        return key

    folder.mkdir()
    store, rows, metrics, files, whys = evidence.store, [], [], [], {}
    gates = [judge(evidence, evidence.tip_of(branch)) for branch in evidence.branches]
    shown = all_series(evidence, gates)
    detailed_per_test = max(MAX_DETAILED_RUNS // max(recorded_tests, 1), MIN_DETAILED_PER_TEST)
    for history in evidence.histories.values():
        assessments = [one.assessment for one in shown[history.test]]
        retired = {one.assessment.series for one in shown[history.test] if one.ended}
        additions: dict[str, dict[str, Any]] = {}
        samples = write_samples(store, detailed_runs(history, assessments, RUNS_OF_EACH_KIND), folder)
        for run_id, page in run_pages(store, detailed_runs(history, assessments, detailed_per_test)):
            additions[run_id] = {
                "file": write(f"run-{safe_name(run_id)}", {**page, "samples": samples.get(run_id, {})}),
                "curves": len(page["curves"]),
            }
            if page["why"]:
                additions[run_id]["why"] = whys[run_id] = page["why"]
        page = history_page(history, assessments, retired, additions, store.location)
        files.append((history.test, write(f"test-{safe_name(history.test)}", page)))
        rows += grid_rows(history, assessments, retired, evidence.now)
        metrics.append((history.test, _metrics_by_branch(assessments)))
    write("metrics", metrics)

    branches = []
    for gate in gates:
        branch = gate.branch
        file = write(f"branch-{safe_name(branch or '')}", branch_page(gate, rows, whys))
        own_alarms = sum(alarm.series.runs[alarm.shift.raised].branch == branch for alarm in gate.alarms)
        branches.append({"name": branch, "file": file, "alarms": own_alarms})
    damaged = list(store.damaged.items())
    write("site", {"built": evidence.now, "branches": branches, "tests": files, "damaged": damaged})


def _metrics_by_branch(assessments: list[Assessment]) -> list[tuple[str | None, list[str]]]:
    names: dict[str | None, set[str]] = {}
    for one in assessments:
        names.setdefault(one.series.key.branch, set()).add(one.series.metric)
    return [(branch, sorted(own)) for branch, own in names.items()]


def _chart_library() -> Path:
    """plotly.js, from the Python package that its makers ship it in."""
    spec = find_spec("plotly")
    if not (spec and spec.origin):
        raise UsageError("the dashboard needs plotly: pip install plotly")
    return Path(spec.origin).parent / "package_data" / "plotly.min.js"
