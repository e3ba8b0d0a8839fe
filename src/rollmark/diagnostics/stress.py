"""`rollmark stress`: doubles the sessions on one server until it refuses them or fails."""

import threading
import time
from array import array
from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random

import numpy as np
import psutil

from rollmark.envs.actions import Actions
from rollmark.envs.hosts.placement import Host, ServerHost, check_placement, open_host
from rollmark.envs.hosts.wire import ServerFull, Unreachable, WireConnection, allow_sockets
from rollmark.envs.session import Connection, Fault, Session
from rollmark.envs.spec import EnvSpec, Placement
from rollmark.errors import UsageError
from rollmark.metrics import Curve, Line, Metric, report_curve, report_metrics

MAX_SESSIONS = 4096
_STRIDE = 4099  # a prime above MAX_SESSIONS
PERCENTILES = ("p50_ms", "p95_ms", "p99_ms")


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
    memory_mb: float | None  # not known of somebody else's server
    memory_growth_mb: float | None  # while the level ran, its sessions already open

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
    check_placement(spec, placement)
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
            report.levels.append(level := _run_level(spec, actions, connect, process, sessions, seconds))
            on_level(level)
            if not level.held:
                refused = f"no action was accepted. {actions.advice_on_guesses()}".strip()
                report.limit = f"at {sessions} session(s), {level.first_error or refused}"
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
        if top.memory_mb is not None:
            metrics["memory_mb"] = Metric(top.memory_mb, "MB", "lower")
            metrics["memory_growth_mb"] = Metric(top.memory_growth_mb, "MB")
    metrics |= {
        f"sessions_{level.sessions}/steps_per_s": Metric(level.steps_per_s, "steps/s") for level in levels
    }
    report_metrics(metrics)
    x = [level.sessions for level in levels]
    latencies = [Line(name[:3], x, [getattr(level, name) for level in levels]) for name in PERCENTILES]
    report_curve(Curve("step latency", "stress", "sessions", "ms", latencies))
    rate = Line("steps/s", x, [level.steps_per_s for level in levels])
    report_curve(Curve("throughput", "stress", "sessions", "steps/s", [rate]))


def _one_process_of(host: Host) -> tuple[Callable[[], Connection], psutil.Process | None]:
    """A host would queue, or start more servers, and so hide what we are looking for."""
    if host.placement == "embedded":
        return host.connect, psutil.Process()
    server = host.first_server() if isinstance(host, ServerHost) else None
    url = server.url if server else str(host.spec.url)

    def connect() -> Connection:
        try:
            return WireConnection(url, host.spec)
        except ServerFull:
            raise Fault("lost", "the server is full, though it had room before") from None
        except Unreachable as error:
            raise Fault("lost", f"the server cannot be reached: {error}") from None

    return connect, psutil.Process(server.pid) if server else None


class _Client(threading.Thread):
    def __init__(self, spec: EnvSpec, actions: Actions, session: Session, number: int, go: threading.Event):
        super().__init__(daemon=True)
        self._spec, self._actions, self._number, self._go = spec, actions, number, go
        self.session = session
        self.latencies = array("d")
        self.errors: list[str] = []
        self.deadline = 0.0
        self.ready, self.played, self.may_close = threading.Event(), threading.Event(), threading.Event()

    def run(self) -> None:
        random, episode = Random(self._number), self._number
        while not (self._go.is_set() and time.perf_counter() > self.deadline):
            try:
                self._play(episode, random)
            except Fault as fault:
                if fault.end != "invalid_action":  # a refusal is the env at work
                    self.errors.append(f"{fault.end}: {fault}")
                    self.ready.set()
                    self._go.wait()
                    time.sleep(0.05)
            episode += _STRIDE  # no two clients share a seed, and each takes the tasks in turn
        self.played.set()
        self.may_close.wait()
        self.session.close()

    def _play(self, episode: int, random: Random) -> None:
        reply = self.session.reset(self._spec.reset_arguments(episode, 0))
        self.ready.set()
        self._go.wait()
        act = self._actions.random_player(random)
        for _ in range(self._spec.max_steps):
            action, began = act(reply["observation"]), time.perf_counter()
            reply = self.session.step(action)
            self.latencies.append((now := time.perf_counter()) - began)
            if reply["done"] or now > self.deadline:
                return

    def await_event(self, event: threading.Event) -> None:
        while not event.wait(0.1) and self.is_alive():
            if self.session.is_hung():
                self.errors.append("timeout: the env did not answer in time")
                return


def _run_level(
    spec: EnvSpec,
    actions: Actions,
    connect: Callable[[], Connection],
    process: psutil.Process | None,
    sessions: int,
    seconds: float,
) -> Level:
    go = threading.Event()
    clients = [_Client(spec, actions, Session(connect), number, go) for number in range(sessions)]
    for client in clients:
        client.start()
    for client in clients:
        client.await_event(client.ready)
    before, began = _megabytes(process), time.perf_counter()
    for client in clients:
        client.deadline = began + seconds
    go.set()
    for client in clients:
        client.await_event(client.played)
    elapsed, after = time.perf_counter() - began, _megabytes(process)
    for client in clients:
        client.may_close.set()
    for client in clients:
        client.join(spec.step_timeout if client.played.is_set() else 0)
    latencies = np.concatenate([np.array(client.latencies) for client in clients]) * 1000
    errors = [error for client in clients for error in client.errors]
    p50, p95, p99 = np.percentile(latencies, [50, 95, 99]).tolist() if len(latencies) else [None] * 3
    growth = after - before if after and before else None
    rate = len(latencies) / elapsed
    return Level(
        sessions, len(latencies), rate, p50, p95, p99, len(errors), next(iter(errors), None), after, growth
    )


def _megabytes(process: psutil.Process | None) -> float | None:
    try:
        return process.memory_info().rss / 1e6 if process else None
    except psutil.Error:
        return None
