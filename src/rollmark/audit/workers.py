"""Starts workers, hands them jobs, and replaces those that an env hangs or kills."""

import io
import os
import pickle
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import is_dataclass, replace
from multiprocessing.connection import Connection
from pathlib import Path
from subprocess import TimeoutExpired
from typing import Any, NamedTuple, Protocol

import psutil

from rollmark.audit import sandbox
from rollmark.audit.journal import StepJournal
from rollmark.audit.outcome import Allowance, Answer, PlayOutcome, PlayTally, Setting
from rollmark.audit.plans import Case
from rollmark.audit.player import cause_of, values_in
from rollmark.envs.ends import End
from rollmark.envs.spec import EnvSpec, Score
from rollmark.errors import InfraError, RollmarkError, UsageError
from rollmark.files.logs import end_of, last_lines, printable
from rollmark.system.children import STOP_GRACE, Child
from rollmark.system.deadline import Deadline
from rollmark.system.secrets import mask

WATCH_SECONDS = 0.2
MAX_PROCESSES = 200
MAX_MEMORY_SHARE = 0.4
ATTEMPTS = 3


class PlayJob(NamedTuple):
    function: Callable[..., Any]
    arguments: tuple[Any, ...] = ()


class AnyWorker(Protocol):
    def run(self, job: PlayJob, setting: Setting, allowance: Allowance) -> Answer: ...

    def stop(self) -> None:
        """The next job starts a new process, in a new sandbox."""


class EnvWorker:
    def __init__(self, spec: EnvSpec, confinement: sandbox.Confinement, rate: float | None) -> None:
        self._spec, self._confinement, self._rate = spec, confinement, rate
        self._cleanup, self._stopping = ExitStack(), threading.Lock()
        self._process: Child | None = None

    def run(self, job: PlayJob, setting: Setting, allowance: Allowance) -> Answer:
        if self._process is None:
            self._start()
            started = self._ask(PlayJob(started_up), setting, Allowance(self._spec.start_timeout))
            if started.error:
                return started
            if started.is_cut_short:
                return Answer(error=(UsageError.exit_code, f"{self._spec.name} did not start: {self._why}"))
        return self._ask(job, setting, allowance)

    def stop(self) -> None:
        with self._stopping:
            self._process = None
            self._cleanup.close()

    def _start(self) -> None:
        spec, keep = self._spec, self._cleanup.enter_context
        scratch = Path(
            keep(tempfile.TemporaryDirectory(prefix="rollmark-audit-", ignore_cleanup_errors=True))
        )
        self._log, memory = keep(tempfile.TemporaryFile()), keep(tempfile.TemporaryFile())  # noqa: SIM115
        self._journal = StepJournal(memory.fileno())
        command, variables = [], dict(os.environ)
        if sandbox.is_confined(spec, self._confinement):
            sandbox.require_bubblewrap()
            command, variables = sandbox.command_for(spec, self._confinement, scratch), sandbox.variables()
            spec = spec.model_copy(update={"env_vars": spec.variables()})
        variables |= {"PYTHONHASHSEED": "0", "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
        ours, theirs = socket.socketpair()
        with theirs:
            descriptors = [theirs.fileno(), memory.fileno()]
            command += [sys.executable, "-Pm", "rollmark.audit.worker", *map(str, descriptors)]
            self._process = Child(command, self._log, env=variables, pass_fds=descriptors)
        self._pid = self._process.pid
        self._link = keep(Connection(ours.detach()))
        self._cleanup.callback(_end, self._process, self._link)
        self._link.send((spec, self._rate))

    def _ask(self, job: PlayJob, setting: Setting, allowance: Allowance) -> Answer:
        limit = Deadline(
            float("inf") if allowance.seconds is None else allowance.seconds + setting.step_seconds + 1
        )
        try:
            self._link.send((*job, setting, allowance))
            while not self._link.poll(WATCH_SECONDS):
                if self._journal.is_overdue:
                    return self._lose(End.TIMEOUT, "the env did not answer")
                if excess := self._excess():
                    return self._lose(End.ENV_ERROR, excess)
                if limit.passed:
                    return self._lose(None, "it took too long")
            return _DataOnly(io.BytesIO(self._link.recv_bytes())).load()
        except (EOFError, OSError):
            said = mask(printable(last_lines(end_of(self._log, 2**12), 3)))
            return self._lose(End.ENV_ERROR, f"the env's process ended: {said or 'it said nothing'}")

    def _excess(self) -> str:
        with suppress(psutil.Error):
            root = psutil.Process(self._pid)
            processes = [root, *root.children(recursive=True)]
            if len(processes) > MAX_PROCESSES:
                return f"the env started more than {MAX_PROCESSES} processes"
            largest = max(one.memory_info().rss for one in processes)
            if largest > MAX_MEMORY_SHARE * psutil.virtual_memory().total:
                return f"the env took more than {MAX_MEMORY_SHARE:.0%} of the machine's memory"
        return ""

    def _lose(self, end: End | None, why: str) -> Answer:
        requests, self._why = self._journal.requests(), why
        if process := self._process:
            process.kill()
        self.stop()
        if not (end and requests):
            return Answer(is_cut_short=True)
        case, *actions = requests
        failed = actions.pop() if actions else None
        outcome = PlayOutcome(Case(*case), actions, actions, end=end, error=why, failed_action=failed)
        return Answer(is_cut_short=True, lost_in=outcome)


def started_up(player: Any) -> None:
    """The job that does nothing."""


def _end(process: Child, link: Connection) -> None:
    with suppress(OSError, TimeoutExpired):
        link.send(None)
        process.wait(STOP_GRACE)
    assert process.stdin
    with process.stdin, suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)  # with what an env that is not confined has started
    process.wait()


