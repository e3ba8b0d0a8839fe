"""Requests and WebSockets to somebody else's server: TLS, proxies, credentials, and what a refusal means.

No redirect is followed, since both libraries would carry a header such as X-API-Key to another host.
"""

import ipaddress
import socket
import ssl
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any
from urllib.parse import urljoin, urlsplit

import httpx
from websockets.exceptions import ConnectionClosed, InvalidProxy, InvalidStatus, WebSocketException
from websockets.frames import CloseCode
from websockets.proxy import get_proxy, parse_proxy
from websockets.sync.client import ClientConnection, connect
from websockets.uri import parse_uri

from rollmark.envs.exact_json import loads
from rollmark.envs.headers import SPACE_TOKEN, Headers
from rollmark.envs.hosts.plain_http.client import KEEP_ALIVE
from rollmark.envs.hosts.websocket import QUIET, MessageTooBig, NotUpgraded, WebSocket
from rollmark.envs.hosts.wire import (
    CLOSE_TIMEOUT,
    CONNECT_TIMEOUT,
    STARTING_STATUSES,
    SURELY_BUFFERED,
    Socket,
    Unreachable,
)
from rollmark.envs.session import MAX_REPLY_BYTES
from rollmark.envs.spec import EnvSpec, Json
from rollmark.errors import UsageError

_NOT_TLS = ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE")


class Starting(Unreachable):
    """Its gateway answers, and says that the server is not up yet."""


class NoSuchHost(Unreachable):
    pass


class Denied(UsageError):
    """Asking again would not help: the address or the credentials are wrong."""


class NoWebSocket(Denied):
    """Starlette answers 403 both for a route that it lacks and for a client that the app turns away."""


class RemoteServer:
    """Each method tries once. It raises Denied, or Unreachable where another try might succeed."""

    def __init__(self, spec: EnvSpec) -> None:
        self.url, self._is_space = str(spec.url), bool(spec.space)
        self._socket_url = f"ws{self.url.removeprefix('http')}/ws"
        address, headers = parse_uri(self._socket_url), Headers(spec.headers, for_space=self._is_space)
        self._variables, self._headers = headers.variables, headers.filled_in()
        self._redactor = headers.redactor()
        self._is_local = _is_loopback(address.host)
        stays_here = not address.secure and self._is_local
        if self._variables and not (address.secure or stays_here):
            raise Denied(f"{self.url} is plain HTTP, which would expose {self._variables[0]}; use https")
        self._tls = ssl.create_default_context() if address.secure else None
        self._proxy = None if stays_here else _checked_proxy(get_proxy(address))

    def client(self) -> httpx.Client:
        options: Json = {"verify": self._tls or True, "proxy": self._proxy, "limits": KEEP_ALIVE}
        return httpx.Client(base_url=self.url, headers=self._headers, trust_env=False, **options)

    def request(
        self, path: str, body: Json | None = None, timeout: float = CONNECT_TIMEOUT
    ) -> tuple[int, Any]:
        """A GET, or with `body` a POST. Returns the status, and the JSON that came or else None."""
        method, data = "GET" if body is None else "POST", bytearray()
        with (
            self._explained(),
            self.client() as client,
            client.stream(method, path, json=body, timeout=timeout) as response,
        ):
            if refusal := self._refusal(response.status_code, response.headers.get("location"), path):
                raise refusal
            for chunk in response.iter_bytes():
                data += chunk
                if len(data) > MAX_REPLY_BYTES:
                    raise UsageError(f"{self.url}{path} sends over {MAX_REPLY_BYTES // 2**20} MiB")
        try:
            return response.status_code, self.parse(bytes(data))
        except ValueError:
            return response.status_code, None

    def open_socket(self) -> Socket:
        with self._explained():
            try:
                return self._open_through_proxy() if self._proxy else self._open_directly()
            except NotUpgraded as answer:
                raise self._socket_refusal(answer.status, answer.location) from None

    def parse(self, data: bytes) -> Any:
        """JSON, without any token that the server repeats."""
        if self._variables and self._redactor.whole(data) != data:
            return self._redactor.parsed(loads(data))
        return loads(data)

    def mask(self, text: str) -> str:
        return self._redactor.text(text)

    def _open_directly(self) -> Socket:
        options: Json = {"tls": self._tls, "headers": self._headers, "compression": not self._is_local}
        return WebSocket(self._socket_url, CONNECT_TIMEOUT, MAX_REPLY_BYTES, **options)

    def _open_through_proxy(self) -> Socket:
        opening = ExitStack()
        connection = connect(
            self._socket_url,
            ssl=self._tls,
            proxy=self._proxy,
            additional_headers=self._headers,
            open_timeout=CONNECT_TIMEOUT,
            ping_timeout=None,  # a step may block the server's loop, and has its own timeout
            close_timeout=CLOSE_TIMEOUT,
            max_size=MAX_REPLY_BYTES,
            logger=QUIET,
            create_connection=_WithoutRedirects,
        )
        return _ProxiedSocket(opening.enter_context(connection), opening)

    def _socket_refusal(self, status: int, location: str | None) -> Exception:
        if status == 403:
            self.request("/schema")  # raises if every route is closed to us
        elif refusal := self._refusal(status, location, "/ws"):
            return refusal
        if status >= 500:
            return Unreachable(f"{self.url} cannot be reached: /ws answers HTTP {status}")
        problem = f"{self.url} opens no WebSocket at /ws (HTTP {status})"
        if status == 404 and self._is_space:
            return NoWebSocket(
                f"{problem}. There is no such Space, or it is private. {self._what_to_check()}"
            )
        if status == 403:
            problem += f". It has no such route, or refuses access. {self._what_to_check()}"
        return NoWebSocket(problem)

    def _refusal(self, status: int, location: str | None, path: str) -> Exception | None:
        if status in STARTING_STATUSES:
            return Starting(f"{self.url} cannot be reached: it answers HTTP {status}")
        if status in (401, 403):
            return Denied(f"{self.url} refuses access (HTTP {status}). {self._what_to_check()}")
        if status == 407:
            return self._proxy_refusal(status)
        if 300 <= status < 400 and location:
            target = urlsplit(urljoin(self.url + path, location))
            shown = f"{target.scheme}://{target.netloc.rpartition('@')[2]}{target.path.removesuffix(path)}"
            return Denied(
                self.mask(f"{self.url} redirects to {shown}. If that is the env, give it as the URL")
            )
        return None

    def _proxy_refusal(self, status: int) -> Exception:
        problem = f"{self.url} cannot be reached: the proxy answers HTTP {status}"
        if status in (401, 403, 407):
            return Denied(f"{problem}. Check HTTPS_PROXY, HTTP_PROXY and NO_PROXY")
        return Unreachable(problem)

    def _what_to_check(self) -> str:
        if self._variables:
            return f"Check the value of {' and '.join(self._variables)}"
        if self._is_space:
            return f"Set {SPACE_TOKEN}, which is not set on this machine"
        return "To send a token, add to the spec: `headers: {Authorization: Bearer $MY_TOKEN}`"

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, WebSocketException, httpx.HTTPError) as error:
            raise self._explain(error) from None

    def _explain(self, error: Exception) -> Exception:
        if isinstance(error, httpx.ProxyError) and (status := str(error)[:3]).isdigit():
            return self._proxy_refusal(int(status))
        if isinstance(error, WebSocketException) and (response := getattr(error, "response", None)):
            return self._proxy_refusal(response.status_code)
        way = f"{self.url} cannot be reached{' through the proxy' * bool(self._proxy)}"
        cause: BaseException | None = error
        while cause is not None:
            if isinstance(cause, ssl.SSLCertVerificationError):
                return Denied(
                    f"{self.url} has a certificate that is not trusted ({cause.verify_message}). "
                    "For an authority of your own, set SSL_CERT_FILE"
                )
            if isinstance(cause, ssl.SSLError) and getattr(cause, "reason", None) in _NOT_TLS:
                return Denied(f"{self.url} does not speak TLS; its address may start with http://")
            if isinstance(cause, socket.gaierror):
                return NoSuchHost(f"{way}: {cause.strerror}")
            cause = cause.__cause__ or cause.__context__
        return Unreachable(self.mask(f"{way}: {str(error) or type(error).__name__}"))


