"""The bubblewrap command that confines a worker, and with it the env.

It sees the system's programs, Python's packages and the project, all read-only, and a copy of the env's
folder. It has no network, no secrets, and no sight of other processes or of the rest of the home folder.
"""

import os
import shutil
import subprocess
import sys
from enum import StrEnum
from pathlib import Path

import rollmark
from rollmark.audit.branches import HOOK_PREFIX
from rollmark.envs.hosts.interpreter import interpreter_for
from rollmark.envs.spec import EnvSpec
from rollmark.errors import InfraError
from rollmark.system.secrets import without_secrets

MAX_COPIED_BYTES = 32 * 2**20  # a larger file is shared read-only

_ISOLATION = ["--unshare-all", "--unshare-user", "--cap-drop", "ALL", "--die-with-parent", "--new-session"]
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/opt", "/sys", "/nix/store")
_CACHES = (".cache/huggingface/hub", ".cache/huggingface/datasets", "nltk_data")
_NOT_COPIED = (".git", ".rollmark", "__pycache__")


class Confinement(StrEnum):
    ALL = "all"
    FILES = "files"  # the network stays open
    NONE = "none"


def is_confined(spec: EnvSpec, confinement: Confinement) -> bool:
    """An image has its container, and an env at a URL runs elsewhere."""
    return confinement != Confinement.NONE and not (spec.url or spec.image)


def require_bubblewrap() -> None:
    problem = "bubblewrap is not installed (apt install bubblewrap)"
    if shutil.which("bwrap"):
        command = ["bwrap", *_ISOLATION, "--ro-bind", "/", "/", "--proc", "/proc", "true"]
        tried = subprocess.run(command, capture_output=True, text=True)
        if not tried.returncode:
            return
        problem = f"bubblewrap does not work here ({tried.stderr.strip()})"
    raise InfraError(
        f"the env cannot be confined: {problem}. The search sends text from the env's own source, and some "
        "envs execute their actions. Audit the env's image instead, or add --confine none on a machine "
        "that you can throw away."
    )


def command_for(spec: EnvSpec, confinement: Confinement, scratch: Path) -> list[str]:
    """What goes before the worker's own command. It copies the env's folder into `scratch`."""
    command = ["bwrap", *_ISOLATION, "--proc", "/proc", "--dev", "/dev"]
    for folder in _empty_folders():
        command += ["--tmpfs", folder]
    for path in _readable(spec):
        command += ["--ro-bind-try", path, path]
    for private in filter(os.path.exists, ("/etc/shadow", "/etc/gshadow", "/etc/ssh", "/etc/ssl/private")):
        command += ["--tmpfs", private] if os.path.isdir(private) else ["--ro-bind", "/dev/null", private]
    if confinement == Confinement.FILES:
        resolver = os.path.realpath("/etc/resolv.conf")
        command += ["--share-net", "--ro-bind-try", resolver, resolver]
    if spec.path:
        shared = _copy(spec.folder, scratch / "env")
        command += ["--bind", str(scratch / "env"), str(spec.folder)]
        for path in shared:
            command += ["--ro-bind", path, path]
    return [*command, "--dir", os.getcwd(), "--chdir", os.getcwd()]


def variables() -> dict[str, str]:
    """The spec's `env_vars` reach the env by way of the spec."""
    return {**without_secrets(os.environ), "TMPDIR": "/tmp"}


def writable(spec: EnvSpec) -> list[str]:
    return [*_empty_folders(), *([str(spec.folder)] if spec.path else [])]


def written_files(folders: list[str]) -> set[tuple[str, int]]:
    """In the sandbox: each file that an env could have changed, with its time. Caches do not count."""
    files = set()
    for folder in folders:
        for parent, inner, names in os.walk(folder):
            inner[:] = [name for name in inner if _may_hold_state(os.path.join(parent, name))]
            paths = (os.path.join(parent, name) for name in names)
            files |= {(path, os.lstat(path).st_mtime_ns) for path in paths}
    return files


def _may_hold_state(folder: str) -> bool:
    is_a_cache = os.path.basename(folder).startswith(("__pycache__", ".cache", HOOK_PREFIX))
    return not is_a_cache and os.access(folder, os.W_OK)


def _empty_folders() -> list[str]:
    return [folder for folder in ("/tmp", "/var/tmp", str(Path.home())) if folder != "/"]


def _readable(spec: EnvSpec) -> list[str]:
    python = Path(interpreter_for(spec))
    places: list[str | Path] = [
        sys.prefix,
        sys.base_prefix,
        *sys.path,
        Path(rollmark.__file__).parent,
        Path.cwd(),
    ]
    places += [python.parents[1], python.resolve().parents[1], *(Path.home() / cache for cache in _CACHES)]
    places += [part for value in spec.variables().values() for part in value.split(":") if part[:1] == "/"]
    if spec.path:  # it may import from the repository around it
        places += [parent for parent in spec.folder.parents if (parent / ".git").exists()][:1]
    private = (Path.home(), Path("/tmp"), Path("/var/tmp"), Path("/run"), Path("/proc"), Path("/dev"))
    paths = {Path(place).absolute() for place in places}
    safe = [path for path in paths if not any(one.is_relative_to(path) for one in private)]
    outermost = [path for path in safe if not any(parent in safe for parent in path.parents)]
    own = [path for path in outermost if not any(path.is_relative_to(one) for one in _SYSTEM)]
    return [*_SYSTEM, *sorted(str(path) for path in own if not path.is_socket())]


def _copy(folder: Path, to: Path) -> list[str]:
    """Returns what it left out and the env may need: installed packages, and large files."""
    shared = []

    def left_out(parent: str, names: list[str]) -> list[str]:
        skipped = []
        for name in names:
            path = Path(parent, name)
            if path.is_symlink():
                continue
            if name in _NOT_COPIED or not os.access(path, os.R_OK) or not (path.is_dir() or path.is_file()):
                skipped.append(name)
            elif (
                name == "node_modules"
                or (path / "pyvenv.cfg").exists()
                or path.stat().st_size > MAX_COPIED_BYTES
            ):
                skipped.append(name)
                shared.append(str(path))
        return skipped

    shutil.copytree(folder, to, symlinks=True, ignore=left_out)
    return shared
