"""`rollmark stress`: doubles the sessions on one server until it refuses them or fails."""

import itertools
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random
from typing import cast

import numpy as np
import psutil

from rollmark.envs.actions import Actions
from rollmark.envs.ends import End
from rollmark.envs.episode import Episode
from rollmark.envs.hosts.host import EnvHost
from rollmark.envs.hosts.placement import open_host
from rollmark.envs.hosts.remote import Unreachable
from rollmark.envs.hosts.server import ServerHost
from rollmark.envs.hosts.url import UrlHost
from rollmark.envs.hosts.wire import ServerFull, allow_sockets
from rollmark.envs.session import Connect, Connection, Fault, TimedSession
from rollmark.envs.spec import EnvSpec, Placement
from rollmark.envs.threads import SessionGroup
from rollmark.errors import UsageError
from rollmark.metrics import Curve, Line, Metric, report_curve, report_metrics, report_note
from rollmark.phrasing import count
from rollmark.system.deadline import Deadline

MAX_SESSIONS = 4096
_STRIDE = 4099  # a prime above MAX_SESSIONS
PERCENTILES = ("p50_ms", "p95_ms", "p99_ms")
RESET_PERCENTILES = ("reset_p50_ms", "reset_p95_ms")


@dataclass(frozen=True)
class Level:
    sessions: int
    steps: int
    steps_per_s: float
    p50_ms: float | None
    p95_ms: float | None
    p99_ms: float | None
    errors: int
    first_error: str | None
    memory_mb: float | None  # not known of a container, or of somebody else's server
    memory_growth_mb: float | None  # while the level ran, its sessions already open
    resets: int
    reset_p50_ms: float | None
    reset_p95_ms: float | None
    reset_share: float | None  # of the time that sessions waited for the env, once they were open

    @property
    def held(self) -> bool:
        return self.steps > 0 and not self.errors


@dataclass
class StressReport:
    name: str
    placement: str
    levels: list[Level] = field(default_factory=list)
    limit: str = "the highest level asked for"  # what ended the ramp

    @property
    def highest_held(self) -> Level | None:
        return next((level for level in reversed(self.levels) if level.held), None)


def stress(
    spec: EnvSpec,
    placement: Placement | None = None,
    *,
    max_sessions: int = 64,
    seconds: float = 2,
    on_level: Callable[[Level], None] = lambda level: None,
) -> StressReport:
    if not (1 <= max_sessions <= MAX_SESSIONS and seconds > 0):
        raise UsageError(f"sessions must be from 1 to {MAX_SESSIONS}, and seconds above 0")
    allow_sockets(max_sessions)
    with open_host(spec, placement or "server") as host:
        actions, (connect, process) = Actions(spec, host.schema()), _one_process_of(host)
        report, sessions = StressReport(spec.name, host.placement), 0
        while sessions < max_sessions:
            wanted = min(max(1, 2 * sessions), max_sessions)
            if (room := max(1, host.room(wanted))) < wanted:
                report.limit, max_sessions = f"its capacity of {room} (max_concurrent_envs)", room
                if room <= sessions:
                    break
            sessions = room
            clients = [_Client(connect, host.spec, actions, number) for number in range(sessions)]
            group = host.group(clients)
            report.levels.append(level := _run_level(clients, group, process, seconds))
            on_level(level)
            if not level.held:
                refused = f"no action was accepted. {actions.advice_on_guesses()}".strip()
                if not any(client.has_acted for client in clients):
                    refused = "no step was taken: reset ended every episode"
                report.limit = f"at {count(sessions, 'session')}, {level.first_error or refused}"
                break
    return report


def report_stress(report: StressReport) -> None:
    """Only the highest level held has directions, so that one slowdown raises few alarms."""
    top, levels = report.highest_held, report.levels
    errors, steps = sum(level.errors for level in levels), sum(level.steps for level in levels)
    metrics = {
        "sessions_held": Metric(top.sessions if top else 0, "sessions", "higher"),
        "error_rate": Metric(errors / max(1, errors + steps), direction="lower"),
    }
    if top:
        metrics["steps_per_s"] = Metric(top.steps_per_s, "steps/s", "higher")
        metrics |= {name: Metric(getattr(top, name), "ms", "lower") for name in PERCENTILES}
        # Few resets may fall in a level, so these are too noisy to raise alarms.
        metrics |= {name: Metric(getattr(top, name), "ms") for name in RESET_PERCENTILES}
        metrics["reset_share"] = Metric(top.reset_share)
        if top.memory_mb is not None:
            metrics["memory_mb"] = Metric(top.memory_mb, "MB", "lower")
            metrics["memory_growth_mb"] = Metric(top.memory_growth_mb, "MB")
    metrics |= {
        f"sessions_{level.sessions}/steps_per_s": Metric(level.steps_per_s, "steps/s") for level in levels
    }
    report_metrics(metrics)
    if levels and not levels[-1].held:
        report_note(f"{report.name} broke {report.limit}")
    x = [level.sessions for level in levels]
    latencies = [Line(name[:3], x, [getattr(level, name) for level in levels]) for name in PERCENTILES]
    report_curve(Curve("step latency", "stress", "sessions", "ms", latencies))
    rate = Line("steps/s", x, [level.steps_per_s for level in levels])
    report_curve(Curve("throughput", "stress", "sessions", "steps/s", [rate]))


