"""Starts workers, hands them jobs, and replaces those that an env hangs or kills."""

import io
import math
import os
import pickle
import re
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
from multiprocessing.reduction import send_handle
from pathlib import Path
from subprocess import TimeoutExpired
from typing import Any, NamedTuple, Protocol

import psutil

from rollmark.audit import sandbox
from rollmark.audit.journal import StepJournal
from rollmark.audit.outcome import Allowance, Answer, Covering, PlayOutcome, PlayTally, Setting
from rollmark.audit.plans import Case
from rollmark.audit.player import values_in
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
ATTEMPTS = 4

_TRACEBACK = re.compile(r"Traceback \(most recent call last\):\n(?: .*\n)+(\S.{0,200})")


class PlayJob(NamedTuple):
    function: Callable[..., Any]
    arguments: tuple[Any, ...] = ()
    needs_new_process: bool = False  # one in which nothing has been played


class AnyWorker(Protocol):
    def run(self, job: PlayJob, setting: Setting, allowance: Allowance) -> Answer: ...

    def unload(self) -> None:
        """Ends the env's process. The next job gets a new one, which finds none of its files."""

    def stop(self) -> None: ...


class _Lost(Exception):
    """The env's process must go. Without an `end`, that is no fault of the env's."""

    def __init__(self, end: End | None, why: str) -> None:
        self.end, self.why = end, why


