"""The routes, who may use them, and the draining."""

import hmac
import json
import time
from urllib.parse import urlsplit

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST

from rollmark.envs.ends import End
from rollmark.envs.session import MAX_ACTION_BYTES, Fault
from rollmark.envs.spec import Json
from rollmark.serving import link
from rollmark.serving.channel import Full, HungUp
from rollmark.serving.client import Client, accept
from rollmark.serving.mcp import NamedSessions
from rollmark.serving.pool import Pool
from rollmark.serving.protocol import error_reply, parse
from rollmark.serving.session import ServedSession, Service
from rollmark.serving.settings import Settings, is_loopback
from rollmark.serving.stream import Stream
from rollmark.system.secrets import mask

SHUTTING_DOWN = "The gateway is shutting down."
_HOP_BY_HOP = {"connection", "content-length", "content-encoding", "keep-alive", "transfer-encoding"}


class Gateway:
    def __init__(self, service: Service, request_pool: Pool, settings: Settings) -> None:
        """HTTP requests have their own pool, since OpenEnv makes an env for each, beside any session's."""
        self._service, self._request_pool, self._settings = service, request_pool, settings
        self._clients: set[Client] = set()
        self._named = NamedSessions(service)
        self.app = web.Application(client_max_size=MAX_ACTION_BYTES)
        self.app.router.add_route("*", "/{path:.*}", self._handle)

    @property
    def clients(self) -> int:
        return len(self._clients) + len(self._named)

    def close_idle(self) -> None:
        seconds = self._settings.idle_seconds
        cause, since = f"the session was idle for {seconds:g} s (--idle)", time.monotonic() - seconds
        idle = [one for one in self._clients if one.session.used_at < since and not one.session.is_busy]
        for client in idle:
            client.dismiss(cause)
        self._service.metrics.events["idle"] += len(idle) + self._named.close_idle(seconds, cause)

    def drain(self) -> None:
        """Lets episodes go on, and nothing else. It is called until no client is left."""
        self._service.metrics.is_draining = True
        self._service.pool.refuse_all(SHUTTING_DOWN)
        for client in self._clients:
            if not client.session.is_in_episode:
                client.dismiss(SHUTTING_DOWN)

    def dismiss_all(self) -> None:
        for client in self._clients:
            client.dismiss(SHUTTING_DOWN)
        self._named.close_idle(0, SHUTTING_DOWN)

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        if request.path == "/health" and request.method in ("GET", "HEAD"):
            return self._health(request)
        if refusal := self._refusal(request):
            return refusal
        if request.path == "/metrics":
            headers = {"Content-Type": CONTENT_TYPE_LATEST}
            return web.Response(body=self._service.metrics.text(), headers=headers)
        if request.headers.get("Upgrade", "").lower() == "websocket":
            if request.path in ("/ws", "/mcp"):
                return await self._serve_session(request)
            return await self._serve_stream(request)
        body = await request.read()
        is_mcp = request.path == "/mcp" and request.method == "POST"
        if is_mcp and (reply := await self._named.answer(parse(body), self._head(request))):
            return web.Response(body=reply, content_type="application/json")
        return await self._forward(request, body)

    def _refusal(self, request: web.Request) -> web.Response | None:
        if token := self._settings.token:
            scheme, _, given = request.headers.get("Authorization", "").partition(" ")
            is_right = hmac.compare_digest(given.strip().encode(errors="replace"), token.encode())
            if not (is_right and scheme.lower() == "bearer"):
                return _detail(401, "send the header `Authorization: Bearer TOKEN`")
        elif (origin := request.headers.get("Origin")) and not _is_local_origin(origin):
            return _detail(403, "a web page of another site may not use this gateway")
        return None

    def _health(self, request: web.Request) -> web.Response:
        """A probe needs no token, but learns only the status without one."""
        status, reason = self._service.metrics.health()
        said = {"status": status}
        if reason and not self._refusal(request):
            said["reason"] = mask(reason)
        return _json(503 if status == "unhealthy" else 200, said)

    async def _serve_session(self, request: web.Request) -> web.WebSocketResponse:
        peer = await accept(request)
        name = request.query.get("session_id") if request.path == "/ws" else None
        if name:
            session = self._named.attach(name)
        else:
            session = ServedSession(self._service, request.path, self._head(request))
        if isinstance(session, str):
            await peer.send_str(error_reply("/ws", "SESSION_ERROR", session).decode())
            await peer.close()
            return peer
        client = Client(request, peer, session, self._settings.rate)
        try:
            await self._serve_client(client)
        finally:
            if name:
                self._named.detach(name, client.lost)
            else:
                session.close(client.lost)
        await client.hang_up()
        return peer

    async def _serve_stream(self, request: web.Request) -> web.StreamResponse:
        """The handshake waits for the app, since only the app knows whether it has such a socket."""
        channel = self._service.pool.open(link.STREAM, link.pack_http(self._head(request), b""))
        try:
            stream = Stream(request.path, channel, await channel.opened(self._service.spec.reset_timeout))
            peer = await accept(request)
            await self._serve_client(client := Client(request, peer, stream, self._settings.rate))
        except HungUp:
            return web.Response(status=403)
        except Fault as fault:
            return self._failure(fault)
        finally:
            channel.close()
        await client.hang_up()
        return peer

    async def _serve_client(self, client: Client) -> None:
        self._clients.add(client)
        try:
            await client.run()
        finally:
            self._clients.remove(client)

    async def _forward(self, request: web.Request, body: bytes) -> web.Response:
        metrics, began = self._service.metrics, time.monotonic()
        head = self._head(request)
        head["headers"].append(["content-length", str(len(body))])
        channel = self._request_pool.open(link.REQUEST, link.pack_http(head, body))
        try:
            response, *_ = await channel.opened(self._service.spec.reset_timeout)
        except Fault as fault:
            return self._failure(fault)
        finally:
            channel.close()
        head, body = link.unpack_http(response)
        metrics.answered("http", time.monotonic() - began)
        headers = [(name, value) for name, value in head["headers"] if name.lower() not in _HOP_BY_HOP]
        return web.Response(status=head["status"], headers=headers, body=body)

    def _failure(self, fault: Fault) -> web.Response:
        if isinstance(fault, Full):
            return _detail(429, fault.cause)
        self._service.metrics.faults[fault.end] += 1
        return _detail(504 if fault.end == End.TIMEOUT else 502, fault.cause)

    def _head(self, request: web.Request) -> Json:
        """The env does not get the gateway's token, and is not asked to compress."""
        withheld = {*_HOP_BY_HOP, "accept-encoding"}
        if self._settings.token:
            withheld.add("authorization")
        pairs = (
            [name.decode("latin-1").lower(), value.decode("latin-1")] for name, value in request.raw_headers
        )
        headers = [pair for pair in pairs if pair[0] not in withheld]
        return {"method": request.method, "target": request.raw_path, "headers": headers}


def _is_local_origin(origin: str) -> bool:
    try:
        return is_loopback(urlsplit(origin).hostname)
    except ValueError:
        return False


def _detail(status: int, text: str) -> web.Response:
    return _json(status, {"detail": text})


def _json(status: int, body: Json) -> web.Response:
    """As compact as a stock server's."""
    text = json.dumps(body, separators=(",", ":"))
    return web.Response(status=status, body=text.encode(), content_type="application/json")
