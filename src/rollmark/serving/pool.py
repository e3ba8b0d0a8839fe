"""Slots on workers, the queue for them, and the replacement of workers that die or hang."""

import asyncio
import itertools
import json
import math
import time
from collections import Counter
from collections.abc import Coroutine
from dataclasses import dataclass
from functools import partial

from rollmark.envs.ends import End
from rollmark.envs.hosts.interpreter import advice_on_missing_module, tells_of_missing_module
from rollmark.envs.session import Fault
from rollmark.envs.spec import EnvSpec, Json
from rollmark.errors import RollmarkError, UsageError
from rollmark.serving import link
from rollmark.serving.channel import Channel, Full, HungUp
from rollmark.serving.nodes import Hosting, Node, Nodes
from rollmark.system.notes import note

WATCH_SECONDS = 0.25
RESTART_SECONDS = 2  # after a worker has failed to start
STARTS_PER_CPU = 2  # at once


@dataclass(frozen=True)
class PoolSize:
    sessions: int
    processes: int
    queue: int
    queue_seconds: float

    @property
    def per_process(self) -> int:
        return math.ceil(self.sessions / self.processes)


class WorkerHandle:
    def __init__(self, node: Node) -> None:
        self.node = node
        self.link: link.Link
        self.channels: dict[int, Channel] = {}
        self.abandoned: dict[int, Channel] = {}  # they hold no slot, and their calls still run
        self.is_ready = False
        self.is_retired = False  # it holds a hung env, and is ended once its other sessions have ended
        self.start_by = math.inf