class EnvWorker:
    def __init__(self, spec: EnvSpec, confinement: sandbox.Confinement, rate: float | None) -> None:
        self._spec, self._confinement, self._rate = spec, confinement, rate
        self._cleanup, self._lock = ExitStack(), threading.RLock()
        self._process: Child | None = None
        self._is_loaded = self._is_busy = False

    def run(self, job: PlayJob, setting: Setting, allowance: Allowance) -> Answer:
        limit, share = Deadline(allowance.limit), Deadline(allowance.seconds or 0)
        if job.needs_new_process:
            self.unload()
        try:
            loading = Answer() if self._is_loaded else self._load(setting, limit)
            if loading.error:
                return loading
            if allowance.seconds is not None and not job.needs_new_process:
                allowance = replace(allowance, seconds=share.left)
            answer = self._ask(job, setting, allowance, limit)
            answer.tally.load_seconds = loading.tally.load_seconds
            return answer
        except _Lost as lost:
            return self._lose(lost)

    def unload(self) -> None:
        with self._lock:
            if self._process and self._is_loaded:
                self._close_env()
                self._is_loaded = False
                self._ask_for_fork()

    def stop(self) -> None:
        with self._lock:
            if self._process and self._is_loaded:
                self._close_env()
            self._process, self._is_loaded = None, False
            self._cleanup.close()

    def _close_env(self) -> None:
        """An env that is idle gets a moment to end its servers and containers."""
        if not self._is_busy:
            with suppress(OSError):
                self._link.send(None)
                self._link.poll(STOP_GRACE)

    def _load(self, setting: Setting, limit: Deadline) -> Answer:
        patience = Deadline(min(self._spec.start_timeout, limit.left))
        try:
            if not self._has_forked(patience):
                self.stop()
                self._start()
                self._receive(patience)
            self._is_loaded = True
            return self._ask(PlayJob(started_up), setting, Allowance(), patience)
        except _Lost as lost:
            self.stop()
            if limit.passed:
                raise
            return Answer(error=(UsageError.exit_code, f"{self._spec.name} did not start: {lost.why}"))

    def _has_forked(self, limit: Deadline) -> bool:
        with suppress(_Lost):
            return bool(self._process and self._receive(limit))
        return False

    def _start(self) -> None:
        spec, keep = self._spec, self._cleanup.enter_context
        scratch = keep(tempfile.TemporaryDirectory(prefix="rollmark-audit-", ignore_cleanup_errors=True))
        self._log, memory = keep(tempfile.TemporaryFile()), keep(tempfile.TemporaryFile())  # noqa: SIM115
        self._journal = StepJournal(memory.fileno())
        command, variables, writable = [], {**os.environ, "TMPDIR": scratch}, []
        if sandbox.is_confined(spec, self._confinement):
            sandbox.require_bubblewrap()
            command = sandbox.command_for(spec, self._confinement, Path(scratch))
            variables, writable = sandbox.variables(), sandbox.writable(spec)
            spec = spec.model_copy(update={"env_vars": spec.variables()})
        variables |= {"PYTHONHASHSEED": "0", "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
        ours, theirs = socket.socketpair()
        with theirs, self._lock:
            descriptors = [theirs.fileno(), memory.fileno()]
            command += [sys.executable, "-Pm", "rollmark.audit.worker", *map(str, descriptors)]
            starter = keep(ThreadPoolExecutor(1))  # a sandbox ends with the thread that started it
            starting = starter.submit(Child, command, self._log, env=variables, pass_fds=descriptors)
            self._process = starting.result()
            self._pid, self._control = self._process.pid, Connection(ours.detach())
            self._cleanup.callback(_end, self._process, self._control)
        with suppress(OSError):
            self._control.send((spec, self._rate, writable))
        self._ask_for_fork()

    def _ask_for_fork(self) -> None:
        """If the worker is gone, or would rather be started anew, the link is found closed."""
        ours, theirs = socket.socketpair()
        with theirs, suppress(OSError):
            send_handle(self._control, theirs.fileno(), self._pid)
        self._link, self._is_busy = Connection(ours.detach()), False

    def _ask(self, job: PlayJob, setting: Setting, allowance: Allowance, limit: Deadline) -> Answer:
        self._is_busy = True
        self._journal.clear()
        with suppress(OSError):
            self._link.send((job.function, job.arguments, setting, allowance))
        answer: Answer = _DataOnly(io.BytesIO(self._receive(limit))).load()
        self._is_busy = False
        if logged := _TRACEBACK.search(end_of(self._log, 2**13)):
            answer.tally.logged = mask(printable(logged[1]))
        return answer

    def _receive(self, limit: Deadline) -> bytes:
        link = self._link
        try:
            while not link.poll(WATCH_SECONDS):
                if self._is_busy and self._journal.is_overdue:
                    raise _Lost(End.TIMEOUT, "the env did not answer")
                if excess := self._excess():
                    raise _Lost(End.ENV_ERROR, excess)
                if limit.passed:
                    raise _Lost(None, "it took too long")
            return link.recv_bytes()
        except (EOFError, OSError):
            with self._lock:
                if not self._process or link is not self._link:
                    raise _Lost(None, "it was stopped") from None
                said = mask(printable(last_lines(end_of(self._log, 2**12), 3)))
            raise _Lost(End.ENV_ERROR, f"the env's process ended: {said or 'it said nothing'}") from None

    def _excess(self) -> str:
        with suppress(psutil.Error):
            processes = psutil.Process(self._pid).children(recursive=True)
            if len(processes) > MAX_PROCESSES:
                return f"the env started more than {MAX_PROCESSES} processes"
            largest = max((one.memory_info().rss for one in processes), default=0)
            if largest > MAX_MEMORY_SHARE * psutil.virtual_memory().total:
                return f"the env took more than {MAX_MEMORY_SHARE:.0%} of the machine's memory"
        return ""

    def _lose(self, lost: _Lost) -> Answer:
        requests = self._journal.requests()
        self.unload()
        if not (lost.end and requests):
            return Answer(is_cut_short=True)
        case, *actions = requests
        failed = actions.pop() if actions else None
        outcome = PlayOutcome(
            Case(*case), actions, actions, end=lost.end, error=lost.why, failed_action=failed
        )
        return Answer(is_cut_short=True, lost_in=outcome)


def started_up(player: Any) -> None:
    """The job that does nothing."""


def _end(process: Child, control: Connection) -> None:
    control.close()
    with suppress(TimeoutExpired):
        process.wait(STOP_GRACE)
    assert process.stdin
    with process.stdin, suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


class _DataOnly(pickle.Unpickler):
    """What comes out of a sandbox must not be able to run code."""

    def find_class(self, module: str, name: str) -> Any:
        found = getattr(sys.modules.get(module), name, None)
        is_ours = is_dataclass(found) and str(getattr(found, "__module__", "")).startswith("rollmark.audit.")
        if is_ours or any(found is kind for kind in (Case, Covering, End, Score)):
            return found
        raise pickle.UnpicklingError(f"a worker sent a {module}.{name}")


class Workers:
    """Holds what all jobs have played, and the setting that the next ones get."""

    def __init__(self, workers: Sequence[AnyWorker], seed: int) -> None:
        self._workers, self._seed = workers, seed
        self._batches = 0
        self._lock = threading.Lock()
        self._threads = ThreadPoolExecutor(len(workers))
        self._banned: frozenset[str] = frozenset()
        self.slow_step = 0.0
        self.setting, self.tally = Setting(), PlayTally()
        self.deadline = Deadline(math.inf)  # at which a job is ended, whatever it is doing
        self.on_loss: Callable[[PlayOutcome, frozenset[str]], None] = lambda outcome, banned: None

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
                    if not mine:
                        return
                    turns = math.ceil(len(waiting) / len(self))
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
        if self.deadline.passed:
            return Answer(is_cut_short=True)
        setting = replace(setting or self.setting, banned=self._banned, slow_step=self.slow_step)
        answer = self._workers[number].run(job, setting, replace(allowance, limit=self.deadline.left))
        with self._lock:
            self.tally.add(answer.tally)
        if answer.error:
            code, message = answer.error
            kinds = {kind.exit_code: kind for kind in (RollmarkError, UsageError, InfraError)}
            raise kinds.get(code, RuntimeError)(message)
        return answer

    def note_loss(self, outcome: PlayOutcome) -> None:
        """What hung or killed a worker is not sent again."""
        values = {repr(outcome.case)} if outcome.failed_action is None else values_in(outcome.failed_action)
        with self._lock:
            suspects = frozenset(values - self.tally.answered or values)
            self._banned |= suspects
        self.on_loss(outcome, suspects)

    def pardon(self, banned: frozenset[str], seconds: float) -> None:
        """For values that were only slow: they are sent again, and waited for."""
        with self._lock:
            self._banned -= banned
            self.slow_step = max(self.slow_step, seconds)

    def close(self, *, keep_workers: bool = False) -> None:
        """Also after Ctrl-C, while the threads still wait for their jobs."""
        self.deadline = Deadline(0)
        with ThreadPoolExecutor(len(self)) as ending:
            list(ending.map(lambda worker: worker.unload() if keep_workers else worker.stop(), self._workers))
        self._threads.shutdown(wait=False, cancel_futures=True)

    def _retrying(self, number: int, job: PlayJob, allowance: Allowance) -> Answer:
        deadline = Deadline(allowance.seconds or 0)
        for _ in range(ATTEMPTS):
            answer = self.run_on(number, job, allowance)
            if not answer.lost_in:
                break
            self.note_loss(answer.lost_in)
            if allowance.seconds is not None:
                if deadline.passed:
                    break
                allowance = replace(allowance, seconds=deadline.left)
        return answer

    def _each(self, function: Callable[[int], object]) -> None:
        list(self._threads.map(function, range(len(self))))
