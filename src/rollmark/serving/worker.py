"""One process of an env: an ASGI server whose only client is the gateway. It runs on the env's interpreter.

`source` names the app. It holds a `folder` and an `app`, or `gym`, or `relay`.
"""

from __future__ import annotations

import asyncio
import gc
import json
import os
import re
import socket
import sys
import traceback
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from importlib import import_module
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from rollmark.envs.hosts import openenv_private
from rollmark.envs.hosts.app_loader import import_app, import_openenv
from rollmark.serving import link, own_files
from rollmark.serving.session_thread import SessionThread
from rollmark.system.processes import descendants, read_proc

CLOSE_SECONDS = 2  # for the sessions that are open when the link closes
_DISCONNECT = {"type": "websocket.disconnect", "code": 1000}

Json = dict[str, Any]


class AsgiServer:
    def __init__(self, max_reply_bytes: int) -> None:
        self._max_reply_bytes = max_reply_bytes
        self._app: Callable[..., Awaitable[None]]
        self._state: Json = {}  # what the app's lifespan yields
        self._inboxes: dict[int, asyncio.Queue[Json]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._lost = asyncio.Event()
        self._link = link.Link(self._take, self._lost.set)

    async def run(self, connection: socket.socket, source: Json, loaded: tuple[Any, Json] | str) -> None:
        await asyncio.get_running_loop().create_connection(lambda: self._link, sock=connection)
        async with AsyncExitStack() as cleanup:
            if isinstance(loaded, str):
                self._send_fault(0, "env_error", loaded)
            else:
                self._app, facts = loaded
                try:
                    await self._start(cleanup)
                except (Exception, SystemExit) as error:
                    self._send_fault(0, "env_error", _describe(error, source))
                else:
                    facts["fit_in_memory"] = _processes_that_fit()
                    self._link.send(0, link.READY, json.dumps(facts).encode())
            await self._lost.wait()
            for inbox in self._inboxes.values():
                inbox.put_nowait(_DISCONNECT)
            if self._tasks:
                await asyncio.wait(self._tasks, timeout=CLOSE_SECONDS)

    async def _start(self, cleanup: AsyncExitStack) -> None:
        if router := getattr(self._app, "router", None):
            self._state = await cleanup.enter_async_context(router.lifespan_context(self._app)) or {}
        gc.freeze()

    def _take(self, channel: int, kind: int, data: bytes) -> None:
        if kind in (link.OPEN, link.STREAM, link.REQUEST):
            head, body = link.unpack_http(data)
            first = "http.request" if kind == link.REQUEST else "websocket.connect"
            self._inboxes[channel] = asyncio.Queue()
            self._inboxes[channel].put_nowait({"type": first, "body": body})
            task = asyncio.create_task(self._serve(channel, kind, head))
            self._tasks.add(task)  # a loop holds its tasks only weakly
            task.add_done_callback(self._tasks.discard)
        elif inbox := self._inboxes.get(channel):
            is_text = kind == link.MESSAGE
            inbox.put_nowait({"type": "websocket.receive", "text": data.decode()} if is_text else _DISCONNECT)

    async def _serve(self, channel: int, kind: int, head: Json) -> None:
        try:
            if kind == link.REQUEST:
                await self._serve_request(channel, head)
            else:
                await self._serve_socket(channel, kind, head)
        except Exception:
            traceback.print_exc()
        finally:
            del self._inboxes[channel]
            self._link.send(channel, link.CLOSE)

    async def _serve_socket(self, channel: int, kind: int, head: Json) -> None:
        async def send(message: Json) -> None:
            if message["type"] == "websocket.send":
                self._reply(channel, message.get("bytes") or message["text"].encode())
            elif message["type"] == "websocket.accept" and kind == link.STREAM:
                self._reply(channel, b"")
            elif message["type"] == "rollmark.fault":  # from a relay
                self._send_fault(channel, message["end"], message["cause"])

        scope = self._scope(head, type="websocket", scheme="ws", subprotocols=[])
        await self._app(scope, self._inboxes[channel].get, send)

    async def _serve_request(self, channel: int, head: Json) -> None:
        response: Json = {}
        chunks: list[bytes] = []
        inbox = self._inboxes[channel]

        async def receive() -> Json:
            message = await inbox.get()
            return {"type": "http.disconnect"} if message is _DISCONNECT else message

        async def send(message: Json) -> None:
            if message["type"] == "http.response.start":
                headers = [[part.decode("latin-1") for part in pair] for pair in message.get("headers", [])]
                response.update(status=message["status"], headers=headers)
            elif message["type"] == "http.response.body":
                chunks.append(message.get("body", b""))
                if not message.get("more_body") or sum(map(len, chunks)) > self._max_reply_bytes:
                    self._reply(channel, link.pack_http(response, b"".join(chunks)))
                    chunks.clear()

        await self._app(self._scope(head, type="http", scheme="http", method=head["method"]), receive, send)

    def _scope(self, head: Json, **fields: Any) -> Json:
        path, _, query = head["target"].partition("?")
        return {
            "asgi": {"version": "3.0"},
            "http_version": "1.1",
            "path": unquote(path),
            "raw_path": path.encode(errors="replace"),
            "root_path": "",
            "query_string": query.encode(errors="replace"),
            "headers": [tuple(part.encode("latin-1") for part in pair) for pair in head["headers"]],
            "client": ("127.0.0.1", 0),
            "server": ("127.0.0.1", 0),
            "state": dict(self._state),
            **fields,
        }

    def _reply(self, channel: int, data: bytes) -> None:
        if len(data) > self._max_reply_bytes:
            cause = f"a reply is larger than the limit of {self._max_reply_bytes // 2**20} MiB"
            self._send_fault(channel, "env_error", cause)
        else:
            self._link.send(channel, link.MESSAGE, data)

    def _send_fault(self, channel: int, end: str, cause: str) -> None:
        self._link.send(channel, link.FAULT, json.dumps([end, cause]).encode())


def import_libraries(source: Json) -> None:
    """In the forker."""
    if "relay" in source:
        import_module("rollmark.serving.relay")
    elif "gym" in source:
        import_module("rollmark.envs.hosts.gym_app.app")
    elif not Path(source["folder"], "openenv", "__init__.py").is_file():  # the env's own copy comes first
        import_openenv()


def serve(source: Json, connection: socket.socket, scratch: str | None) -> None:
    """The app is imported before a loop runs, since it may call `asyncio.run` as it is."""
    if sys.platform == "linux":
        # A thread that is woken then waits its turn. Or it would run at once, only to find the GIL taken.
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    loaded: tuple[Any, Json] | str
    try:
        if scratch:
            source = _with_own_files(source, Path(scratch))
        loaded = _load(source)
    except (Exception, SystemExit) as error:
        loaded = _describe(error, source)

    async def run() -> None:
        await AsgiServer(source["max_reply_bytes"]).run(connection, source, loaded)

    asyncio.run(run())


def _with_own_files(source: Json, scratch: Path) -> Json:
    own_files.use_temp_folder(scratch / "tmp")
    if "folder" not in source:
        return source
    os.chdir(copy := own_files.copy_in_place(Path(source["folder"]), scratch / "root"))
    return {**source, "folder": str(copy)}


def _load(source: Json) -> tuple[Any, Json]:
    """The app, and what the gateway needs to know of it."""
    if "relay" in source:
        return import_module("rollmark.serving.relay").load()
    if "gym" in source:
        app = import_module("rollmark.envs.hosts.gym_app.app").served_app()
    else:
        app = import_app(Path(source["folder"]), source["app"])
    parts = None
    with suppress(ImportError):  # an interpreter without OpenEnv
        parts = openenv_private.take_apart(app)
    if parts is None:
        return None, {"needs_relay": True}
    openenv_private.admit_every_session(app)
    if parts.single_threaded:
        return app, {"sessions": 1}
    openenv_private.use_session_threads(SessionThread)
    return app, {} if parts.concurrent else {"sessions": 1}


def _processes_that_fit() -> int | None:
    """How many more like this one the machine's free memory holds. Only Linux says."""
    usage = b"".join(read_proc(pid, "smaps_rollup") for pid in {os.getpid(), *descendants()})
    if not (own := sum(map(int, re.findall(rb"Private_Dirty: +(\d+)", usage)))):
        return None
    free = re.search(r"MemAvailable: +(\d+)", Path("/proc/meminfo").read_text())
    return int(free[1]) // own if free else None


def _describe(error: BaseException, source: Json) -> str:
    from rollmark.envs.replies import describe_exception

    if hasattr(error, "exit_code"):  # one of ours, which says it all
        return str(error)
    described = describe_exception(error, source.get("folder", ""))
    return described.partition(f" ({__file__}:")[0]