class Pool:
    """Each new session goes to the worker that has fewest, so that few share a process."""

    def __init__(self, spec: EnvSpec, nodes: Nodes, size: PoolSize, hosting: Hosting) -> None:
        self.size, self.hosting = size, hosting
        self.facts: Json = {}  # what the workers say of the env
        self.failure = ""  # why the last worker did not start, until one does
        self.active = 0
        self.replaced: Counter[str] = Counter()  # workers, by End
        self._spec, self._nodes = spec, nodes
        self._workers: set[WorkerHandle] = set()
        self._queue: dict[Channel, float] = {}  # in order, with the time at which each is refused
        self._numbers = itertools.count(1)
        self._tasks: set[asyncio.Task[None]] = set()
        self._next_start = 0.0
        self._has_started = self._is_closed = False
        self._refusal = ""

    @property
    def queued(self) -> int:
        return len(self._queue)

    @property
    def ready(self) -> int:
        return sum(worker.is_ready and not worker.is_retired for worker in self._workers)

    async def start(self) -> None:
        """Returns once every worker is ready. Raises if one cannot start."""
        self._spawn(self._watch())
        while self.ready < self.size.processes:
            if self.failure:
                lacks_module = self._spec.path and tells_of_missing_module(self.failure)
                advice = f"\n{advice_on_missing_module(self._spec)}" if lacks_module else ""
                raise UsageError(f"{self._spec.name} did not start: {self.failure}{advice}")
            await asyncio.sleep(0.02)
        self._has_started = True

    def open(self, kind: int, opening: bytes) -> Channel:
        """At once. The channel then waits in the queue, or has failed with Full."""
        channel = Channel(next(self._numbers), kind, opening, self._spec.step_timeout)
        channel.on_closed_in_queue = partial(self._leave_queue, channel)
        self._queue[channel] = time.monotonic() + self.size.queue_seconds
        self._admit()
        if self._refusal or len(self._queue) > self.size.queue:
            self._refuse(channel)
        return channel

    def refuse_all(self, reason: str) -> None:
        """Those in the queue, and those that come later."""
        self._refusal = reason
        for channel in list(self._queue):
            self._refuse(channel)

    def close(self, cause: str) -> None:
        self._is_closed = True
        self.refuse_all(cause)
        for task in self._tasks:
            task.cancel()
        for worker in list(self._workers):
            self._remove(worker, Fault(End.LOST, cause))

    def _leave_queue(self, channel: Channel) -> None:
        del self._queue[channel]

    def _refuse(self, channel: Channel) -> None:
        reason = self._refusal
        if self.failure and not reason:
            reason = f"The env does not start: {self.failure}"
        channel.fail(Full(self.active, self.size.sessions, reason))

    def _admit(self) -> None:
        while self._queue and self.active < self.size.sessions and not self._refusal:
            serving = (one for one in self._workers if one.is_ready and not one.is_retired)
            worker = min(serving, key=lambda one: len(one.channels), default=None)
            if worker is None or len(worker.channels) >= self.size.per_process:
                return
            channel = next(iter(self._queue))
            del self._queue[channel]
            worker.channels[channel.number] = channel
            self.active += 1
            channel.admit(worker.link)

    def _take(self, worker: WorkerHandle, number: int, kind: int, data: bytes) -> None:
        if channel := worker.channels.get(number):
            if kind == link.MESSAGE:
                channel.receive(data)
            elif kind == link.FAULT:
                end, cause = json.loads(data)
                channel.fail(Fault(End(end), cause))
            else:
                self._release(worker, channel, HungUp())
        elif number in worker.abandoned and kind == link.CLOSE:
            del worker.abandoned[number]
        elif kind == link.READY:
            worker.is_ready, self.facts, self.failure = True, json.loads(data), ""
            self._admit()
            self._start_workers()
        elif kind == link.FAULT and not number:
            self._remove(worker, Fault(End.ENV_ERROR, json.loads(data)[1]))

    def _release(self, worker: WorkerHandle, channel: Channel, fault: Fault) -> None:
        del worker.channels[channel.number]
        self.active -= 1
        channel.fail(fault)
        if worker.is_retired and not worker.channels:
            self._remove(worker, fault)
        self._admit()

    def _remove(self, worker: WorkerHandle, fault: Fault) -> None:
        if worker not in self._workers:
            return
        self._workers.remove(worker)
        worker.link.close()
        if worker.is_ready:
            self._retire(worker, fault)
        elif not self._is_closed:
            if self._has_started and fault.cause != self.failure:
                note(f"a process of {self._spec.name} did not start, and is tried again: {fault.cause}")
            self.failure, self._next_start = fault.cause, time.monotonic() + RESTART_SECONDS
        for channel in list(worker.channels.values()):
            self._release(worker, channel, fault)

    def _retire(self, worker: WorkerHandle, fault: Fault) -> None:
        if not (worker.is_retired or self._is_closed):
            worker.is_retired = True
            self.replaced[fault.end] += 1
            note(f"a process of {self._spec.name} is replaced: {fault.cause}")
            self._start_workers()

    def _start_workers(self) -> None:
        if self._is_closed or time.monotonic() < self._next_start:
            return
        kept = [worker for worker in self._workers if not worker.is_retired]
        held = Counter(worker.node for worker in kept)
        starting = Counter(worker.node for worker in kept if not worker.is_ready)
        while self._nodes.alive and held.total() < self.size.processes:
            node = min(self._nodes.alive, key=lambda one: held[one] / one.cpus)
            if starting[node] >= STARTS_PER_CPU * node.cpus:
                return
            held[node] += 1
            starting[node] += 1
            self._workers.add(worker := WorkerHandle(node))
            lost = Fault(End.LOST, "the env's process died, or its node was lost")
            worker.link = link.Link(partial(self._take, worker), partial(self._remove, worker, lost))
            self._spawn(self._connect(worker))

    async def _connect(self, worker: WorkerHandle) -> None:
        try:
            await worker.node.connect(worker.link, self.hosting)
        except (RollmarkError, OSError) as error:
            self._remove(worker, Fault(End.LOST, str(error)))
        worker.start_by = time.monotonic() + self._spec.start_timeout

    async def _watch(self) -> None:
        """One pass over all deadlines costs far less than a timer for each step."""
        while True:
            now = time.monotonic()
            for channel in [one for one, refused_at in self._queue.items() if refused_at < now]:
                self._refuse(channel)
            for worker in list(self._workers):
                if not worker.is_ready and worker.start_by < now:
                    cause = f"it was not ready within {self._spec.start_timeout:g} s (start_timeout)"
                    self._remove(worker, Fault(End.TIMEOUT, cause))
                self._check_calls(worker, now)
            self._start_workers()
            await asyncio.sleep(WATCH_SECONDS)

    def _check_calls(self, worker: WorkerHandle, now: float) -> None:
        """A slow call that its client has left is no reason to replace a process that others can use."""
        for channel in [one for one in worker.channels.values() if one.reply_by < now or one.close_by < now]:
            fault = channel.timeout()
            if now < channel.reply_by < math.inf and self.size.per_process > 1:
                worker.abandoned[channel.number] = channel
            else:
                self._retire(worker, fault)
            self._release(worker, channel, fault)
        for channel in [one for one in worker.abandoned.values() if one.reply_by < now]:
            self._retire(worker, fault := worker.abandoned.pop(channel.number).timeout())
            if not worker.channels:
                self._remove(worker, fault)

    def _spawn(self, work: Coroutine[None, None, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
