"""Writes the dashboard's folder."""

import re
import shutil
import tempfile
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from rollmark.errors import UsageError, did_you_mean
from rollmark.history.checkout import Checkout
from rollmark.history.evidence import Evidence
from rollmark.history.series import matches
from rollmark.history.store.store import Store
from rollmark.reports.dashboard.data import DataWriter

STATIC = Path(__file__).parent / "static"
ASSETS = "rollmark-files"
SIGNATURE = '<meta name="generator" content="Rollmark">'


def write_site(
    store: Store,
    out: Path,
    checkout: Checkout | None = None,
    *,
    branches: Sequence[str] = (),
    may_be_empty: bool = True,
) -> Path:
    """Returns the first page. Only `index.html` and one folder in `out` are replaced, and only when whole.

    An empty store is refused unless it `may_be_empty`, and never replaces a dashboard that shows runs.
    `branches` are names or globs, and are judged beside those in use.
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
        evidence = Evidence(store, checkout)
        judged = _branches_to_judge(evidence, branches)
        out.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=out, prefix=f".{ASSETS}-") as folder:
            draft = Path(folder, "new")
            _copy_static(draft, evidence.now)
            DataWriter(evidence, judged, draft / "data", recorded_tests).write_all()
            if assets.exists():
                assets.rename(Path(folder, "old"))
            draft.rename(assets)
            (assets / "index.html").replace(page)
    except OSError as error:
        raise UsageError(f"cannot write the dashboard to {out}: {error.strerror or error}") from None
    return page


def _branches_to_judge(evidence: Evidence, patterns: Sequence[str]) -> list[str | None]:
    """The page opens on the first: one that was named in full, else the main branch."""
    known = {name or "HEAD": name for name in evidence.last_run}
    for pattern in patterns:
        if not any(matches(name, pattern) for name in known):
            hint = did_you_mean(pattern, known)
            raise UsageError(f"{evidence.store.location} has no runs on the branch {pattern!r}{hint}")
    named = [known[pattern] for pattern in patterns if pattern in known]
    matched = [known[name] for name in sorted(known) if any(matches(name, one) for one in patterns)]
    return list(dict.fromkeys([*named, *evidence.branches, *matched]))


def _copy_static(folder: Path, built: float) -> None:
    """File by file, since an installation's folders may be read-only and `copytree` would copy that."""
    for source in STATIC.rglob("*.*"):
        (target := folder / source.relative_to(STATIC)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target)
    shutil.copyfile(_chart_library(), folder / "plotly.min.js")
    # A browser must not run an earlier release's scripts, from its cache, on this data.
    page = folder / "index.html"
    page.write_bytes(re.sub(rb'\.(js|css)"', rb'.\1?v=%d"' % built, page.read_bytes()))


def _chart_library() -> Path:
    """plotly.js, from the Python package that its makers ship it in."""
    spec = find_spec("plotly")
    if not (spec and spec.origin):
        raise UsageError("the dashboard needs plotly: pip install plotly")
    return Path(spec.origin).parent / "package_data" / "plotly.min.js"
