"""The wrapper's copies of a test's log, result and artifacts, with secrets masked."""

import json
import os
import threading
import time
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from rollmark.metrics import SAMPLE_FILES
from rollmark.runner.node.protocol import (
    LOG_PIECE_BYTES,
    MAX_RESULT_BYTES,
    RESULT_FILE,
    JobSpec,
    JobState,
    artifact_file,
    log_piece,
)
from rollmark.system.secrets import Redactor

_CHUNK_BYTES = 2**20


class LogWriter:
    """Writes what arrives at `pipe` into numbered pieces."""

    def __init__(self, folder: Path) -> None:
        self.size = 0
        self._folder = folder
        source, self.pipe = os.pipe()
        self._pump = threading.Thread(target=self._copy, args=[source], daemon=True)
        self._pump.start()

    def close(self) -> None:
        os.close(self.pipe)
        self._pump.join(5)  # a process that could not be killed may hold the pipe open

    def _copy(self, source: int) -> None:
        for data in _redacted_chunks(source):
            while data:
                number, used = divmod(self.size, LOG_PIECE_BYTES)
                fits, data = data[: LOG_PIECE_BYTES - used], data[LOG_PIECE_BYTES - used :]
                with (self._folder / log_piece(number)).open("ab") as piece:
                    piece.write(fits)
                self.size += len(fits)


class Outputs:
    """Made before the steps start, so that it can tell their files from an earlier run's."""

    def __init__(self, spec: JobSpec, folder: Path) -> None:
        self.result_path = folder / "output" / RESULT_FILE
        self.result_path.parent.mkdir(exist_ok=True)
        self._folder = folder
        self._results = [self.result_path, *([_expand(spec.results)] if spec.results else [])]
        self._artifacts = {name: _expand(path) for name, path in spec.artifacts.items()}
        self._before = {path: _stamp(path) for path in (*self._results, *self._artifacts.values())}
        self._result: bytes | None = None

    def hold_result(self) -> None:
        """Takes the result now, since killing the script may cut it in mid-write."""
        for _ in range(10):
            with suppress(ValueError, RecursionError):
                if (result := self._read_result()) is not None:
                    json.loads(result)
                self._result = result
                return
            time.sleep(0.05)

    def collect(self, state: JobState) -> None:
        result = self._result or self._read_result()
        if result is not None:
            (self._folder / RESULT_FILE).write_bytes(Redactor(os.environ).whole(result))
            state.has_result = True
        samples = {path.name: path for path in sorted(self.result_path.parent.glob(SAMPLE_FILES))}
        for name, path in (self._artifacts | samples).items() if state.phase == "script" else ():
            if not self._is_new(path):
                state.notes.append(f"the artifact {path} was not written")
                continue
            try:
                _copy_artifact(path, self._folder / artifact_file(len(state.artifacts)))
                state.artifacts.append(f"{name}.zip" if path.is_dir() else name)
            except OSError as error:
                state.notes.append(f"the artifact {path} could not be kept: {error.strerror}")

    def _read_result(self) -> bytes | None:
        for path in filter(self._is_new, self._results):
            with suppress(OSError), path.open("rb") as file:
                return file.read(MAX_RESULT_BYTES + 2**16)
        return None

    def _is_new(self, path: Path) -> bool:
        return _stamp(path) not in (None, self._before.get(path))


def _expand(path: str) -> Path:
    return Path(os.path.expanduser(os.path.expandvars(path)))


def _files(path: Path) -> list[Path]:
    return sorted(file for file in (path.rglob("*") if path.is_dir() else [path]) if file.is_file())


def _stamp(path: Path) -> list[int] | None:
    """Changes when anything at the path is written."""
    with suppress(OSError):
        return [file.stat().st_ctime_ns for file in _files(path)] or None
    return None


def _copy_artifact(source: Path, destination: Path) -> None:
    if not source.is_dir():
        with source.open("rb") as file, destination.open("wb") as copy:
            copy.writelines(_redacted_chunks(file.fileno()))
        return
    with zipfile.ZipFile(destination, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for path in _files(source):
            name = str(path.relative_to(source))
            with path.open("rb") as file, archive.open(name, "w", force_zip64=True) as member:
                member.writelines(_redacted_chunks(file.fileno()))


def _redacted_chunks(descriptor: int) -> Iterator[bytes]:
    redactor = Redactor(os.environ)
    while chunk := os.read(descriptor, _CHUNK_BYTES):
        yield redactor.feed(chunk)
    yield redactor.feed(b"")
