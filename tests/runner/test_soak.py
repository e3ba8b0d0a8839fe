"""100 seeded runs of the command, each with a kill or a full disk at a random moment.

Most are on the `toy` back end, which has the real runner, wrapper and processes. The last eight are on Ray.
Each script keeps a diary on a disk that never fills, and the records are held against it.
"""

import json
import os
import random
import re
import signal
import subprocess
import tempfile
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import yaml

from rollmark.cli.options import store_at
from rollmark.history.store.store import open_store
from rollmark.system.processes import is_running
from tests.history.support import judge_latest
from tests.runner.disks import namespace
from tests.runner.support import entry
from tests.support import ROLLMARK, wait_until

pytestmark = pytest.mark.slow

# What each victim has on its command line.
VICTIMS = {
    "wrapper": r"python.* -c .*node\.wrapper",
    "script": r"^\S*bash -c .*; echo began",
    "supervisor": r"local\.supervisor",
    "nodes": r"local\.nodes",
    "raylet": r"^\S*/raylet ",
    "gcs": r"^\S*/gcs_server ",
}
ON_TOY = ["runner", "runner", "runner", "interrupt", "wrapper", "script", "store", "store", "temp", "temp"]
ON_RAY = ["runner", "wrapper", "supervisor", "nodes", "raylet", "gcs", "store", "temp"]
RUNS = [("toy", ON_TOY[seed % 10]) for seed in range(100 - len(ON_RAY))] + [("local", one) for one in ON_RAY]

WORK = "sleep 60 & seq 30000 | tee plot; sleep 0.2"
SCRIPTS = {
    "passes": f"""{WORK}; echo '{{"speed": 5}}' >$TEST_OUTPUT_JSON""",
    "fails": f"{WORK}; false",
    "breaches": f"""{WORK}; echo '{{"speed": 0}}' >$TEST_OUTPUT_JSON""",
}


class Soak:
    def __init__(self, seed, folder, temp, disks):
        self.random = random.Random(seed)
        self.target, self.fault = RUNS[seed]
        self.disks, self.folder, self.temp = disks, folder, temp
        self.store = folder / "store"
        kinds = self.random.choices(list(SCRIPTS), [3, 1, 1], k=3)
        self.tests = {f"t{number}-{kind}": kind for number, kind in enumerate(kinds)}
        self.lines, self.seen = [], set()

    def run(self):
        (project := self.folder / "project").mkdir()
        (project / "release_tests.yaml").write_text(yaml.safe_dump(list(map(self._entry, self.tests))))
        self.disks.mount(self.store, 4096)
        self.disks.mount(self.temp, 4096 if self.target == "toy" else 200_000)
        words = [*ROLLMARK, "run", "--on", self.target, "--store", self.store, "--json"]
        command = self.disks.command(f"TMPDIR={self.temp}", f"SOAK={self.folder}", *words, cwd=project)
        with tempfile.TemporaryFile() as stdout:
            self.process = subprocess.Popen(command, stdout=stdout, stderr=subprocess.PIPE, text=True)
            threading.Thread(target=lambda: self.lines.extend(self.process.stderr), daemon=True).start()
            self._strike()
            wait_until(lambda: not self._goes_on(), 500, "the run to end")
            self.printed = os.pread(stdout.fileno(), 2**24, 0)

    def diary(self, name):
        return (self.folder / name).read_text().split() if (self.folder / name).exists() else []

    def left_running(self):
        for process in psutil.process_iter(["environ"]):
            if (process.info["environ"] or {}).get("SOAK") == str(self.folder):
                self.seen.add(process)
        return list(filter(is_running, self.seen))

    def _entry(self, name):
        diary = self.folder / name
        work = f"{{ {SCRIPTS[self.tests[name]]}; }} && code=0 || code=$?"
        script = f"echo began >>{diary}; {work}; echo $code >>{diary}; exit $code"
        keys = {"artifacts": {"plot": "plot"}, "metrics": {"speed": {"min": 1}}}
        return entry(name, script, keys, num_retries=self.random.choice([0, 0, 1]))

    def _goes_on(self):
        with suppress(psutil.Error):
            self.seen.update(psutil.Process(self.process.pid).children(recursive=True))
        return self.process.poll() is None

    def _strike(self):
        """The moment is counted from a line of progress, so that it falls within the run at any speed."""
        line = self.random.randint(1, 7 if self.fault in VICTIMS else 11)
        wait_until(lambda: len(self.lines) >= line or not self._goes_on(), 500, "progress")
        time.sleep(self.random.uniform(0, 0.3 if self.target == "toy" else 2))
        if self.fault in VICTIMS:
            wait_until(self._kill_victim, 500, "a victim")
        elif self.fault in ("runner", "interrupt"):
            self.process.send_signal(signal.SIGKILL if self.fault == "runner" else signal.SIGTERM)
        else:
            disk, until = getattr(self, self.fault), time.monotonic() + self.random.choice([0.3, 1, 500])
            while self.process.poll() is None and time.monotonic() < until:
                self.disks.fill(disk)  # again and again, as a program does that takes all the room
                time.sleep(0.05)
            self.disks.fill(disk)
            if self._goes_on():
                self.disks.free(disk)

    def _kill_victim(self):
        assert self._goes_on(), f"the run ended, and no {self.fault} was killed"
        for process in sorted(self.seen, key=lambda one: one.pid):
            with suppress(psutil.Error):
                if is_running(process) and re.search(VICTIMS[self.fault], " ".join(process.cmdline())):
                    process.kill()
                    return True
        return False