class _DataOnly(pickle.Unpickler):
    """What comes out of a sandbox must not be able to run code."""

    def find_class(self, module: str, name: str) -> Any:
        found = getattr(sys.modules.get(module), name, None)
        is_ours = is_dataclass(found) and str(getattr(found, "__module__", "")).startswith("rollmark.audit.")
        if is_ours or any(found is kind for kind in (Case, End, Score)):
            return found
        raise pickle.UnpicklingError(f"a worker sent a {module}.{name}")


class Workers:
    """Holds what all jobs have played, and the setting that the next ones get."""

    def __init__(self, workers: Sequence[AnyWorker], seed: int) -> None:
        self._workers, self._seed = workers, seed
        self._batches = 0
        self._lock = threading.Lock()
        self._closed = False
        self._threads = ThreadPoolExecutor(len(workers))  # a sandbox ends with the thread that started it
        self.setting, self.tally = Setting(), PlayTally()
        self.losses: dict[str, PlayOutcome] = {}  # by cause

    def __len__(self) -> int:
        return len(self._workers)

    def start(self) -> None:
        self._each(lambda number: self.run_on(number, PlayJob(started_up), Allowance()))

    def run(
        self, jobs: Sequence[PlayJob], *, seconds: float | None, episodes: int | None = None
    ) -> list[Answer]:
        """The jobs share the seconds. Without any, each gets the episodes, and always the same worker."""
        answers = [Answer(is_cut_short=True) for _ in jobs]
        waiting, deadline = list(range(len(jobs))), Deadline(seconds or 0)
        self._batches += 1

        def work(number: int) -> None:
            while True:
                with self._lock:
                    mine = [at for at in waiting if seconds is not None or at % len(self) == number]
                    if not mine or self._closed:
                        return
                    turns = -(-len(waiting) // len(self))
                    waiting.remove(at := mine[0])
                share = None if seconds is None else deadline.left / turns
                if share != 0:
                    allowance = Allowance(share, episodes, hash((self._seed, self._batches, at)))
                    answers[at] = self._retrying(number, jobs[at], allowance)

        self._each(work)
        return answers

    def run_on(
        self, number: int, job: PlayJob, allowance: Allowance, setting: Setting | None = None
    ) -> Answer:
        answer = self._workers[number].run(job, setting or self.setting, allowance)
        with self._lock:
            self.tally.add(answer.tally)
        if answer.error:
            code, message = answer.error
            kinds = {kind.exit_code: kind for kind in (RollmarkError, UsageError, InfraError)}
            raise kinds.get(code, RuntimeError)(message)
        return answer

    def note_loss(self, outcome: PlayOutcome) -> None:
        """What hung or killed a worker is not sent again."""
        with self._lock:
            self.losses.setdefault(cause_of(outcome), outcome)
            values = values_in(outcome.failed_action or {})
            suspects = values - self.tally.answered or values
            self.setting = replace(self.setting, banned=self.setting.banned | suspects)

    def restart(self, number: int) -> None:
        self._workers[number].stop()

    def close(self) -> None:
        """Also after Ctrl-C, while the threads still wait for their jobs."""
        self._closed = True
        with ThreadPoolExecutor(len(self)) as stopping:
            list(stopping.map(lambda worker: worker.stop(), self._workers))
        self._threads.shutdown(cancel_futures=True)

    def _retrying(self, number: int, job: PlayJob, allowance: Allowance) -> Answer:
        deadline = Deadline(allowance.seconds or 0)
        for _ in range(ATTEMPTS):
            answer = self.run_on(number, job, allowance)
            if not (outcome := answer.lost_in) or self._closed:
                break
            self.note_loss(outcome)
            if allowance.seconds is not None:
                if deadline.passed:
                    break
                allowance = replace(allowance, seconds=deadline.left)
        return answer

    def _each(self, function: Callable[[int], object]) -> None:
        list(self._threads.map(function, range(len(self))))
