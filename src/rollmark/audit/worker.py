"""A worker: `python -m rollmark.audit.worker CONTROL_FD JOURNAL_FD`.

It imports what every env needs, and forks a process that loads the env and runs jobs, one at a time. For each
new link that the parent sends, it ends that process and forks another, so a hang costs no second start.
"""

import gc
import os
import resource
import signal
import sys
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from typing import NoReturn

from rollmark.audit.journal import StepJournal
from rollmark.audit.outcome import Answer, PlayTally
from rollmark.audit.player import PlanPlayer, Spent
from rollmark.audit.sandbox import written_files
from rollmark.audit.source import SourceFacts, read_source
from rollmark.envs.hosts.app_loader import import_openenv
from rollmark.envs.spec import EnvSpec
from rollmark.errors import RollmarkError

MAX_FILE_BYTES = 2**30


def supervise(control: Connection, journal: StepJournal) -> None:
    """Ends with the parent, and rather than fork where an env has left files in the sandbox."""
    spec, rate, writable = control.recv()
    source = read_source(spec.folder if spec.path else None)
    if spec.path and not spec.requirements and not (spec.folder / "openenv").is_dir():
        import_openenv()
    gc.freeze()
    gc.enable()
    at_first = written_files(writable)
    with suppress(EOFError, OSError):
        descriptor = recv_handle(control)
        while written_files(writable) == at_first:
            if not (child := os.fork()):
                control.close()
                _serve(Connection(descriptor), journal, spec, rate, source)
            os.close(descriptor)
            try:
                descriptor = recv_handle(control)
            finally:
                _end(child)


def _end(child: int) -> None:
    """With all that it has started."""
    os.kill(child, signal.SIGKILL)
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(child, signal.SIGKILL)
    os.waitpid(child, 0)


def _serve(
    link: Connection, journal: StepJournal, spec: EnvSpec, rate: float | None, source: SourceFacts
) -> NoReturn:
    player = None
    try:
        os.setsid()
        os.set_inheritable(link.fileno(), False)
        link.send_bytes(b"forked")
        while job := link.recv():
            function, arguments, setting, allowance = job
            answer = Answer()
            try:
                player = player or PlanPlayer(spec, source, journal, rate)
                player.begin(setting, allowance)
                answer.result = function(player, *arguments)
            except Spent:
                answer.is_cut_short = True
            except RollmarkError as problem:
                answer.error = (problem.exit_code, str(problem))
            except Exception:
                answer.error = (0, traceback.format_exc())
            answer.tally = player.take_tally() if player else PlayTally()
            link.send(answer)
        if player:
            player.close()
    except BaseException as error:
        print(f"{type(error).__name__}: {error}", file=sys.stderr, flush=True)
    finally:
        os._exit(0)  # the env's threads may never end


if __name__ == "__main__":
    gc.disable()  # imports make many objects, and little garbage
    import rollmark.audit.run  # noqa: F401 (all jobs, so that none spends its time on imports)

    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (MAX_FILE_BYTES, MAX_FILE_BYTES))
    control_descriptor, journal_descriptor = map(int, sys.argv[1:])
    os.set_inheritable(journal_descriptor, False)
    supervise(Connection(control_descriptor), StepJournal(journal_descriptor))
    os._exit(0)
