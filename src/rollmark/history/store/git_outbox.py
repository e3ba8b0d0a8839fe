"""What waits to be pushed to a git store, and what becomes of a file that the remote will not take."""

import hashlib
import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from rollmark.errors import InfraError
from rollmark.history.record import Record, decode, encode
from rollmark.history.store.git import GitBlobs, Refused, bytes_of
from rollmark.history.store.outbox import KEPT_FOLDERS, OutboxBlobs

_LEFT_OUT = "The remote refused this, so it stayed on the machine that stored it."

log = logging.getLogger(__name__)


class GitOutbox(OutboxBlobs):
    """Files wait for their record, and all that waits goes in one push."""

    remote: GitBlobs

    def put(self, key: str, content: bytes | Path, *, overwrite: bool = True) -> None:
        put = self.waiting.put if key.startswith("files/") else super().put
        put(key, content, overwrite=overwrite)

    def read(self, keys: Sequence[str], tail: int | None = None) -> Iterator[bytes | None]:
        if any(key.startswith("files/") for key in keys):
            self._send_waiting()
        return super().read(keys, tail)

    def _send(self, key: str, content: bytes | Path, overwrite: bool) -> None:
        with self.remote.lock:
            waiting = self._waiting()
            try:
                self.remote.put_with(waiting, key, content, overwrite)
            except Refused:
                self._send_in_halves(waiting)
                try:
                    self.remote.put(key, content, overwrite=overwrite)
                except Refused as refusal:
                    if not self._go_on_without(key, content, refusal):
                        raise
            else:
                for path in waiting.values():
                    path.unlink()

    def _send_waiting(self) -> None:
        with self.remote.lock:
            try:
                problems = self._send_in_halves(self._waiting())
            except InfraError as error:
                problems = [str(error)]
        if problems:
            raise InfraError(f"{problems[0]}\nResults are still waiting in {self.waiting.root}.")

    def _send_in_halves(self, waiting: dict[str, Path]) -> list[str]:
        """A refused push is halved until the file to blame is alone. Returns why any has to go on waiting."""
        try:
            self.remote.add(waiting)
        except Refused as refusal:
            items = list(waiting.items())
            if half := len(items) // 2:
                return self._send_in_halves(dict(items[:half])) + self._send_in_halves(dict(items[half:]))
            [(key, path)] = items
            if not self._go_on_without(key, path, refusal):
                return [f"{refusal}\nIt refuses {key}, and no verdict is given here while that waits."]
        for path in waiting.values():
            path.unlink()
        return []

    def _go_on_without(self, key: str, content: bytes | Path, refusal: Refused) -> bool:
        """Whether the history is true without it. Raises Refused if the remote takes nothing at all."""
        # It names no test and quotes no remote, either of which might be refused as well.
        digest = hashlib.sha256(ascii(key).encode()).hexdigest()[:16]
        self.remote.put(f"refused/{digest}.txt", b"The remote refused a file. See the warning of that run.\n")
        if key.startswith(("records/", "comparisons/")):
            try:
                self.remote.put(key, encode(_without_free_text(decode(Record, bytes_of(content)))))
            except Refused:
                return False
        elif key.endswith("/output.log"):
            with suppress(Refused):
                self.remote.put(key, f"[{_LEFT_OUT}]\n".encode())
        elif not key.startswith("files/"):
            return False
        whole = self.remote.keep_here(key, content)
        log.warning(f"warning: {refusal}\nOnly this machine has all of {key}, in {whole}")
        return True

    def _waiting(self) -> dict[str, Path]:
        return {key: self.waiting.root / key for kept in KEPT_FOLDERS for key in self.waiting.stamps(kept)}


def _without_free_text(record: Record) -> Record:
    """It keeps all that a verdict rests on."""
    attempts = [one.model_copy(update={"reason": one.reason and _LEFT_OUT}) for one in record.attempts]
    return record.model_copy(
        update={
            "script": "",
            "reason": record.reason and _LEFT_OUT,
            "attempts": attempts,
            "result": None,
            "skipped_parts": dict.fromkeys(record.skipped_parts, _LEFT_OUT),
            "notes": ["its script, reason, result and notes are left out, since the remote refused them"],
        }
    )
