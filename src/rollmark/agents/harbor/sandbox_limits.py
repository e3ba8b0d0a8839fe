"""What the bubblewrap sandbox cannot give a task. Running such a task anyway would earn a false zero."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

_BUILD_FILES = ("Dockerfile", "docker-compose.yaml", "docker-compose.yml")


def unmet_needs(folder: Path, task: dict[str, Any]) -> list[str]:
    """`task` is the content of the folder's task.toml."""
    return list(dict.fromkeys(_needs(folder, task)))


def _needs(folder: Path, task: dict[str, Any]) -> Iterator[str]:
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
