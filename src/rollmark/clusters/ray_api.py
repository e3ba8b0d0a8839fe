"""Ray's HTTP API: jobs, nodes and files, through one port.

Ray's own client sets no timeouts, lets variables override its address, and reads logs as text.
"""

import logging
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import httpx
from packaging.version import VERSION_PATTERN

from rollmark.clusters.backend import Endpoint
from rollmark.errors import InfraError, UsageError
from rollmark.files.logs import last_lines
from rollmark.suite.shape import Totals

log = logging.getLogger(__name__)

ANSWER_SECONDS = 15.0
TRANSFER_SECONDS = 600
_LIST_LIMIT = 10_000  # the most that Ray serves
_SCALED_DOWN = re.compile("due to idle|Terminated by autoscaler")  # as each of Ray's autoscalers puts it


class NoAnswer(InfraError):
    """The request may succeed if it is made again."""


@dataclass(frozen=True)
class RayNode:
    id: str
    address: str
    alive: bool
    lost: bool  # dead, and not because the autoscaler found it idle
    cpus: float
    gpus: float
    is_head: bool
    gpu_model: str | None = None  # as Ray names it, such as H100

    def __str__(self) -> str:
        return f"{self.address} ({self.id[:8]})"


def live_totals(nodes: list[RayNode]) -> Totals:
    live = [node for node in nodes if node.alive]
    return Totals(len(live), sum(node.cpus for node in live), sum(node.gpus for node in live))


class RayApi:
    def __init__(self, endpoint: Endpoint) -> None:
        self.url = without_credentials(endpoint.api_url)
        authorization = {"Authorization": f"Bearer {endpoint.token}"} if endpoint.token else {}
        on_loopback = urlsplit(self.url).hostname in ("127.0.0.1", "localhost", "::1")
        self._has_token = bool(endpoint.token)
        self._http = httpx.Client(
            base_url=endpoint.api_url,
            headers={**authorization, **endpoint.headers},
            timeout=ANSWER_SECONDS,
            trust_env=not (on_loopback or endpoint.direct),  # no proxy gets the token of a nearby cluster
            verify=self.url.startswith("https"),
        )

    def close(self) -> None:
        self._http.close()

    def ray_version(self) -> str:
        match self._json("/api/version"):
            case {"ray_version": str(version)} if re.fullmatch(VERSION_PATTERN, version, re.VERBOSE):
                return version
        raise self._not_ray()

    def nodes(self) -> list[RayNode]:
        return [
            RayNode(
                id=node["node_id"],
                address=node["node_ip"],
                alive=node["state"] == "ALIVE",
                lost=node["state"] != "ALIVE" and not _SCALED_DOWN.search(node.get("state_message") or ""),
                cpus=node["resources_total"].get("CPU", 0),
                gpus=node["resources_total"].get("GPU", 0),
                is_head=bool(node.get("is_head_node")),
                gpu_model=(node.get("labels") or {}).get("ray.io/accelerator-type"),
            )
            for node in self._list("nodes")
        ]

    def has_detached(self) -> bool:
        """Whether any actor or placement group outlives its job, apart from Ray's own."""
        actors = self._list("actors", unless_state="DEAD", detail=True)
        if any(one["is_detached"] and not one["name"].startswith("_ray_internal") for one in actors):
            return True
        groups = self._list("placement_groups", unless_state="REMOVED", detail=True)
        return any(group["is_detached"] for group in groups)

    def upload(self, package: bytes, name: str | None = None) -> str:
        """Returns the URI for a runtime env. Jobs that share a name share the unpacked folder."""
        file = f"_ray_pkg_{name or secrets.token_hex(8)}.zip"
        self._request("PUT", f"/api/packages/gcs/{file}", content=package, timeout=TRANSFER_SECONDS)
        return f"gcs://{file}"

    def submit(self, job_id: str, entrypoint: str, runtime_env: dict[str, Any], label: str) -> None:
        job = {"submission_id": job_id, "entrypoint": entrypoint, "runtime_env": runtime_env}
        self._request("POST", "/api/jobs/", json={**job, "metadata": {"rollmark": label}}, timeout=90)

    def job(self, job_id: str) -> dict[str, Any] | None:
        return self._json(f"/api/jobs/{job_id}")

    def job_output(self, job_id: str) -> str:
        return str((self._json(f"/api/jobs/{job_id}/logs") or {}).get("logs", ""))

    def stop(self, job_id: str) -> None:
        self._request("POST", f"/api/jobs/{job_id}/stop", missing_ok=True)

    def read(self, node_id: str, name: str) -> bytes | None:
        """A file under the node's log folder, or None if it is not there."""
        response = self._request("GET", "/api/v0/logs/file", params=_file(node_id, name), missing_ok=True)
        return None if response is None else response.content

    def download(self, node_id: str, name: str, destination: Path) -> None:
        with (
            self._answering(),
            self._http.stream("GET", "/api/v0/logs/file", params=_file(node_id, name)) as got,
        ):
            got.raise_for_status()
            with destination.open("wb") as file:
                file.writelines(got.iter_bytes())

    def _list(self, what: str, unless_state: str | None = None, detail: bool = False) -> list[dict[str, Any]]:
        query: dict[str, Any] = {"limit": _LIST_LIMIT, "detail": detail}
        if unless_state:
            query |= {"filter_keys": "state", "filter_predicates": "!=", "filter_values": unless_state}
        match self._json(f"/api/v0/{what}", params=query):
            case {"data": {"result": {"result": list(found)}}}:
                return found
        raise self._not_ray()

    def _json(self, path: str, **options: Any) -> dict[str, Any] | None:
        response = self._request("GET", path, missing_ok=True, **options)
        try:
            return None if response is None else dict(response.json())
        except (TypeError, ValueError):
            raise self._not_ray() from None

    def _not_ray(self) -> InfraError:
        return InfraError(f"{self.url} answers, but not as a Ray dashboard does")

    def _request(
        self, method: str, path: str, missing_ok: bool = False, **options: Any
    ) -> httpx.Response | None:
        with self._answering():
            response = self._http.request(method, path, **options)
        log.debug("%s %s%s: %s", method, self.url, path, response.status_code)
        if response.is_success:
            return response
        if response.status_code in (401, 403):
            cause = "refused the token" if self._has_token else "wants a token"
            raise UsageError(f"Ray's API at {self.url} {cause}; set RAY_AUTH_TOKEN to the cluster's")
        if missing_ok and (response.status_code == 404 or "file is not found" in response.text):
            return None
        error = NoAnswer if response.status_code >= 500 or response.status_code == 429 else InfraError
        raise error(
            f"Ray's API at {self.url} answered {response.status_code}: {last_lines(response.text):.500}"
        )

    @contextmanager
    def _answering(self) -> Iterator[None]:
        try:
            yield
        except httpx.TimeoutException:
            raise NoAnswer(f"Ray's API at {self.url} did not answer in time") from None
        except httpx.HTTPError as error:
            raise NoAnswer(f"cannot reach Ray's API at {self.url}: {error}") from None


def without_credentials(url: str) -> str:
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2], query="", fragment="").geturl()


def _file(node_id: str, name: str) -> dict[str, Any]:
    # Without lines=-1, Ray silently serves only the last thousand.
    return {"node_id": node_id, "filename": name, "lines": -1, "timeout": TRANSFER_SECONDS}
