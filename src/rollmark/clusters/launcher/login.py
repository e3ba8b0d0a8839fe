"""Commands on one host, over SSH."""

import re
from dataclasses import dataclass

from rollmark.clusters.programs import ask
from rollmark.errors import InfraError, UsageError
from rollmark.files.logs import last_lines

SSH_TIMEOUT = 90


@dataclass(frozen=True)
class Login:
    """How this machine reaches one host."""

    host: str
    key: str
    known_hosts: str
    user: str | None = None
    port: int | None = None

    def command(self, *arguments: str) -> list[str]:
        options = {
            "User": self.user,
            "Port": self.port,
            "UserKnownHostsFile": f'"{self.known_hosts}"',
            "StrictHostKeyChecking": "accept-new",
            "BatchMode": "yes",
            "IdentitiesOnly": "yes",
            "ControlPath": "none",
            "ConnectTimeout": 10,
            "ServerAliveInterval": 5,
            "ExitOnForwardFailure": "yes",
            "LogLevel": "ERROR",
        }
        flags = [f"-o{name}={value}" for name, value in options.items() if value]
        return ["ssh", "-i", self.key, *flags, *arguments, "--", self.host]

    def run(self, command: str, stdin: str = "") -> str:
        done = ask(self.host, [*self.command(), command], stdin, SSH_TIMEOUT)
        if done.returncode == 0:
            return done.stdout
        reason = last_lines(done.stderr) or f"exit code {done.returncode}"
        ours_to_fix = done.returncode == 127 or re.search("Permission denied|Host key verification", reason)
        raise (UsageError if ours_to_fix else InfraError)(f"{self.host}: {reason}")