def _one_process_of(host: EnvHost) -> tuple[Connect, psutil.Process | None]:
    """A host would queue, or start more servers, and so hide what we are looking for."""
    if host.placement == "embedded":
        return host.connect, psutil.Process()
    server = host.first_server() if isinstance(host, ServerHost) else None

    def connect() -> Connection:
        try:
            return server.connect() if server else cast(UrlHost, host).connect_once()
        except ServerFull:
            raise Fault(End.LOST, "the server is full, though it had room before") from None
        except Unreachable as error:
            raise Fault(End.LOST, str(error)) from None

    return connect, psutil.Process(server.pid) if server and server.pid else None


class _Client(TimedSession):
    """Plays random episodes. No two clients share a seed, and each takes the tasks in turn."""

    def __init__(self, connect: Connect, spec: EnvSpec, actions: Actions, number: int) -> None:
        super().__init__(connect)
        self._spec, self._actions = spec, actions
        self._random, self._numbers = Random(number), itertools.count(number, _STRIDE)
        self._episode: Episode | None = None
        self._hung = self.has_acted = False
        self.errors: list[str] = []

    def play(self, deadline: Deadline) -> None:
        """Resets or steps at least once."""
        while not self._hung:
            try:
                if self._episode is None or self._episode.end:
                    first = self.reset(self._spec.reset_arguments(next(self._numbers), 0))
                    self._episode = Episode(self._spec, first, scored=False)
                    self._act = self._actions.random_player(self._random)
                else:
                    self.has_acted = True
                    self._episode.advance(self.step(self._act(self._episode.observation)))
            except Fault as fault:
                self._episode = None
                if fault.end != End.INVALID_ACTION and not self._hung:  # a refusal is the env at work
                    self.errors.append(f"{fault.end}: {fault}")
                    time.sleep(0.05)
            if deadline.passed:
                return

    def abandon_if_hung(self) -> Fault | None:
        if fault := super().abandon_if_hung():
            self._hung = True
            self.errors.append(f"{fault.end}: {fault}")
        return fault


def _run_level(
    clients: list[_Client], group: SessionGroup, process: psutil.Process | None, seconds: float
) -> Level:
    sessions = len(clients)
    try:
        group.call([(_Client.play, Deadline(0))] * sessions)  # opens each session
        opening = sum(sum(client.reset_seconds) for client in clients)
        before, began = _megabytes(process), time.perf_counter()
        group.call([(_Client.play, Deadline(seconds))] * sessions)
        elapsed, after = time.perf_counter() - began, _megabytes(process)
    except BaseException:
        group.stop()  # after Ctrl-C, closing would wait for the level's end
        raise
    group.close()
    steps = np.concatenate([np.array(client.step_seconds) for client in clients])
    resets = np.concatenate([np.array(client.reset_seconds) for client in clients])
    resetting = max(0.0, float(resets.sum()) - opening)
    errors = [error for client in clients for error in client.errors]
    return Level(
        sessions=sessions,
        steps=len(steps),
        steps_per_s=len(steps) / elapsed,
        p50_ms=_percentile_ms(steps, 50),
        p95_ms=_percentile_ms(steps, 95),
        p99_ms=_percentile_ms(steps, 99),
        errors=len(errors),
        first_error=next(iter(errors), None),
        memory_mb=after,
        memory_growth_mb=after - before if after and before else None,
        resets=len(resets),
        reset_p50_ms=_percentile_ms(resets, 50),
        reset_p95_ms=_percentile_ms(resets, 95),
        reset_share=resetting / (resetting + float(steps.sum())) if len(steps) else None,
    )


def _percentile_ms(seconds: np.ndarray, percent: int) -> float | None:
    return 1000 * float(np.percentile(seconds, percent)) if len(seconds) else None


def _megabytes(process: psutil.Process | None) -> float | None:
    try:
        return process.memory_info().rss / 1e6 if process else None
    except psutil.Error:
        return None
