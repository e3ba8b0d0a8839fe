"""A store on a branch of a local bare repository: 5,000 records of 50 tests, each with a log."""

import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from rollmark.history.importing.stores import import_store
from rollmark.history.record import Record, new_id
from rollmark.history.store.store import Store, file_key, open_store

RECORDS, TESTS = 5000, 50


def store_a_run(store: Store, number: int, log: Path) -> None:
    now = datetime.now(UTC)
    record = Record(
        id=new_id(),
        run_id=str(number // TESTS),
        name=f"test {number % TESTS}",
        status="passed",
        smoke=False,
        script="python run.py",
        timeout=600,
        started_at=now,
        finished_at=now,
        metrics={f"metric {n}": float(number + n) for n in range(10)},
    )
    log.write_text(os.urandom(2000).hex())
    store.put_file(file_key(record.id, "attempt-1/output.log"), log)
    store.put_record(record)


@contextmanager
def timed(what: str) -> Iterator[None]:
    started = time.perf_counter()
    yield
    print(f"{what}: {time.perf_counter() - started:.2f} s")


def main(folder: Path) -> None:
    def on(machine: str) -> Store:
        os.environ["ROLLMARK_HOME"] = str(folder / machine)
        return open_store(f"git:{remote}")

    subprocess.run(["git", "init", "--quiet", "--bare", remote := folder / "remote.git"], check=True)
    subprocess.run(["git", "-C", remote, "config", "uploadpack.allowFilter", "true"], check=True)
    old = open_store(str(folder / "old"))
    for number in range(RECORDS):
        store_a_run(old, number, folder / "log")

    with timed("import them from a folder"):
        import_store(on("first"), old.local_dir)
    for what in ("read them on a new machine", "read them again"):
        with timed(what):
            assert sum(map(len, on("second").runs_by_test())) == RECORDS
    with timed("store one more, with its log"):
        store_a_run(on("second"), RECORDS, folder / "log")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
