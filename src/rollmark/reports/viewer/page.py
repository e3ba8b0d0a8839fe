"""Writes the viewer: one page that opens from disk.

Steps are packed into compressed pieces, and a browser unpacks only those that it shows. The pieces of a large
rollout go into a folder beside the page, which would otherwise take long to open.
"""

import base64
import gzip
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jinja2
import orjson

from rollmark.errors import UsageError
from rollmark.files.atomic import write_atomically
from rollmark.metrics import json_safe
from rollmark.reports.text import rollout as text
from rollmark.system.secrets import redactor

Json = dict[str, Any]

SIGNATURE = '<meta name="generator" content="Rollmark viewer">'
PIECE_CHARACTERS = 2**20
MAX_INLINE_BYTES = 16 * 2**20
_REPORTS = Path(__file__).parent.parent
_LISTED = ("episode", "score", "steps")
_STEP_PARTS = ("observations", "actions", "env_rewards")


def write_viewer(page: Path, overview: Json, episodes: Iterable[Json]) -> None:
    """An episode with a `partner_of` is from the rollout that this one is compared against."""
    beside = page.with_name(f"{page.name}.steps")
    try:
        if page.exists() and not (page.is_file() and SIGNATURE.encode() in _start_of(page)):
            raise UsageError(f"{page} exists, and is not a Rollmark viewer; choose another --html")
        if beside.exists() and not all(path.match("piece-*.js") for path in beside.iterdir()):
            raise UsageError(f"{beside} holds other files than a viewer's; choose another --html")
        page.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=page.parent, prefix=".viewer-") as scratch:
            pieces = _Pieces(Path(scratch, "new"))
            index = _index(episodes, pieces)
            is_inline = pieces.size <= MAX_INLINE_BYTES
            index |= {"pieces": pieces.starts, "folder": beside.name, "overview": json_safe(_shown(overview))}
            scripts = [_script("index", index), *(map(Path.read_text, pieces.files) if is_inline else [])]
            if beside.exists():
                shutil.rmtree(beside)
            if not is_inline:
                pieces.folder.rename(beside)
            write_atomically(page, _html(scripts).encode())
    except OSError as error:
        raise UsageError(f"cannot write the viewer to {page}: {error.strerror or error}") from None


class _Pieces:
    """One long list of items, cut into files."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir()
        self.folder, self.size, self.count = folder, 0, 0
        self.files: list[Path] = []
        self.starts: list[int] = []
        self._items: list[Any] = []
        self._characters = 0

    def add(self, item: Any, characters: int) -> None:
        self._items.append(item)
        self.count += 1
        self._characters += characters + 20
        if self._characters > PIECE_CHARACTERS:
            self.flush()

    def flush(self) -> None:
        if self._items:
            key = f"piece-{len(self.files)}"
            self.files.append(self.folder / f"{key}.js")
            self.starts.append(self.count - len(self._items))
            self.size += self.files[-1].write_text(_script(key, self._items))
            self._items, self._characters = [], 0


def _index(episodes: Iterable[Json], pieces: _Pieces) -> Json:
    """What the list shows, in columns. Each episode's items are its header, and then one for each step."""
    names: dict[str, dict[str, int]] = {"task": {}, "end": {}}
    columns, partners = defaultdict(list), {}
    for one in episodes:
        if "partner_of" in one:
            partners[one["partner_of"]] = (pieces.count, one["score"])
        else:
            for name in _LISTED:
                columns[name].append(one[name])
            for name, known in names.items():
                columns[name].append(known.setdefault(one[name], len(known)))
            columns["item"].append(pieces.count)
            if "kept_as" in one:
                columns["keptAs"].append(one["kept_as"])
        header = {key: value for key, value in one.items() if key not in _STEP_PARTS}
        # As text, since JavaScript would round a large one.
        header["seed"] = "not given" if one["seed"] is None else str(one["seed"])
        pieces.add(header, len(orjson.dumps(header)))
        for step in zip(*(one[name] for name in _STEP_PARTS), strict=True):
            pieces.add(step, len(step[0]) + len(step[1]))
    pieces.flush()
    if partners:
        found = [partners.get(number, (None, None)) for number in columns["episode"]]
        columns["partner"], columns["partnerScore"] = map(list, zip(*found, strict=True))
    order = sorted(range(len(columns["episode"])), key=columns["episode"].__getitem__)
    return {
        "episodes": {name: [values[at] for at in order] for name, values in columns.items() if values},
        "tasks": list(names["task"]),
        "ends": list(names["end"]),
    }


def _shown(overview: Json) -> Json:
    against = overview.get("against")
    tasks = overview["tasks"]
    return {
        **{key: overview[key] for key in ("folder", "env", "kind", "episodes", "score_min", "score_max")},
        "headline": text.headline(overview),
        "warnings": text.warnings(overview) + (text.warnings(against, against["folder"]) if against else []),
        "taskCount": overview.get("task_count", len(tasks)),
        "tasks": [
            [one["task"], one["score_mean"], one["low"], one["high"], one["no_signal"]] for one in tasks
        ],
        "table": text.task_table(overview),
        "remarks": list(text.remarks(overview)),
        "against": against
        and {
            "folder": against["folder"],
            "verdict": against["verdict"],
            "sentence": text.verdict_sentence(overview),
            "table": text.verdict_table(overview),
            "remarks": list(text.verdict_remarks(overview)),
        },
    }


def _script(key: str, data: object) -> str:
    """In Base64, so that no text of an env's can end the script."""
    packed = gzip.compress(redactor().json_lines(orjson.dumps(data)), compresslevel=3, mtime=0)
    return f'receive("{key}", "{base64.b64encode(packed).decode()}");\n'


def _html(scripts: list[str]) -> str:
    loader = jinja2.FileSystemLoader([_REPORTS / "viewer" / "static", _REPORTS / "dashboard" / "static"])
    templates = jinja2.Environment(loader=loader)
    page = templates.get_template("viewer.html")
    return page.render(data=scripts, source=lambda name: loader.get_source(templates, name)[0])


def _start_of(page: Path) -> bytes:
    with page.open("rb") as file:
        return file.read(1024)
