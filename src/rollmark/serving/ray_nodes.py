"""The nodes of a Ray cluster. One actor on each holds a forker, and carries its workers' links.

The links travel in Ray's own calls, in batches. So the gateway needs no route to a node, and no node opens a
port: Ray Client's tunnel and the cluster's token are enough.
"""

import asyncio
import itertools
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from rollmark.envs.spec import EnvSpec
from rollmark.errors import InfraError, RollmarkError
from rollmark.files.logs import last_lines
from rollmark.serving.link import Link
from rollmark.serving.nodes import Forkers, Hosting, Node, Nodes
from rollmark.system.deadline import Deadline
from rollmark.system.notes import note

POLL_SECONDS = 5  # that `receive` waits for something to say
SILENCE_SECONDS = 30  # after which an actor counts as lost
SURVEY_SECONDS = 2
NO_NODE_SECONDS = 120
START_SECONDS = 2400  # covers installing packages
READ_BYTES = 2**20

Chunk = tuple[int, bytes]  # a link's number, and its next bytes. Empty ones close it


class NodeActor:
    def __init__(self, spec: EnvSpec) -> None:
        # A cluster's end kills what would remove the workers' files, but removes this folder.
        self._forkers = Forkers(spec, os.environ.get("RAY_TMPDIR"))
        self._writers: dict[int, asyncio.StreamWriter] = {}
        self._readers: set[asyncio.Task[None]] = set()
        self._received: list[Chunk] = []
        self._has_received = asyncio.Event()

    async def arrive(self) -> None:
        """Returns once the actor is up."""

    async def connect(self, number: int, hosting: Hosting) -> str:
        """Why it failed, or else nothing."""
        try:
            connection = await asyncio.to_thread(self._forkers.fork, hosting)
        except (RollmarkError, OSError) as error:
            return str(error)
        reader, self._writers[number] = await asyncio.open_connection(sock=connection, limit=READ_BYTES)
        self._readers.add(task := asyncio.create_task(self._read(number, reader)))
        task.add_done_callback(self._readers.discard)
        return ""

    async def send(self, chunks: list[Chunk]) -> None:
        for number, data in chunks:
            if (writer := self._writers.get(number)) and data:
                writer.write(data)
            elif writer:
                writer.transport.abort()

    async def receive(self) -> list[Chunk]:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._has_received.wait(), POLL_SECONDS)
        self._has_received.clear()
        received, self._received = self._received, []
        return received

    async def close(self) -> None:
        await asyncio.to_thread(self._forkers.close)

    async def _read(self, number: int, reader: asyncio.StreamReader) -> None:
        with suppress(OSError):
            while data := await reader.read(READ_BYTES):
                self._received.append((number, data))
                self._has_received.set()
        self._writers.pop(number).close()
        self._received.append((number, b""))
        self._has_received.set()


class _Transport:
    """What a Link writes to."""

    def __init__(self, number: int, unsent: SimpleQueue[Chunk | None]) -> None:
        self._number, self._unsent = number, unsent

    def write(self, data: bytes) -> None:
        self._unsent.put((self._number, data))

    def abort(self) -> None:
        self._unsent.put((self._number, b""))