def assert_true(record, soak, store):
    kind, diary = soak.tests[record.name], soak.diary(record.name)
    statuses = Counter(attempt.status for attempt in record.attempts)
    assert len(record.attempts) >= diary.count("began")
    assert record.status == (record.attempts[-1].status if record.attempts else "cancelled")
    assert not statuses["timeout"] and not statuses["skipped"]
    if statuses["passed"]:
        assert (kind, diary[-1], record.metrics) == ("passes", "0", {"speed": 5})
    if soak.fault != "script":  # of which a failure is the true account
        assert statuses["failed"] <= (0 if kind == "passes" else len(diary) - diary.count("began"))
    if soak.fault == "store":  # whatever ran has its verdict
        assert statuses["passed"] + statuses["failed"] == diary.count("began")
    if soak.fault not in ("runner", "interrupt"):
        assert record.status != "cancelled"
    for attempt in record.attempts:
        assert not re.search("Traceback|Rollmark itself", attempt.reason or "")
        assert soak.fault == "runner" or "runner was killed" not in (attempt.reason or "")
        for key in filter(None, [attempt.log, *attempt.artifacts.values()]):
            store.open_file(key).close()
    if told := re.search(rf"^{record.name}: (\w+).* in \S+ \w+$", "".join(soak.lines), re.MULTILINE):
        assert record.status == told[1]


@pytest.mark.parametrize("seed", range(len(RUNS)), ids=lambda seed: f"{seed}-{'-'.join(RUNS[seed])}")
def test_every_test_has_a_true_record_and_no_process_is_left(seed, toy, tmp_path):
    # Ray takes only a short path for its temp folder.
    with tempfile.TemporaryDirectory(dir="/tmp") as temp, namespace() as disks:
        soak = Soak(seed, tmp_path, Path(temp), disks)
        try:
            soak.run()
            wait_until(lambda: not soak.left_running(), 20, "every process to end")
        finally:
            print(*soak.lines, sep="")
            for process in soak.left_running():
                print("left:", process.cmdline())
                process.kill()
        location = str(disks.seen(soak.store))
        verdict = judge_latest(store_at(location)).verdict  # while the store may be full
        with suppress(FileNotFoundError):
            disks.free(soak.store)
        store_at(location)
        records = (store := open_store(location)).records()

        assert sorted(record.name for record in records) == sorted(soak.tests)
        for record in records:
            assert_true(record, soak, store)
        if soak.fault not in ("runner", "interrupt", "temp"):  # a cluster that never starts proves nothing
            assert any(map(soak.diary, soak.tests))
        assert not list(Path(location, "running").glob("[0-9]*"))
    statuses = {record.name: record.status for record in records}
    print(
        "outcome:",
        soak.fault,
        soak.process.returncode,
        [[one.status for one in record.attempts] for record in records],
    )
    if soak.printed and soak.process.returncode >= 0:
        assert {result["name"]: result["status"] for result in json.loads(soak.printed)} == statuses
    if set(statuses.values()) != {"passed"}:
        assert soak.process.returncode != 0 and verdict != "ready"
    if soak.fault not in ("runner", "interrupt"):
        assert soak.printed and "Traceback" not in "".join(line for line in soak.lines if line[:3] != "  |")