class _ProxiedSocket:
    """Like our WebSocket, on the library's client, which knows proxies."""

    def __init__(self, connection: ClientConnection, opened: ExitStack) -> None:
        self._connection, self._opened = connection, opened

    def exchange(self, request: bytes, timeout: float) -> bytes:
        try:
            if len(request) <= SURELY_BUFFERED:
                self._connection.send(request, text=True)
            else:
                self._send_within(request, timeout)
            return self._connection.recv(timeout, decode=False)
        except ConnectionClosed as closed:
            if closed.sent and closed.sent.code == CloseCode.MESSAGE_TOO_BIG and not closed.rcvd_then_sent:
                raise MessageTooBig from None
            with suppress(ConnectionClosed, TimeoutError):  # a full server says so, and hangs up at once
                return self._connection.recv(0, decode=False)
            raise ConnectionError(str(closed.rcvd or "the server closed it")) from None

    def answer_pings(self) -> None:
        """The library's own thread does."""

    def close(self) -> None:
        self._opened.close()

    def _send_within(self, request: bytes, timeout: float) -> None:
        """The library's `send` has no timeout, and blocks while the server does not read."""
        late = threading.Event()

        def hang_up() -> None:
            late.set()
            with suppress(OSError):
                self._connection.socket.shutdown(socket.SHUT_RDWR)

        (timer := threading.Timer(timeout, hang_up)).start()
        try:
            self._connection.send(request, text=True)
        finally:
            timer.cancel()
            if late.is_set():
                raise TimeoutError


class _WithoutRedirects(ClientConnection):
    def handshake(self, *arguments: Any, **keywords: Any) -> None:
        try:
            super().handshake(*arguments, **keywords)
        except InvalidStatus as error:  # which `connect` would follow
            location = next(iter(error.response.headers.get_all("Location")), None)
            raise NotUpgraded(error.response.status_code, location) from None


def _checked_proxy(proxy: str | None) -> str | None:
    if proxy is None:
        return None
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    with suppress(InvalidProxy, ValueError):  # their messages hold the proxy's password
        if parse_proxy(proxy).scheme in ("http", "https"):
            return proxy
    raise Denied("write the proxy in HTTPS_PROXY or HTTP_PROXY as http://[USER:PASSWORD@]HOST:PORT")


def _is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return address.is_loopback or address.is_unspecified  # uvicorn prints its address as 0.0.0.0
