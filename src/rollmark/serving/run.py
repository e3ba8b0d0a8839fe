"""A gateway's life: it starts the env, listens, drains and ends."""

import asyncio
import gc
import math
import resource
import socket
from collections.abc import Callable
from contextlib import AsyncExitStack, ExitStack

from aiohttp import web

from rollmark.envs.hosts.url import UrlHost
from rollmark.envs.hosts.wire import allow_sockets
from rollmark.envs.spec import EnvSpec
from rollmark.errors import RollmarkError, UsageError
from rollmark.phrasing import count
from rollmark.serving.gateway import SHUTTING_DOWN, Gateway
from rollmark.serving.metrics import Metrics
from rollmark.serving.nodes import Hosting, Nodes
from rollmark.serving.pool import Pool, PoolSize
from rollmark.serving.protocol import data_of
from rollmark.serving.recording import FolderRecorder
from rollmark.serving.session import ServedSession, Service
from rollmark.serving.settings import HTTP_REQUESTS, Settings
from rollmark.serving.sizing import processes_for
from rollmark.system.deadline import Deadline
from rollmark.system.notes import note
from rollmark.system.signals import stop_signals

TICK_SECONDS = 0.25
BACKLOG = 8192
SPARE_FILES = 256


def listen(settings: Settings) -> socket.socket:
    """Before anything is started. The port refuses connections until the env is up."""
    allow_sockets(settings.sessions + settings.queue)
    if (files := resource.getrlimit(resource.RLIMIT_NOFILE)[0]) < settings.sessions + SPARE_FILES:
        raise UsageError(
            f"--sessions {settings.sessions} needs more than {files} open files; see `ulimit -n`"
        )
    listener = socket.socket(socket.AF_INET6 if ":" in settings.host else socket.AF_INET)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((settings.host, settings.port))
    except OSError as error:
        listener.close()
        raise UsageError(f"cannot listen on {settings.host}:{settings.port}: {error.strerror}") from None
    return listener


def serve(
    spec: EnvSpec, settings: Settings, listener: socket.socket, nodes: Nodes, say: Callable[[str], None]
) -> None:
    """Until a signal comes. A second one cuts the draining short."""
    with ExitStack() as cleanup:
        recorder = None
        if settings.out:
            from rollmark.rollout.folder import open_folder

            folder = open_folder(settings.out, spec, {"policy": "a trainer"}, range(0), resume=False)
            recorder = FolderRecorder(spec, writer := cleanup.enter_context(folder))
        asyncio.run(GatewayRun(spec, settings, nodes, recorder).run(listener, say))
        if recorder:
            say(f"Recorded {count(writer.summary().episodes, 'episode')} in {settings.out}")


class GatewayRun:
    def __init__(
        self, spec: EnvSpec, settings: Settings, nodes: Nodes, recorder: FolderRecorder | None
    ) -> None:
        self._spec, self._settings, self._nodes, self._recorder = spec, settings, nodes, recorder
        self._cleanup = AsyncExitStack()
        self._signals = 0

    async def run(self, listener: socket.socket, say: Callable[[str], None]) -> None:
        async with self._cleanup:
            starting = asyncio.create_task(self._start(listener))
            self._on_signals(starting.cancel)
            try:
                gateway, size = await starting
            except asyncio.CancelledError:
                return
            host, port = listener.getsockname()[:2]
            url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
            processes = f"{size.processes:,} {'process' if size.processes == 1 else 'processes'}"
            nodes = f" on {len(self._nodes.alive)} nodes" if len(self._nodes.alive) > 1 else ""
            say(
                f"Serving {self._spec.name} at {url}: {count(size.sessions, 'session')} in {processes}{nodes}"
            )
            try:
                while not self._signals:
                    gateway.close_idle()
                    await self._tick()
                await self._drain(gateway, say)
            finally:
                gateway.dismiss_all()

    def _on_signals(self, cancel_start: Callable[[], object]) -> None:
        def count_signal() -> None:
            self._signals += 1
            cancel_start()

        for number in stop_signals():
            asyncio.get_running_loop().add_signal_handler(number, count_signal)

    async def _start(self, listener: socket.socket) -> tuple[Gateway, PoolSize]:
        spec, settings = self._spec, self._settings
        if self._recorder:
            self._cleanup.push_async_callback(self._recorder.write)
        self._cleanup.push_async_callback(self._nodes.close)
        await self._nodes.start()
        one_process = PoolSize(HTTP_REQUESTS, 1, settings.queue, settings.queue_seconds)
        request_pool = await self._start_pool(one_process, Hosting(relayed=bool(spec.url or spec.image)))
        if request_pool.facts.get("needs_relay"):
            request_pool.close("")
            request_pool = await self._start_pool(one_process, Hosting(relayed=True))
        size = await self._size(request_pool)
        own_files = bool(spec.path) and request_pool.facts.get("sessions") == 1
        pool = await self._start_pool(size, Hosting(request_pool.hosting.relayed, own_files))
        await self._try_a_session(pool)
        gateway = Gateway(Service(spec, pool, Metrics(pool), self._recorder), request_pool, settings)
        runner = web.AppRunner(gateway.app, access_log=None, shutdown_timeout=3, handler_cancellation=False)
        await runner.setup()
        self._cleanup.push_async_callback(runner.cleanup)
        await web.SockSite(runner, listener, backlog=BACKLOG).start()
        gc.freeze()
        return gateway, size

    async def _start_pool(self, size: PoolSize, hosting: Hosting) -> Pool:
        pool = Pool(self._spec, self._nodes, size, hosting)
        self._cleanup.callback(pool.close, SHUTTING_DOWN)
        await pool.start()
        return pool

    async def _size(self, first: Pool) -> PoolSize:
        settings, sessions = self._settings, self._settings.sessions
        if self._spec.url:
            with UrlHost(self._spec) as host:
                sessions = max(1, await asyncio.to_thread(host.room, sessions))
            if sessions < settings.sessions:
                note(f"{self._spec.url} admits {count(sessions, 'session')}, so further clients queue")
        cpus = [node.cpus for node in self._nodes.alive]
        processes = processes_for(sessions, settings.processes, first.facts, cpus)
        return PoolSize(sessions, processes, settings.queue, settings.queue_seconds)

    async def _try_a_session(self, pool: Pool) -> None:
        """A constructor that raises is told now, and not by each client."""
        service = Service(self._spec, pool, Metrics(pool), None)
        session = ServedSession(service, "/ws", {"target": "/ws", "headers": []})
        error = data_of(await session.answer({"type": "state"}))
        session.close()
        if error.get("code") == "FACTORY_ERROR" or "end" in error:
            raise RollmarkError(
                f"{self._spec.name} opens no session: {error['message']}. `rollmark check` shows the cause"
            )
        while pool.active:
            await asyncio.sleep(0.01)

    async def _drain(self, gateway: Gateway, say: Callable[[str], None]) -> None:
        deadline = Deadline(self._settings.drain_seconds)
        gateway.drain()
        await self._tick()
        if gateway.clients:
            waiting = count(gateway.clients, "session")
            say(
                f"Waiting up to {math.ceil(deadline.left)} s for {waiting} to end. Ctrl-C again ends them now"
            )
        while gateway.clients and self._signals < 2 and not deadline.passed:
            gateway.drain()
            await self._tick()

    async def _tick(self) -> None:
        await asyncio.sleep(TICK_SECONDS)
        self._nodes.check()
        if self._recorder:
            await self._recorder.write()
