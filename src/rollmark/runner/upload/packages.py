"""Zips a working folder, and Rollmark itself, for a cluster that shares no disk with us."""

import hashlib
import io
import json
import stat
import zipfile
from collections import Counter
from dataclasses import asdict, replace
from functools import cache, lru_cache
from pathlib import Path

import rollmark
from rollmark.errors import UsageError
from rollmark.files.text import MIB
from rollmark.runner.node.protocol import JOB_SPEC_FILE, JobSpec
from rollmark.runner.upload.files import all_files

MAX_ZIP_BYTES = 100 * MIB  # Ray's dashboard takes no more
WAITER = "wait_cluster.py"  # supplied to a test that calls it and has none


def zip_files(folder: Path, files: list[Path], prefix: str = "", onto: bytes = b"") -> bytes:
    buffer = io.BytesIO(onto)
    with zipfile.ZipFile(
        buffer, "a", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False
    ) as archive:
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
    folder = Path(rollmark.__file__).parent
    return zip_files(folder, all_files(folder), prefix="rollmark/")


def _too_large(folder: Path, files: list[Path]) -> str:
    sizes = Counter[str]()
    for file in files:
        sizes[file.relative_to(folder).parts[0]] += file.stat().st_size
    largest = ", ".join(f"{top} ({size // MIB} MiB)" for top, size in sizes.most_common(3))
    return (
        f"{folder}: the working folder is over the limit of {MAX_ZIP_BYTES // MIB} MiB zipped. "
        f"Its largest parts are {largest}; add what tests do not need to .gitignore and keep it out of git, "
        "or set a narrower working_dir"
    )
