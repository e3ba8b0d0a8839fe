"""The proxy's HTTP client for the engine: httpx's interface on aiohttp's connections.

Past 20 calls in flight httpx's own pool reconnects for each call, and it scans every connection each time.
"""

from urllib.request import getproxies, proxy_bypass

import aiohttp
import httpx

from rollmark.agents.model.endpoint import ModelEndpoint, auth_headers

CALL_SECONDS = 900
CONNECT_SECONDS = 30
IDLE_SECONDS = 2  # well under the 5 s after which vLLM hangs up, so that no call meets a closing connection


def engine_client(endpoint: ModelEndpoint) -> httpx.AsyncClient:
    headers = auth_headers(endpoint.key)
    transport = _AiohttpTransport(httpx.URL(endpoint.url))
    return httpx.AsyncClient(base_url=endpoint.url, headers=headers, transport=transport, trust_env=False)


class _AiohttpTransport(httpx.AsyncBaseTransport):
    def __init__(self, url: httpx.URL) -> None:
        self._proxy = None if proxy_bypass(url.host) else getproxies().get(url.scheme)
        self._tls = httpx.create_ssl_context()
        self._session: aiohttp.ClientSession | None = None

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        self._session = self._session or aiohttp.ClientSession(  # it must be made on the loop that uses it
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=IDLE_SECONDS, ssl=self._tls),
            timeout=aiohttp.ClientTimeout(total=CALL_SECONDS, sock_connect=CONNECT_SECONDS),
            auto_decompress=False,  # httpx does that
        )
        try:
            async with self._session.request(
                request.method,
                str(request.url),
                headers=request.headers.multi_items(),
                data=request.content,
                proxy=self._proxy,
                allow_redirects=False,
            ) as reply:
                return httpx.Response(reply.status, headers=reply.raw_headers, content=await reply.read())
        except TimeoutError:
            raise httpx.ReadTimeout("no answer in time") from None
        except aiohttp.ClientError as error:
            raise httpx.ConnectError(str(error)) from None

    async def aclose(self) -> None:
        if self._session:
            await self._session.close()
