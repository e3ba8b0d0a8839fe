"""A process that holds one commit's env, and the calls to the `ScriptPlayer` in it."""

import multiprocessing
import os
import random
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing import forkserver
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from rollmark.cost.meter import Meter
from rollmark.cost.player import ScriptPlayer
from rollmark.cost.reach import LineTracer
from rollmark.envs.hosts.placement import open_host
from rollmark.envs.session import Fault
from rollmark.envs.spec import EnvSpec
from rollmark.errors import RollmarkError
from rollmark.files.logs import end_of, last_lines
from rollmark.system.children import STOP_GRACE
from rollmark.system.processes import adopt_orphans, end_descendants
from rollmark.system.secrets import mask

WATCH_SECONDS = 1

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Side:
    """All that makes a process run one commit's code."""

    spec: EnvSpec
    spec_file: Path | None  # in the copy, if the commit has one
    root: Path  # of the commit's copy
    folder: Path  # to work in
    import_paths: list[str]
    variables: dict[str, str]


class SideFailed(RollmarkError):
    """The env did not start, hung, or took its process with it."""

    def __init__(self, side: Side, cause: str) -> None:
        super().__init__(mask(cause).replace(f"{side.root}/", ""))
        self.side = side


def start_fork_server() -> None:
    """It returns at once, and the server's imports go on beside the caller's."""
    forkserver.set_forkserver_preload(["rollmark.cost.preloaded"])
    forkserver.ensure_running()


class EnvProcess:
    def __init__(self, side: Side, traced: Sequence[Path] = ()) -> None:
        """It notes which lines run in the `traced` files, which are relative to the copy."""
        self._side = side
        self._log = tempfile.NamedTemporaryFile(prefix="rollmark-")  # noqa: SIM115 (until `close`)
        self._link, theirs = multiprocessing.Pipe()
        context = multiprocessing.get_context("forkserver")
        self._process = context.Process(target=_serve, args=(side, traced, theirs, self._log.name))
        with theirs:
            self._process.start()

    def call(
        self,
        method: Callable[Concatenate[ScriptPlayer, Parameters], Result],
        *arguments: Parameters.args,
        **keywords: Parameters.kwargs,
    ) -> Result:
        self.send(method, *arguments, **keywords)
        return self.receive()

    def send(self, method: Callable[..., object], *arguments: object, **keywords: object) -> None:
        with suppress(ConnectionError):  # `receive` will find why it ended
            self._link.send((method, arguments, keywords))

    def receive(self) -> Any:
        """Raises SideFailed."""
        spec = self._side.spec
        # The process reports a hang itself, unless the env keeps the GIL.
        limit = spec.start_timeout + spec.reset_timeout + spec.step_timeout
        try:
            if not self._link.poll(limit):
                raise SideFailed(self._side, f"the env did not answer within {limit:g} s")
            result, failure = self._link.recv()
        except (EOFError, ConnectionError):
            self._process.join(STOP_GRACE)
            said = last_lines(end_of(self._log))
            cause = f"its process ended with the code {self._process.exitcode}"
            raise SideFailed(self._side, f"{cause}: {said}" if said else cause) from None
        if failure:
            raise SideFailed(self._side, failure)
        return result

    def close(self) -> None:
        self._link.close()
        self._process.join(STOP_GRACE)
        if self._process.pid and self._process.is_alive():
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.kill()
            self._process.join()
        self._log.close()


def call_each(
    processes: Sequence[EnvProcess],
    method: Callable[Concatenate[ScriptPlayer, Parameters], Result],
    *arguments: Parameters.args,
    **keywords: Parameters.kwargs,
) -> list[Result]:
    """At the same time, so not for what is to be timed finely."""
    for process in processes:
        process.send(method, *arguments, **keywords)
    return [process.receive() for process in processes]


def _serve(side: Side, traced: Sequence[Path], link: Connection, log: str) -> None:
    _enter(side, log)
    # Each process has a small bias from where its objects lie. This makes that differ between processes.
    padding = [bytes(random.randrange(600)) for _ in range(random.randrange(5000))]
    del padding[:: random.randrange(2, 6)]
    players: list[ScriptPlayer] = []
    threading.Thread(target=_watch, args=(players, link), daemon=True).start()
    tracer, meter = LineTracer(side.root, traced), Meter()
    try:
        with open_host(side.spec, policy_draws=False) as host:
            host.enter_folder()
            players.append(player := ScriptPlayer(host, side.root, meter, tracer))
            with suppress(EOFError, ConnectionError):
                while True:
                    method, arguments, keywords = link.recv()
                    link.send((method(player, *arguments, **keywords), None))
            player.session.close()
    except (RollmarkError, Fault) as error:
        link.send((None, str(error)))
    except Exception as error:
        link.send((None, f"{type(error).__name__}: {error}"))
    finally:
        _end()


def _enter(side: Side, log: str) -> None:
    os.setsid()
    adopt_orphans()  # so that a process which the env detaches is still measured, and ended
    descriptor = os.open(log, os.O_WRONLY | os.O_APPEND)
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)
    os.environ.clear()
    os.environ.update(side.variables)
    os.chdir(side.folder)
    sys.path[:] = side.import_paths
    sys.dont_write_bytecode = False  # or each process would compile the copy again


def _watch(players: list[ScriptPlayer], link: Connection) -> None:
    """Ends the process with its parent, or when the env hangs."""
    parent: Any = multiprocessing.parent_process()
    while not wait([parent.sentinel], WATCH_SECONDS):
        if players and (fault := players[0].session.abandon_if_hung()):
            link.send((None, fault.cause))
            break
    _end()


def _end() -> None:
    """With whatever the env has started, since its threads and children may never end."""
    end_descendants()
    os.killpg(0, signal.SIGKILL)
