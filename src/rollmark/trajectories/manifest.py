"""An output folder belongs to one run, and to one process at a time. Its manifest says which run."""

import hashlib
import json
import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from rollmark.errors import UsageError
from rollmark.files.atomic import write_atomically
from rollmark.phrasing import some
from rollmark.system.notes import note
from rollmark.system.secrets import redactor

MANIFEST = "run.json"
ROWS = "rollouts.jsonl"
FAULTS = "faults.jsonl"
FORMAT = 1

Json = dict[str, Any]


@contextmanager
def claim_folder(
    out: Path,
    settings: Mapping[str, Any],
    *,
    resume: bool = False,
    variables: Mapping[str, str] = {},
    files: Mapping[str, str] = {},
) -> Iterator[None]:
    """A folder that has episodes needs `resume`, and the settings, variables and files that played them.

    `files` holds a digest for each source file's name. Only digests of the variables' values are stored.
    """
    lock = FileLock(out / ".lock", timeout=0)
    try:
        out.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise UsageError(f"{out}: another run is writing there") from None
    except OSError as error:
        raise UsageError(f"{out}: cannot be used as the output folder: {error.strerror}") from None
    try:
        check_unused(out, resume=resume)
        stored = _read(out)
        settings = redactor().parsed(json.loads(json.dumps(settings, default=str)))
        if not stored and (has_episodes(out) or any(out.glob("*/part-*.parquet"))):
            raise UsageError(f"{out}: holds results but no {MANIFEST}; choose another --out")
        if has_episodes(out):
            _check_unchanged(out, stored, settings, variables, files)
        else:
            (out / FAULTS).unlink(missing_ok=True)
            run = secrets.token_hex(8)
            played_with = {"settings": settings, "variables": _digests(variables, run), "files": files}
            _write(out, {"format": FORMAT, "run": run, **played_with})
        yield
    finally:
        lock.release()


def has_episodes(out: Path) -> bool:
    rows = out / ROWS
    return any(out.glob("episodes/part-*.parquet")) or (rows.is_file() and rows.stat().st_size > 0)


def check_unused(out: Path, *, resume: bool) -> None:
    """It takes no lock, so a command can call it before it starts a cluster."""
    if not resume and has_episodes(out):
        raise UsageError(
            f"{out} already holds episodes. Choose another --out, or add --resume (in Python, resume=True) "
            "to keep them and play the rest."
        )


def recorded(out: Path, key: str) -> Any:
    """None if the manifest lacks it. The oldest have only `format` and `settings`."""
    return _read(out).get(key)


def record(out: Path, **values: Any) -> None:
    """For the run that has claimed the folder."""
    _write(out, {**_read(out), **values})


def _write(out: Path, manifest: Json) -> None:
    write_atomically(out / MANIFEST, json.dumps(manifest, indent=2).encode())


def parse_manifest(path: Path) -> Json:
    """Raises ValueError if it is no manifest, and UsageError if its format is another Rollmark's."""
    try:
        stored = json.loads(path.read_bytes())
        version, stored["settings"] = stored["format"], dict(stored["settings"])
    except (KeyError, TypeError) as error:
        raise ValueError("it lacks a format or settings") from error
    if version != FORMAT:
        raise UsageError(f"{path}: has format {version}, and this Rollmark reads format {FORMAT}")
    return stored


def _read(out: Path) -> Json:
    path = out / MANIFEST
    try:
        return parse_manifest(path) if path.exists() else {}
    except ValueError as error:
        raise UsageError(f"{path}: not a run's manifest; choose another --out") from error


def _check_unchanged(
    out: Path, stored: Json, settings: Json, variables: Mapping[str, str], files: Mapping[str, str]
) -> None:
    digests = _digests(variables, stored.get("run", ""))
    changes = [
        *_changed_settings(redactor().parsed(stored["settings"]), settings),
        *_changed_digests(stored.get("variables", digests), digests, "the variable "),
        *_changed_digests(_stored_files(stored, files), files, "the file "),
    ]
    if changes:
        raise UsageError(
            f"{out} holds a run with other settings or code ({some(changes, '; ')}). "
            "Restore them to resume it, or choose another --out."
        )
    if "files" not in stored and (files or variables):
        note(f"{out} does not record all of its variables and source files, so they are taken to be these")


def _stored_files(stored: Json, files: Mapping[str, str]) -> Mapping[str, str]:
    """An older manifest lists only some of them, under `sources`."""
    if "files" in stored:
        return stored["files"]
    listed = stored.get("sources", {}).get("files", {})
    return {name: listed.get(name) or digest for name, digest in files.items()}


def _digests(variables: Mapping[str, str], salt: str) -> dict[str, str]:
    """Salted and slow, since a value may be a password."""
    return {
        name: hashlib.scrypt(os.fsencode(value), salt=salt.encode(), n=2**13, r=8, p=1, dklen=8).hex()
        for name, value in variables.items()
    }


def _changed_settings(before: Any, now: Any, name: str = "") -> Iterator[str]:
    if isinstance(before, dict) and isinstance(now, dict):
        for key in before | now:
            yield from _changed_settings(before.get(key), now.get(key), f"{name}.{key}" if name else key)
    elif before != now:
        may_be_secret = "env_vars" in name
        yield f"{name} has changed" if may_be_secret else f"{name} was {before!r:.80}, and is {now!r:.80}"


def _changed_digests(before: Mapping[str, str], now: Mapping[str, str], kind: str) -> Iterator[str]:
    for name in sorted({*before, *now}):
        if name not in now:
            yield f"{kind}{name} is gone"
        elif name not in before:
            yield f"{kind}{name} is new"
        elif before[name] != now[name]:
            yield f"{kind}{name} has changed"
