"""A Harbor task's folder, read without Harbor, so that a dry run needs none."""

import hashlib
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rollmark.agents.harbor.config import AgentConfig
from rollmark.errors import UsageError
from rollmark.files.text import read_text

# Harbor's defaults.
VERIFIER_SECONDS = 600.0
BUILD_SECONDS = 600.0
SETUP_SECONDS = 360.0

BACKSTOP_SECONDS = 6 * 3600.0  # for an agent that has no limit of its own
SLACK_SECONDS = 300.0
LONGEST_SECONDS = 365 * 86400.0  # a task may say `inf`, which no timer takes
_BUILD_FILES = ("Dockerfile", "docker-compose.yaml", "docker-compose.yml")


@dataclass(frozen=True)
class Timeouts:
    agent: float | None
    verifier: float
    wall_clock: float  # for the whole trial, in case Harbor itself hangs


@dataclass(frozen=True)
class Task:
    folder: Path
    timeouts: Timeouts
    workdir: str | None
    bubblewrap_lacks: list[str]

    def digest(self) -> str:
        """Changes when any file of the task does."""
        digest = hashlib.sha256()
        for path in sorted(self.folder.rglob("*")):
            if path.is_file() and "__pycache__" not in path.parts:
                with path.open("rb") as file:
                    content = hashlib.file_digest(file, "sha256").digest()
                digest.update(bytes(path.relative_to(self.folder)) + content)
        return digest.hexdigest()[:16]


def resolve_timeout(
    own: float | None, override: float | None, cap: float | None, multiplier: float
) -> float | None:
    """Harbor's rule: the cap clamps the override too, and with nothing to clamp there is no limit."""
    base = override or own
    return None if base is None else min(float(base), cap or float("inf")) * multiplier


def read_task(folder: Path, config: AgentConfig) -> Task:
    path = folder / "task.toml"
    try:
        document = tomllib.loads(read_text(path))
        workdir = document.get("environment", {}).get("workdir")
        timeouts = _timeouts(document, config)
        return Task(folder, timeouts, workdir, list(dict.fromkeys(_bubblewrap_lacks(folder, document))))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path}: not valid TOML: {error}") from None
    except (AttributeError, TypeError, ValueError, RecursionError) as error:
        raise UsageError(f"{path}: a value has the wrong type ({error})") from None


def _timeouts(task: dict[str, Any], config: AgentConfig) -> Timeouts:
    def limits(step: dict[str, Any]) -> tuple[float | None, float]:
        def own(phase: str, default: float | None) -> float | None:
            return step.get(phase, {}).get("timeout_sec", task.get(phase, {}).get("timeout_sec", default))

        agent = own("agent", None), config.harbor_agent_override_timeout, config.harbor_agent_max_timeout
        verifier = config.harbor_verifier_override_timeout, config.harbor_verifier_max_timeout
        return (
            resolve_timeout(*agent, config.multiplier),
            resolve_timeout(own("verifier", VERIFIER_SECONDS), *verifier, config.multiplier) or 0.0,
        )

    build = float(task.get("environment", {}).get("build_timeout_sec", BUILD_SECONDS))
    preparing = (2 * build + SETUP_SECONDS) * config.multiplier  # a verifier may have a sandbox of its own
    working = sum(
        (agent or BACKSTOP_SECONDS) + verifier for agent, verifier in map(limits, task.get("steps") or [{}])
    )
    return Timeouts(*limits({}), wall_clock=min(preparing + working + SLACK_SECONDS, LONGEST_SECONDS))


def _bubblewrap_lacks(folder: Path, task: dict[str, Any]) -> Iterator[str]:
    """What that sandbox cannot give the task. Running it there anyway would earn a false zero."""
    for name in _BUILD_FILES:
        for build_folder in ("environment", "tests"):
            if (folder / build_folder / name).exists():
                yield f"{build_folder}/{name}"
    phases = [
        part.get(phase, {}) for part in [task, *task.get("steps", [])] for phase in ("agent", "verifier")
    ]
    for table in [task.get("environment", {}), *phases, *(phase.get("environment", {}) for phase in phases)]:
        if image := table.get("docker_image"):
            yield f"the image {image}"
        if table.get("allow_internet") or table.get("network_mode", "no-network") != "no-network":
            yield "a network"
        if table.get("gpus") or table.get("tpu"):
            yield "an accelerator"
        if table.get("os", "linux") != "linux":
            yield str(table["os"])
        if table.get("user", "root") not in ("root", 0, "0"):
            yield f"the user {table['user']}"
        for server in table.get("mcp_servers", []):
            if server.get("url"):
                yield f"the MCP server at {server['url']}"
