"""Requests and WebSockets to an env's server: TLS, proxies, credentials, and what a refusal means.

No redirect is followed, since both libraries would carry a header such as X-API-Key to another host.
"""

import ipaddress
import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urljoin, urlsplit

import httpx
from websockets.exceptions import InvalidProxy, InvalidStatus, WebSocketException
from websockets.proxy import get_proxy, parse_proxy
from websockets.uri import parse_uri

from rollmark.envs.exact_json import loads
from rollmark.envs.headers import SPACE_TOKEN, Headers
from rollmark.envs.hosts.websocket import WebSocket
from rollmark.envs.session import MAX_REPLY_BYTES
from rollmark.envs.spec import EnvSpec, Json
from rollmark.errors import InfraError, UsageError

CONNECT_TIMEOUT = 30
STARTING_STATUSES = (206, 429, 502, 503, 504)  # with 206, a gateway may send a page that says so

_KEEP_ALIVE = httpx.Limits(keepalive_expiry=1)  # well before the server hangs up, so that no step is lost
_NOT_TLS = ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE")


class Unreachable(InfraError):
    """No session could be asked for."""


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

    def __init__(self, spec: EnvSpec, url: str | None = None) -> None:
        """`url` is that of a server which we started for the spec."""
        self.url, self._is_space = url or str(spec.url), bool(spec.space)
        self.known_schema: Json | None = None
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
        """For a plain `http://` address it loads no certificates, which would take longer than a request."""
        options: Json = {"verify": self._tls or False, "proxy": self._proxy, "limits": _KEEP_ALIVE}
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

    def schema(self, timeout: float = CONNECT_TIMEOUT) -> Json:
        """What `/schema` says. Empty if the server is up and has none."""
        status, schema = self.request("/schema", timeout=timeout)
        self.known_schema = schema if status == httpx.codes.OK and isinstance(schema, dict) else {}
        return self.known_schema

    def open_socket(self) -> WebSocket:
        with self._explained():
            try:
                return WebSocket(
                    self._socket_url,
                    ssl=self._tls,
                    proxy=self._proxy,
                    additional_headers=self._headers,
                    compression=None if self._is_local else "deflate",
                    open_timeout=CONNECT_TIMEOUT,
                )
            except InvalidStatus as error:
                location = next(iter(error.response.headers.get_all("Location")), None)
                raise self._socket_refusal(error.response.status_code, location) from None

    def parse(self, data: bytes) -> Any:
        """JSON, without any token that the server repeats."""
        if self._variables and self._redactor.whole(data) != data:
            return self._redactor.parsed(loads(data))
        return loads(data)

    def masked(self, data: bytes) -> bytes:
        """The same for a reply that is passed on unparsed."""
        return self._redactor.whole(data) if self._variables else data

    def mask(self, text: str) -> str:
        return self._redactor.text(text)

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
        way = f"{self.url} cannot be reached{' through the proxy' if self._proxy else ''}"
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
