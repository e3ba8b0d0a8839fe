"""The wrapper's copies of a test's log, result and artifacts, with secrets masked."""

import json
import os
import threading
import time
import zipfile
from contextlib import suppress
from pathlib import Path

from rollmark.metrics import SAMPLE_FILES
from rollmark.phrasing import some
from rollmark.runner.node.masking import CHUNK_BYTES, HoldsSecret, masked_file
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


class JobSecrets:
    """Those of the job's variables, and those that its processes report, as from an env's spec."""

    def __init__(self, folder: Path) -> None:
        self.file = folder / "masks"
        self.file.touch(0o600)
        self._read_bytes = 0
        self._redactor = Redactor(os.environ)

    def redactor(self) -> Redactor:
        with suppress(OSError, ValueError):
            if self.file.stat().st_size > self._read_bytes:
                data = self.file.read_bytes()
                self._redactor = Redactor(os.environ, *map(json.loads, set(data.splitlines())))
                self._read_bytes = len(data)
        return self._redactor


class LogWriter:
    """Writes what arrives at `pipe` into numbered pieces."""

    def __init__(self, folder: Path, secrets: JobSecrets) -> None:
        self.size = 0
        self.lost = 0  # bytes that the disk did not take
        self._folder, self._secrets = folder, secrets
        source, self.pipe = os.pipe()
        self._pump = threading.Thread(target=self._copy, args=[source], daemon=True)
        self._pump.start()

    def close(self) -> None:
        os.close(self.pipe)
        self._pump.join(5)  # a process that could not be killed may hold the pipe open

    def _copy(self, source: int) -> None:
        held = b""
        while chunk := os.read(source, CHUNK_BYTES):
            masked, held = self._secrets.redactor().split_stream(held + chunk)
            self._write(masked)
        self._write(self._secrets.redactor().printed(held))

    def _write(self, data: bytes) -> None:
        """A full disk must not stop the reading, or the script would hang on its next line."""
        while data:
            number, used = divmod(self.size, LOG_PIECE_BYTES)
            try:
                with (self._folder / log_piece(number)).open("ab", buffering=0) as piece:
                    written = piece.write(data[: LOG_PIECE_BYTES - used])
            except OSError:
                self.lost += len(data)
                return
            self.size, data = self.size + written, data[written:]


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

    def collect(self, state: JobState, redactor: Redactor) -> None:
        result = self._result or self._read_result()
        if result is not None:
            try:
                masked = redactor.json(result)
                if len(result) > MAX_RESULT_BYTES:
                    masked = masked.ljust(len(result))  # it must stay too large, for the judge to say so
                (self._folder / RESULT_FILE).write_bytes(masked)
                state.has_result = True
            except OSError as error:
                (self._folder / RESULT_FILE).unlink(missing_ok=True)
                state.fault = f"the result could not be kept on the job's node: {error.strerror}"
        if state.phase == "script":
            self._collect_artifacts(state, redactor)

    def _collect_artifacts(self, state: JobState, redactor: Redactor) -> None:
        samples = {path.name: path for path in sorted(self.result_path.parent.glob(SAMPLE_FILES))}
        for name, path in (self._artifacts | samples).items():
            if not self._is_new(path):
                state.notes.append(redactor.text(f"the artifact {path} was not written"))
                continue
            if path.is_dir():
                name += ".zip"
            copy = self._folder / artifact_file(len(state.artifacts))
            try:
                if not path.is_dir():
                    _copy_file(path, copy, redactor)
                elif withheld := _zip_folder(path, copy, redactor):
                    state.not_kept[name] = withheld
                state.artifacts.append(name)
            except HoldsSecret as secret:
                state.not_kept[name] = f"was withheld: it is binary, and holds the value of {secret}"
            except OSError as error:
                copy.unlink(missing_ok=True)  # the state needs the room
                state.not_kept[name] = f"could not be copied on the job's node: {error.strerror}"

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


def _copy_file(source: Path, destination: Path, redactor: Redactor) -> None:
    content = masked_file(source, redactor)
    with destination.open("wb") as copy:
        copy.writelines(content)


def _zip_folder(source: Path, destination: Path, redactor: Redactor) -> str | None:
    """Returns what is missing from it, if anything is."""
    withheld = {}
    with zipfile.ZipFile(destination, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for path in _files(source):
            name = redactor.name(os.fsencode(path.relative_to(source)).decode(errors="replace"))
            try:
                content = masked_file(path, redactor)
            except HoldsSecret as secret:
                withheld[name] = str(secret)
                continue
            with archive.open(name, "w", force_zip64=True) as member:
                member.writelines(content)
    if not withheld:
        return None
    files = some(list(withheld), most=3)
    names = ", ".join(sorted({*withheld.values()}))
    return f"lacks binary files that were withheld, since they hold the value of {names}: {files}"
