"""A Harbor environment on bubblewrap: the host's programs read-only, a private root in memory, no network."""

import asyncio
import json
import shlex
import shutil
import socket
import subprocess
import sys
import tarfile
from contextlib import suppress
from pathlib import Path, PurePosixPath
from tempfile import TemporaryFile
from typing import IO

from harbor.environments.base import BaseEnvironment, ExecResult, transfer_tar_filter
from harbor.environments.capabilities import EnvironmentCapabilities

DEFAULT_WORKDIR = "/app"
MAX_OUTPUT_BYTES = 16 * 2**20  # of one command; the rest is dropped
KILLED = 137

_VARIABLES = {
    "PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    "HOME": "/root",
    "USER": "root",
    "LANG": "C.UTF-8",
}
# Only what programs need to start. The rest of /etc may hold secrets.
_SHARED = ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc/alternatives", "/etc/ld.so.cache"]
_SHARED += ["/etc/os-release", "/etc/terminfo"]
_SET_UP_ROOT = """
mkdir -p /root /tmp /var/tmp /run /logs/agent /logs/verifier /logs/artifacts
echo root:x:0:0:root:/root:/bin/bash > /etc/passwd
echo root:x:0: > /etc/group
echo 127.0.0.1 localhost sandbox > /etc/hosts
"""


class SandboxError(RuntimeError):
    """The sandbox could not start, or is gone."""


def _bwrap(*command: str) -> list[str]:
    options = "--unshare-all --unshare-user --uid 0 --gid 0 --cap-drop ALL --hostname sandbox --as-pid-1"
    options += " --die-with-parent --new-session --proc /proc --dev /dev"
    mounts = [word for path in [*_SHARED, sys.base_prefix] for word in ("--ro-bind-try", path, path)]
    return [shutil.which("bwrap") or "bwrap", *options.split(), *mounts, *command]


