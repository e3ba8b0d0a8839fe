"""Ten times the input should cost ten times the work: imports, `report_metric` and `logs --json`."""

import json
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

from targets import Targets

from rollmark import report_metric
from rollmark.history.importing.importer import import_files
from rollmark.history.record import Attempt, Record
from rollmark.history.store.store import open_store
from rollmark.metrics import RESULT_VARIABLE, read_metrics

LINEAR = 12  # at most, for ten times the input
MEMORY_CAP = 3 * 10**9
MIB = 2**20
START = datetime(2025, 1, 1, tzinfo=UTC)


class Cost(NamedTuple):
    seconds: float  # of CPU
    megabytes: float  # at its peak


def capped(folder: Path, *arguments: str, may_fail: bool = False) -> tuple[Cost, int, bytes]:
    """Runs a command under the memory cap. Returns its cost, and its output's length and end.

    With `may_fail`, a verdict of 1 is no error.
    """
    command = [sys.executable, "-m", "rollmark", *arguments]
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE)
    resource.prlimit(process.pid, resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
    assert process.stdout
    length, end = 0, b""
    while piece := process.stdout.read(MIB):
        length, end = length + len(piece), end[-MIB:] + piece
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode in (0, int(may_fail)), f"{arguments} ended with {process.returncode}"
    return Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000), length, end


def result_files(folder: Path, count: int) -> float:
    """Of one test, so that each file meets the earlier ones. In this process: start-up would flatter it."""
    paths = [folder / f"{number}.json" for number in range(count)]
    for number, path in enumerate(paths):
        metrics = {f"metric_{metric}": random.random() for metric in range(10)}
        path.write_text(json.dumps(metrics | {"last_update": START.timestamp() + 3600 * number}))
    began = time.process_time()
    tally = import_files(open_store(str(folder / "store")), paths, "nightly", None)
    assert tally.added == 10 * count
    return time.process_time() - began


def metric_names(folder: Path, count: int) -> float:
    with patch.dict(os.environ, {RESULT_VARIABLE: str(result := folder / "result.json")}):
        began = time.process_time()
        for number in range(count):
            report_metric(f"task_{number}/score", random.random(), direction="higher")
        seconds = time.process_time() - began
    assert len(read_metrics(json.loads(result.read_bytes()))) == count
    return seconds


def csv_file(folder: Path, size: int) -> Cost:
    """The costliest kind: short rows of one test, each a run of its own."""
    rows = written = 0
    with (folder / "nights.csv").open("w") as file:
        file.write("test,metric,time,value\n")
        while written < size:
            when = START + timedelta(seconds=rows)
            written += file.write(f"rollouts,speed,{when.isoformat()[:19]},{random.uniform(900, 1100):.2f}\n")
            rows += 1
    cost, _, said = capped(folder, "history", "import", "nights.csv", "--json")
    assert json.loads(said)["added"] == rows
    return cost


def log_as_json(folder: Path, size: int) -> Cost:
    store, line = open_store(str(folder / ".rollmark")), b'iteration 12: "return" 173.2, 4,210 steps/s\n'
    attempt = Attempt(status="passed", started_at=START, log="files/output.log")
    fields = {"id": "1", "run_id": "1", "script": "", "timeout": 1, "started_at": START, "finished_at": START}
    store.put_record(Record(name="loud", status="passed", smoke=False, attempts=[attempt], **fields))
    (store.local_dir / "files").mkdir()
    with (store.local_dir / "files/output.log").open("wb") as log:
        log.writelines([line * 10_000] * (size // len(line) // 10_000))
    cost, length, end = capped(folder, "logs", "loud", "--json")
    assert length > size and end.endswith(b'steps/s\\n"\n}\n')
    return cost


def in_a_folder(measure, size):
    with tempfile.TemporaryDirectory() as folder:
        return measure(Path(folder), size)


if __name__ == "__main__":
    with Targets() as targets:
        for measure, count in ((result_files, 3650), (metric_names, 10_000)):
            in_a_folder(measure, 10)  # imports what it needs
            before, large, after = (in_a_folder(measure, one) for one in (count // 10, count, count // 10))
            targets.show(f"{measure.__name__}/seconds", large, "s")
            targets.at_most(f"{measure.__name__}/ten_times", large / ((before + after) / 2), LINEAR, "×")
        for measure, size in ((log_as_json, 2 * 10**9), (csv_file, 238 * MIB)):
            whole = size // 10 if targets.options.smoke_test else size
            small, large = in_a_folder(measure, whole // 10), in_a_folder(measure, whole)
            targets.show(f"{measure.__name__}/seconds", large.seconds, "s")
            targets.at_most(f"{measure.__name__}/memory", large.megabytes, MEMORY_CAP / 1e6, "MB")
            targets.at_most(f"{measure.__name__}/ten_times", large.seconds / small.seconds, LINEAR, "×")
