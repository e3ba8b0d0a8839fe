"""Our end of the process that runs Harbor. The other end is `isolated.worker`."""

import asyncio
import json
import os
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import rollmark
from rollmark.agents.harbor.install import harbor_python
from rollmark.agents.model.endpoint import KEY_VARIABLE
from rollmark.errors import InfraError
from rollmark.files.logs import end_of
from rollmark.system.children import Child
from rollmark.system.proxies import unproxied

# Our package becomes importable there, but not the packages installed beside it.
_BOOTSTRAP = """
import sys
sys.path.insert(0, sys.argv[1]); import rollmark; del sys.path[0]
from rollmark.agents.harbor.isolated.worker import main; main()
"""
_NO_CALLS_HOME = {
    "HARBOR_TELEMETRY": "off",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_MODE": "PRODUCTION",  # otherwise it loads a .env file
    "HF_HUB_DISABLE_TELEMETRY": "1",
}


class HarborDied(InfraError):
    """A request ended with no answer."""


class HarborRequest:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._writer = writer
        self.finished = asyncio.create_task(_read_all(reader))

    def stop_agent(self) -> None:
        """End the agent's phase now. The verifier still runs."""
        self._writer.write(b"stop\n")

    def cancel(self) -> None:
        with suppress(OSError):
            self._writer.write_eof()


class HarborProcess:
    """It ends with us, however we end: it stops when its sockets close."""

    def __init__(self, folder: str = ".", *, withhold_key: bool = False) -> None:
        """Relative paths start at `folder`. A key that Harbor never gets, it cannot write anywhere."""
        variables = dict(os.environ)
        if withhold_key:
            variables.pop(KEY_VARIABLE, None)
        self._requests: set[HarborRequest] = set()
        variables |= _NO_CALLS_HOME | unproxied(variables, "127.0.0.1")
        command = [harbor_python(), "-I", "-c", _BOOTSTRAP, Path(rollmark.__file__).parents[1]]
        self._control, theirs = socket.socketpair()
        self._log = TemporaryFile()  # noqa: SIM115
        with theirs:
            self._process = Child(command, self._log, cwd=folder, env=variables, stdin=theirs)

    @property
    def running(self) -> bool:
        return self._process.poll() is None

    @asynccontextmanager
    async def request(self, message: dict[str, Any]) -> AsyncIterator[HarborRequest]:
        """When the block ends, so has every process of the request."""
        ours, theirs = socket.socketpair()
        with theirs, suppress(ConnectionError):  # a dead process shows as an empty answer
            socket.send_fds(self._control, [b"."], [theirs.fileno()])
        reader, writer = await asyncio.open_connection(sock=ours)
        writer.write(json.dumps(message).encode() + b"\n")
        request = HarborRequest(reader, writer)
        self._requests.add(request)
        try:
            yield request
        finally:
            request.cancel()
            await asyncio.wait([request.finished])
            writer.close()
            self._requests.remove(request)

    async def answer(self, request: HarborRequest) -> dict[str, Any]:
        try:
            return json.loads(await asyncio.shield(request.finished))
        except ValueError:
            raise HarborDied(
                f"Harbor's process died or ran out of time. {end_of(self._log, 500)}".strip()
            ) from None

    async def ask(self, message: dict[str, Any]) -> dict[str, Any]:
        async with self.request(message) as request:
            return await self.answer(request)

    async def cancel_all(self) -> None:
        """Lets Harbor take its sandboxes down: killing processes would not stop a Docker container."""
        for request in self._requests:
            request.cancel()
        await asyncio.gather(*(request.finished for request in self._requests))

    def close(self) -> None:
        self._control.close()
        self._process.kill()  # requests in flight have their own processes, which clean up
        self._process.wait()
        self._log.close()


async def _read_all(reader: asyncio.StreamReader) -> bytes:
    received = bytearray()
    with suppress(ConnectionError):  # a reset follows the answer if our last line went unread
        while chunk := await reader.read(2**16):
            received += chunk
    return bytes(received)
