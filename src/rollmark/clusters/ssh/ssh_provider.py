"""Shows Ray's launcher and autoscaler the SSH hosts that a cluster has claimed.

Ray's own `local` provider knows one node type, never stops a node, and writes over files in the user's
HOME. This file is uploaded to the head, so it imports only Ray. A contract test pins the private names.
"""

import logging
import os
import subprocess
import threading
from typing import Any

from ray.autoscaler._private.command_runner import SSHCommandRunner, SSHOptions
from ray.autoscaler.node_provider import NodeProvider
from ray.autoscaler.tags import STATUS_UP_TO_DATE, TAG_RAY_NODE_STATUS

Tags = dict[str, str]


class HostsProvider(NodeProvider):
    def __init__(self, provider_config: dict[str, Any], cluster_name: str) -> None:
        super().__init__(provider_config, cluster_name)
        self._running: dict[str, Tags] = dict(provider_config.get("running", {}))
        self._lock = threading.Lock()

    def prepare_for_head_node(self, cluster_config: dict[str, Any]) -> dict[str, Any]:
        up_to_date = {TAG_RAY_NODE_STATUS: STATUS_UP_TO_DATE}
        provider = cluster_config["provider"]
        provider["module"] = "ssh_provider.HostsProvider"
        provider["running"] = {name: {**tags, **up_to_date} for name, tags in self._running.items()}
        provider["key"] = provider["cluster_key"]
        checked = {"StrictHostKeyChecking": "yes", "UserKnownHostsFile": provider["known_hosts"]}
        for host in provider["hosts"].values():  # the head knows neither our aliases nor our jump hosts
            host.update(ssh_name=host["address"], ssh_options={"Port": host["port"], **checked})
        return cluster_config

    def create_node(self, node_config: dict[str, Any], tags: Tags, count: int) -> None:
        with self._lock:
            free = [name for name in node_config["hosts"] if name not in self._running]
            if len(free) < count:
                raise RuntimeError(f"{count} more hosts are wanted, and {len(free)} are free")
            self._running.update({name: dict(tags) for name in free[:count]})

    def terminate_node(self, node_id: str) -> None:
        try:
            _HostRunner(self, node_id).run(self.provider_config["stop_command"], timeout=10)
        except Exception:  # Ray's runner raises several kinds; the host's guard ends the node at the deadline
            logging.getLogger(__name__).warning("Could not stop Ray on %s.", node_id)
        with self._lock:
            self._running.pop(node_id, None)

    def non_terminated_nodes(self, tag_filters: Tags) -> list[str]:
        with self._lock:
            return [name for name, tags in self._running.items() if tag_filters.items() <= tags.items()]

    def is_running(self, node_id: str) -> bool:
        return node_id in self._running

    def is_terminated(self, node_id: str) -> bool:
        return node_id not in self._running

    def node_tags(self, node_id: str) -> Tags:
        return dict(self._running.get(node_id, {}))

    def set_node_tags(self, node_id: str, tags: Tags) -> None:
        with self._lock:
            self._running.get(node_id, {}).update(tags)

    def internal_ip(self, node_id: str) -> str:
        return str(self.provider_config["hosts"][node_id]["address"])

    def external_ip(self, node_id: str) -> str:
        return str(self.provider_config["hosts"][node_id]["ssh_name"])

    def get_command_runner(self, log_prefix: str, node_id: str, *_: Any, **__: Any) -> SSHCommandRunner:
        return _HostRunner(self, node_id)


class _HostRunner(SSHCommandRunner):
    """Ray's runner, kept inside the cluster's folder on the host."""

    def __init__(self, provider: HostsProvider, name: str) -> None:
        config = provider.provider_config
        self._host = config["hosts"][name]
        self._home = os.path.join(config["folder"], "home")
        auth = {"ssh_user": self._host["user"], "ssh_private_key": config["key"]}
        super().__init__(f"{name}: ", name, provider, auth, provider.cluster_name, subprocess, False)
        self.ssh_control_path = None
        self.ssh_options = SSHOptions(config["key"], BatchMode="yes", **self._host["ssh_options"])

    def run(self, cmd: str, **options: Any) -> str:
        return str(super().run(f"{self._host['preamble']}; {cmd}", **options))

    def run_rsync_up(self, source: str, target: str, options: dict[str, Any] | None = None) -> None:
        super().run_rsync_up(source, target.replace("~", self._home, 1), options)
