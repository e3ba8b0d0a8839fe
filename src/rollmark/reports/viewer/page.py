"""Writes the viewer: one page that opens from disk.

The steps of a large rollout go into a folder beside the page, which would otherwise take long to open.
"""

import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jinja2

from rollmark.errors import UsageError
from rollmark.files.atomic import write_atomically
from rollmark.reports.viewer.pieces import Pieces, as_script, pack_episodes
from rollmark.reports.viewer.summary import summary_of

Json = dict[str, Any]

SIGNATURE = '<meta name="generator" content="Rollmark viewer">'
MAX_INLINE_BYTES = 16 * 2**20
_OWN_FILES = Path(__file__).with_name("static")
_DASHBOARD_FILES = Path(__file__).parent.parent / "dashboard" / "static"
_DASHBOARD_SCRIPTS = ("core/elements.js", "core/text.js", "core/theme.js")


def write_viewer(page: Path, overview: Json, episodes: Iterable[Json]) -> None:
    """An episode with a `partner_of` is from the rollout that this one is compared against."""
    beside = page.with_name(f"{page.name}.steps")
    try:
        _check_replaceable(page, beside)
        page.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=page.parent, prefix=".viewer-") as scratch:
            pieces = Pieces(Path(scratch, "new"))
            index = pack_episodes(episodes, pieces) | {
                "folder": beside.name,
                "overview": summary_of(overview),
            }
            data = [as_script("index", index)]
            if beside.exists():
                shutil.rmtree(beside)
            if pieces.size <= MAX_INLINE_BYTES:
                data += [file.read_text() for file in pieces.files]
            else:
                pieces.folder.rename(beside)
            write_atomically(page, _html(data).encode())
    except OSError as error:
        raise UsageError(f"cannot write the viewer to {page}: {error.strerror or error}") from None


def _check_replaceable(page: Path, beside: Path) -> None:
    if page.exists() and not _is_viewer(page):
        raise UsageError(f"{page} exists, and is not a Rollmark viewer; choose another --html")
    if beside.exists() and not all(path.match("piece-*.js") for path in beside.iterdir()):
        raise UsageError(f"{beside} holds other files than a viewer's; choose another --html")


def _is_viewer(page: Path) -> bool:
    if not page.is_file():
        return False
    with page.open("rb") as file:
        return SIGNATURE.encode() in file.read(1024)


def _html(data: list[str]) -> str:
    """The scripts in folders only declare things, so their order does not matter. `app.js` runs last."""
    own_scripts = sorted(path.relative_to(_OWN_FILES).as_posix() for path in _OWN_FILES.glob("*/*.js"))
    loader = jinja2.FileSystemLoader([_OWN_FILES, _DASHBOARD_FILES])
    templates = jinja2.Environment(loader=loader)
    return templates.get_template("viewer.html").render(
        scripts=[*_DASHBOARD_SCRIPTS, *own_scripts],
        data=data,
        source=lambda name: loader.get_source(templates, name)[0],
    )
