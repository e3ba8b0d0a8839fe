"""An output folder belongs to one set of settings, and to one process at a time."""

import json
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from rollmark.errors import UsageError
from rollmark.files.atomic import write_atomically

MANIFEST = "run.json"
FORMAT = 1


@contextmanager
def claim_folder(out: Path, settings: Mapping[str, Any]) -> Iterator[None]:
    lock = FileLock(out / ".lock", timeout=0)
    try:
        out.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise UsageError(f"{out}: another run is writing there") from None
    except OSError as error:
        raise UsageError(f"{out}: cannot be used as the output folder: {error.strerror}") from None
    try:
        _record_or_compare(out, json.loads(json.dumps(settings, default=str)))
        yield
    finally:
        lock.release()


def recorded(out: Path, key: str) -> Any:
    """None if the manifest lacks it. Those of release 0.1.0 have only `format` and `settings`."""
    path = out / MANIFEST
    return json.loads(path.read_bytes()).get(key) if path.exists() else None


def record(out: Path, key: str, value: Any) -> None:
    """For the run that has claimed the folder."""
    _write(out, {**json.loads((out / MANIFEST).read_bytes()), key: value})


def _write(out: Path, manifest: dict[str, Any]) -> None:
    write_atomically(out / MANIFEST, json.dumps(manifest, indent=2).encode())


def _record_or_compare(out: Path, settings: dict[str, Any]) -> None:
    path = out / MANIFEST
    if not path.exists():
        if any(out.glob("*/part-*.parquet")):
            raise UsageError(f"{out}: holds Parquet files but no {MANIFEST}; choose another --out")
        _write(out, {"format": FORMAT, "run": secrets.token_hex(8), "settings": settings})
        return
    try:
        stored = json.loads(path.read_bytes())
        version, before = stored["format"], stored["settings"]
    except (ValueError, KeyError, TypeError):
        raise UsageError(f"{path}: not a run's manifest; choose another --out") from None
    if version != FORMAT:
        raise UsageError(f"{path}: has format {version}, and this Rollmark reads format {FORMAT}")
    if changes := list(_changes(before, settings, "")):
        raise UsageError(
            f"{out} holds a run with other settings ({'; '.join(changes)}). "
            "Restore them to resume it, or choose another --out."
        )


def _changes(before: Any, now: Any, name: str) -> Iterator[str]:
    if isinstance(before, dict) and isinstance(now, dict):
        for key in {**before, **now}:
            yield from _changes(before.get(key), now.get(key), f"{name}.{key}" if name else key)
    elif before != now:
        yield f"{name} was {before!r:.80}, and is {now!r:.80}"