class ActorNode(Node):
    """Ray's calls block, so each direction has a thread."""

    def __init__(self, actor: Any, cpus: float) -> None:
        self.actor, self.cpus = actor, cpus
        self.is_lost = False
        self._loop = asyncio.get_running_loop()
        self._links: dict[int, Link] = {}
        self._numbers = itertools.count()
        self._unsent: SimpleQueue[Chunk | None] = SimpleQueue()
        for work in (self._send, self._receive):
            threading.Thread(target=self._until_lost, args=[work], daemon=True).start()

    async def connect(self, link: Link, hosting: Hosting) -> None:
        number = next(self._numbers)
        self._links[number] = link
        link.connection_made(_Transport(number, self._unsent))
        try:
            failure = await asyncio.to_thread(lambda: ray.get(self.actor.connect.remote(number, hosting)))
        except Exception as error:
            failure = f"its node was lost: {last_lines(error):.300}"
        if failure:
            self._links.pop(number, None)
            raise InfraError(failure)

    def lose(self) -> None:
        self.is_lost = True
        self._unsent.put(None)
        self._deliver([(number, b"") for number in self._links])

    def _until_lost(self, work: Callable[[], None]) -> None:
        """After any failed call some bytes may be missing, so no link can go on."""
        with suppress(Exception):  # Ray Client raises gRPC's errors and the built-in ones, beside Ray's
            work()
        with suppress(RuntimeError):  # the loop has ended
            self._loop.call_soon_threadsafe(self.lose)

    def _send(self) -> None:
        while first := self._unsent.get():
            chunks = [first, *(self._unsent.get() for _ in range(self._unsent.qsize()))]
            if None in chunks:
                return
            ray.get(self.actor.send.remote(chunks), timeout=SILENCE_SECONDS)

    def _receive(self) -> None:
        while not self.is_lost:
            chunks = ray.get(self.actor.receive.remote(), timeout=SILENCE_SECONDS)
            self._loop.call_soon_threadsafe(self._deliver, chunks)

    def _deliver(self, chunks: list[Chunk]) -> None:
        for number, data in chunks:
            if number in self._links and data:
                self._links[number].data_received(data)
            elif number in self._links:
                self._links.pop(number).connection_lost(None)


class RayNodes(Nodes):
    """Every node that has CPUs, also one that joins later. A lost actor is started again."""

    def __init__(self, spec: EnvSpec) -> None:
        self._spec = spec
        self._actor_class = ray.remote(num_cpus=0, enable_task_events=False)(NodeActor)
        self._nodes: dict[str, ActorNode] = {}  # by Ray's id
        self._joining: dict[str, asyncio.Task[None]] = {}
        self._surveying: asyncio.Task[None] | None = None
        self._failure = "it has no node with a CPU"
        self._none_left = Deadline(NO_NODE_SECONDS)

    @property
    def alive(self) -> list[Node]:
        return [node for node in self._nodes.values() if not node.is_lost]

    async def start(self) -> None:
        await self._survey()
        await asyncio.gather(*self._joining.values())
        if not self.alive:
            raise InfraError(f"the env cannot be served on this cluster: {self._failure}")
        self._surveying = asyncio.create_task(self._keep_surveying())

    def check(self) -> None:
        if self.alive:
            self._none_left = Deadline(NO_NODE_SECONDS)
        elif self._none_left.passed:
            raise InfraError(f"the Ray cluster was lost: no node has answered for {NO_NODE_SECONDS} s")

    async def close(self) -> None:
        for task in filter(None, [self._surveying, *self._joining.values()]):
            task.cancel()
        await asyncio.gather(*(asyncio.to_thread(_end, node) for node in self._nodes.values()))

    async def _keep_surveying(self) -> None:
        while True:
            await asyncio.sleep(SURVEY_SECONDS)
            with suppress(Exception):  # `check` says when to give up
                await self._survey()

    async def _survey(self) -> None:
        for name, node in list(self._nodes.items()):
            if node.is_lost:
                note(f"the gateway's actor on the node {name:.8} was lost")
                await asyncio.to_thread(_end, self._nodes.pop(name))
        for node in await asyncio.to_thread(ray.nodes):
            name, cpus = node["NodeID"], node["Resources"].get("CPU", 0)
            if node["Alive"] and cpus and name not in self._nodes and name not in self._joining:
                self._joining[name] = asyncio.create_task(self._join(name, cpus))

    async def _join(self, name: str, cpus: float) -> None:
        on_node = self._actor_class.options(
            scheduling_strategy=NodeAffinitySchedulingStrategy(name, soft=False)
        )
        try:
            actor = await asyncio.to_thread(on_node.remote, self._spec)
            async with asyncio.timeout(START_SECONDS):
                await actor.arrive.remote()
            self._nodes[name] = ActorNode(actor, cpus)
        except Exception as error:
            self._failure = f"{last_lines(error):.600}"
        finally:
            del self._joining[name]


def _end(node: ActorNode) -> None:
    with suppress(Exception):  # it may be gone already
        if not node.is_lost:
            ray.get(node.actor.close.remote(), timeout=SILENCE_SECONDS)
    with suppress(Exception):
        ray.kill(node.actor)
