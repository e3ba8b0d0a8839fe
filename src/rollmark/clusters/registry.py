"""Clusters that outlive the command that started them. The files hold tokens, so they are private."""

import json
import re
from dataclasses import asdict
from pathlib import Path

from rollmark.clusters.backend import Cluster
from rollmark.files.atomic import write_atomically
from rollmark.files.home import state_dir

# What Kubernetes, EC2 tags and file systems all accept, with room for the suffixes that KubeRay adds.
NAME = re.compile(r"[a-z](?:[a-z0-9-]{0,38}[a-z0-9])?")


def remember(cluster: Cluster) -> None:
    _folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    path = _folder() / f"{cluster.name}.json"
    write_atomically(path, json.dumps(asdict(cluster)).encode())
    path.chmod(0o600)


def recall(name: str) -> Cluster | None:
    if not NAME.fullmatch(name):
        return None
    try:
        return Cluster(**json.loads((_folder() / f"{name}.json").read_bytes()))
    except (OSError, TypeError, ValueError):
        return None


def forget(name: str) -> None:
    if NAME.fullmatch(name):
        (_folder() / f"{name}.json").unlink(missing_ok=True)


def remembered() -> list[Cluster]:
    return [cluster for path in sorted(_folder().glob("*.json")) if (cluster := recall(path.stem))]


def _folder() -> Path:
    return state_dir() / "clusters"