class BubblewrapEnvironment(BaseEnvironment):
    """Tasks that it cannot honour never get here: see `rollmark.agents.harbor.tasks`."""

    _process: asyncio.subprocess.Process | None = None

    @staticmethod
    def type() -> str:
        return "bubblewrap"

    @property
    def capabilities(self) -> EnvironmentCapabilities:
        return EnvironmentCapabilities(disable_internet=True)

    @classmethod
    def preflight(cls) -> None:
        if not shutil.which("bwrap"):
            raise SandboxError("bwrap is not installed; on Debian and Ubuntu: apt install bubblewrap")
        tried = subprocess.run(_bwrap("/bin/true"), capture_output=True, text=True)
        if tried.returncode:
            raise SandboxError(f"{tried.stderr.strip()} (bubblewrap needs unprivileged user namespaces)")

    def _validate_definition(self) -> None:
        pass

    @property
    def _workdir(self) -> str:
        return self.task_env_config.workdir or DEFAULT_WORKDIR

    async def start(self, force_build: bool) -> None:
        python = Path(sys.base_prefix, "bin", f"python3.{sys.version_info.minor}")
        init = Path(__file__).with_name("sandbox_init.py").read_text()
        self._control, inside = socket.socketpair()
        with inside:
            self._process = await asyncio.create_subprocess_exec(
                *_bwrap(str(python), "-ISB", "-c", init),
                stdin=inside.fileno(),
                stdout=subprocess.DEVNULL,
                env={},
            )
        await self._run_checked(f"{_SET_UP_ROOT} mkdir -p {shlex.quote(self._workdir)}")
        if self.environment_dir.is_dir():
            await self.upload_dir(self.environment_dir, self._workdir)

    async def stop(self, delete: bool) -> None:
        if self._process:
            self._control.close()
            await self._process.wait()

    async def halt(self) -> None:
        """End every process inside, and keep the files."""
        await self.exec("kill -KILL -1", cwd="/")

    async def exec(
        self,
        command: str,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        if cwd is None:
            # An agent that removes its own folder must still be graded.
            workdir = shlex.quote(self._workdir)
            command = f"cd {workdir} 2>/dev/null\n{command}"
        with TemporaryFile() as stdout, TemporaryFile() as stderr:
            async with asyncio.timeout(timeout_sec or None):
                code = await self._run(command, cwd or "/", self._merge_env(env), None, stdout, stderr)
            return ExecResult(stdout=_text(stdout), stderr=_text(stderr), return_code=code)

    async def upload_file(self, source_path: Path | str, target_path: str) -> None:
        folder = shlex.quote(str(PurePosixPath(target_path).parent))
        target, mode = shlex.quote(target_path), Path(source_path).stat().st_mode & 0o777
        with open(source_path, "rb") as source:
            await self._run_checked(
                f"mkdir -p {folder} && cat > {target} && chmod {mode:o} {target}", stdin=source
            )

    async def upload_dir(self, source_dir: Path | str, target_dir: str) -> None:
        target = shlex.quote(target_dir)
        with TemporaryFile() as archive:
            with tarfile.open(fileobj=archive, mode="w") as tar:
                tar.add(Path(source_dir).resolve(), arcname=".", filter=_writable)
            archive.seek(0)
            await self._run_checked(f"mkdir -p {target} && tar -x --no-same-owner -C {target}", stdin=archive)

    async def download_file(self, source_path: str, target_path: Path | str) -> None:
        Path(target_path).parent.mkdir(parents=True, exist_ok=True)
        with TemporaryFile() as content:
            await self._run_checked(f"cat {shlex.quote(source_path)}", stdout=content)
            content.seek(0)
            with open(target_path, "wb") as target:
                shutil.copyfileobj(content, target)

    async def download_dir(self, source_dir: str, target_dir: Path | str) -> None:
        with TemporaryFile() as archive:
            # tar exits with 1 when a file grows while it is read, as a log does.
            await self._run_checked(f"tar -c -C {shlex.quote(source_dir)} . || [ $? = 1 ]", stdout=archive)
            archive.seek(0)
            with tarfile.open(fileobj=archive) as tar:
                tar.extractall(target_dir, filter=_safe_to_extract)

    async def _run_checked(
        self, command: str, stdin: IO[bytes] | None = None, stdout: IO[bytes] | None = None
    ) -> None:
        with TemporaryFile() as stderr:
            if await self._run(command, "/", None, stdin, stdout or stderr, stderr):
                raise SandboxError(f"{command.strip()} failed in the sandbox: {_text(stderr).strip()}")

    async def _run(
        self,
        command: str,
        cwd: str,
        env: dict[str, str] | None,
        stdin: IO[bytes] | None,
        stdout: IO[bytes],
        stderr: IO[bytes],
    ) -> int:
        """Output goes to files, not pipes, so that a daemon which keeps them open holds nothing up."""
        request = {"command": command, "cwd": cwd, "env": {**_VARIABLES, **(env or {})}}
        ours, theirs = socket.socketpair()
        with theirs, TemporaryFile() as request_file, TemporaryFile() as empty:
            request_file.write(json.dumps(request).encode())
            request_file.seek(0)
            files = [request_file, stdin or empty, stdout, stderr]
            try:
                socket.send_fds(self._control, [b"."], [*(file.fileno() for file in files), theirs.fileno()])
            except OSError:
                raise SandboxError("the sandbox is gone") from None
        reader, writer = await asyncio.open_connection(sock=ours)
        group = b""
        try:
            group = await reader.readline()
            code = await reader.readline()
        except asyncio.CancelledError:
            if group:
                with suppress(SandboxError):
                    await self._run_checked(f"kill -KILL -- -{int(group)}")
            raise
        finally:
            writer.close()
        if not group:
            raise SandboxError("the sandbox could not start a command")
        return int(code or KILLED)


def _text(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read(MAX_OUTPUT_BYTES).decode(errors="replace")


def _writable(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.mode |= 0o200  # the sandbox's root has no capability to override permissions
    return member


def _safe_to_extract(member: tarfile.TarInfo, target: str) -> tarfile.TarInfo | None:
    """Leaves out devices, and links that point out of the folder."""
    try:
        return transfer_tar_filter(member, target)
    except tarfile.FilterError:
        return None
