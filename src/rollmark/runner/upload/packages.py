"""Zips a working folder, and Rollmark itself, for a cluster that shares no disk with us."""

import hashlib
import io
import json
import os
import stat
import zipfile
from collections.abc import Collection, Iterator
from dataclasses import asdict, replace
from functools import cache, lru_cache
from pathlib import Path

from pathspec import GitIgnoreSpec

import rollmark
from rollmark.errors import UsageError
from rollmark.files.text import MIB, read_text
from rollmark.runner.node.protocol import JOB_SPEC_FILE, JobSpec

MAX_ZIP_BYTES = 100 * MIB  # Ray's dashboard takes no more
WAITER = "wait_cluster.py"  # supplied to a test that calls it and has none
_NEVER = GitIgnoreSpec.from_lines([".env", ".env.*", ".git", ".rollmark/", "__pycache__/"])


def zip_folder(folder: Path, leave_out: Collection[Path] = (), prefix: str = "", onto: bytes = b"") -> bytes:
    """Without secrets in `.env`, virtual environments, and what `.gitignore` files name."""
    buffer = io.BytesIO(onto)
    with zipfile.ZipFile(
        buffer, "a", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False
    ) as archive:
        files = list(_walk(folder, [], {path.resolve() for path in leave_out}))
        for file in files:
            try:
                # No real file shrinks twentyfold from gigabytes, and reading it would take long.
                too_large = file.stat().st_size > 20 * MAX_ZIP_BYTES
                if not too_large:
                    archive.write(file, prefix + str(file.relative_to(folder)))
            except (OSError, UnicodeError) as error:
                raise UsageError(f"{file}: cannot be uploaded: {error}; add it to .gitignore") from None
            if too_large or buffer.tell() > MAX_ZIP_BYTES:
                raise UsageError(_too_large(folder, files))
    return buffer.getvalue()


def with_job_spec(package: bytes, spec: JobSpec) -> bytes:
    buffer = io.BytesIO(package)
    with zipfile.ZipFile(buffer, "a") as archive:
        executables = [
            file.filename for file in archive.infolist() if file.external_attr >> 16 & stat.S_IXUSR
        ]
        archive.writestr(JOB_SPEC_FILE, json.dumps(asdict(replace(spec, executables=executables))))
        needs_waiter = any(WAITER in command for _, command, _ in spec.steps)
        if needs_waiter and WAITER not in archive.namelist():
            archive.writestr(WAITER, "from rollmark.clusters.waiting import main\nraise SystemExit(main())\n")
    return buffer.getvalue()


@lru_cache(maxsize=2)
def contents_of(package: bytes) -> str:
    """Equal for packages of the same files, whenever those were written."""
    digest = hashlib.sha256()
    with zipfile.ZipFile(io.BytesIO(package)) as archive:
        for file in (one for one in archive.infolist() if one.filename != JOB_SPEC_FILE):
            digest.update(ascii((file.filename, file.CRC, file.file_size, file.external_attr)).encode())
    return digest.hexdigest()


@cache
def own_package() -> bytes:
    return zip_folder(Path(rollmark.__file__).parent, prefix="rollmark/")


def _walk(folder: Path, rules: list[tuple[Path, GitIgnoreSpec]], skipped: set[Path]) -> Iterator[Path]:
    if (folder / ".gitignore").is_file():
        rules = [(folder, GitIgnoreSpec.from_lines(read_text(folder / ".gitignore").splitlines())), *rules]
    skipped = skipped | {folder.resolve()}  # so that a link to a folder above ends here
    for path in sorted(folder.glob("*")):
        slash = "/" if path.is_dir() else ""
        verdicts = (spec.check_file(f"{path.relative_to(base)}{slash}").include for base, spec in rules)
        ignored = next((judgement for judgement in verdicts if judgement is not None), False)
        if ignored or _NEVER.match_file(path.name + slash) or path.name == JOB_SPEC_FILE:
            continue
        if path.is_file():
            yield path
        elif slash and path.resolve() not in skipped and not os.path.exists(path / "pyvenv.cfg"):
            yield from _walk(path, rules, skipped)


def _too_large(folder: Path, files: list[Path]) -> str:
    sizes: dict[str, int] = {}
    for file in files:
        top = file.relative_to(folder).parts[0]
        sizes[top] = sizes.get(top, 0) + file.stat().st_size
    largest = ", ".join(
        f"{top} ({sizes[top] // MIB} MiB)" for top in sorted(sizes, key=lambda n: -sizes[n])[:3]
    )
    return (
        f"{folder}: the working folder is over the limit of {MAX_ZIP_BYTES // MIB} MiB zipped. "
        f"Its largest parts are {largest}; add what tests do not need to .gitignore"
    )
