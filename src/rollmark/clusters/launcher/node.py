"""Runs on each node that the launcher sets up, as `python3 node.py ACTION ARGUMENT…`.

Whatever a node runs descends from a supervisor here, so it can be ended without `ray stop`, which would
end everybody's Ray. Nothing is installed yet: this needs Linux, the standard library and the modules
that `node_script` packs with it.
"""

from __future__ import annotations

import fcntl
import getpass
import hashlib
import importlib.util
import json
import os
import resource
import shutil
import signal
import site
import subprocess
import sys
import tempfile
import time
import venv
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from rollmark.clusters.launcher.authorized_keys import add_authorized_key, remove_authorized_key
from rollmark.system.processes import adopt_orphans, end_descendants

UPLOADS = ".rollmark-uploads"  # in the node's HOME
STATE = ".rollmark-node"  # likewise
CLAIM = Path("/var/tmp/rollmark-node")  # on an SSH host, holds all of the one cluster that uses it
KNOWN_HOSTS = CLAIM / "known_hosts"  # on the head, the keys of its workers
CLUSTER_KEY = CLAIM / "key"  # on the head, which logs in to its workers with it
AUTHORIZED_LINE = CLAIM / "authorized"  # on a worker, what it added to authorized_keys
FAILURE_BEGINS, FAILURE_ENDS = "--- rollmark: failed ---", "--- rollmark: end ---"

_NOT_MIRRORED = {".ray", "ray_bootstrap_config.yaml", "ray_bootstrap_key.pem", "ray_results", UPLOADS, STATE}


def setup(step: str, command: str) -> None:
    """Once only: a host that the autoscaler gave back may be set up again."""
    done = Path.home() / STATE / f"setup-{step}.done"
    if not done.exists():
        _run(f"setup-{step}", command)
        done.touch()


def start(command: str) -> None:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(65536, most_files), most_files))
    _run("ray", command)


def stop() -> None:
    _end(Path.home() / STATE / "ray.running")


def describe() -> dict[str, object]:
    """What an SSH host has, and who holds it."""
    *_, address, port = os.environ["SSH_CONNECTION"].split()
    gpus = subprocess.getoutput("timeout 30 nvidia-smi --list-gpus").splitlines()
    failure = CLAIM / "home" / STATE / "failure"
    name, expires_at = _lease()
    return {
        "address": address,
        "port": int(port),
        "user": getpass.getuser(),
        "cpus": len(os.sched_getaffinity(0)),
        "gpus": sum(line.startswith("GPU ") for line in gpus),
        "python": sys.executable,
        "python_version": "{}.{}".format(*sys.version_info),
        "has_rsync": bool(shutil.which("rsync")),
        "has_venv": bool(importlib.util.find_spec("ensurepip")),
        "taken": CLAIM.exists() and not _is_abandoned(),
        "cluster": name,
        "seconds_left": expires_at - time.time(),  # the host's clock need not agree with the runner's
        "failure": failure.read_text() if name and failure.exists() else None,
    }


def claim(name: str, seconds: str) -> bool:
    """Takes an SSH host for one cluster, and leaves a guard that gives it back at the deadline.

    The cluster gets a HOME of links to the user's files, since the launcher overwrites some by name.
    """
    if _is_abandoned():
        release(_lease()[0])
    draft = Path(tempfile.mkdtemp(prefix=f"{CLAIM.name}-", dir=CLAIM.parent))
    (draft / "tmp").mkdir()
    (draft / "home").mkdir()
    for entry in Path.home().iterdir():
        if entry.name not in _NOT_MIRRORED:
            (draft / "home" / entry.name).symlink_to(entry)
    (draft / "name").write_text(name)
    (draft / "expires_at").write_text(str(time.time() + float(seconds)))
    try:
        draft.rename(CLAIM)
    except OSError:
        shutil.rmtree(draft)
        return False

    def guard() -> None:
        while (lease := _lease())[0] == name and time.time() < lease[1]:
            time.sleep(1)
        release(name)

    _detach(guard)
    return True


def host_keys(place: str) -> list[str]:
    """The lines for a known_hosts file that are offered at `ADDRESS:PORT`."""
    address, _, port = place.rpartition(":")
    scan = subprocess.run(["ssh-keyscan", "-T", "20", "-p", port, address], capture_output=True, text=True)
    return [line for line in scan.stdout.splitlines() if not line.startswith("#")]


def make_key() -> str:
    """On the head, which its private half never leaves. Returns the public half."""
    command = ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "rollmark", "-f", str(CLUSTER_KEY)]
    subprocess.run(command, check=True, stdin=subprocess.DEVNULL)
    return CLUSTER_KEY.with_suffix(".pub").read_text().strip()


def admit(public_key: str) -> None:
    """On a worker. The key opens nothing once the claim is gone, even if a crash leaves its line behind."""
    # Named after the key, so that workers which share a home folder all add the same line.
    ticket = CLAIM / f"ticket-{hashlib.sha256(public_key.encode()).hexdigest()[:16]}"
    while_claimed = rf"""sh -c 'test -O {ticket} && exec sh -c \"$SSH_ORIGINAL_COMMAND\"'"""
    line = f'restrict,pty,command="{while_claimed}" {public_key}'
    ticket.touch()
    AUTHORIZED_LINE.write_text(line)
    try:
        add_authorized_key(line)
    except OSError as error:
        sys.exit(f"the cluster's key cannot be added to ~/.ssh/authorized_keys: {error.strerror}")


def trust(name: str, workers_as_json: str) -> list[str]:
    """Gives the head its workers' host keys. Returns what would else show only as a worker that never joins.

    Each worker is its user, its `ADDRESS:PORT` and the keys that it offered to the runner.
    """
    if _lease()[0] != name:
        return [f"no longer runs {name}"]
    workers = json.loads(workers_as_json)
    KNOWN_HOSTS.write_text("".join(f"{line}\n" for _, _, lines in workers for line in lines))
    with ThreadPoolExecutor(32) as pool:
        return list(filter(None, pool.map(lambda worker: _login_problem(*worker), workers)))


def _login_problem(user: str, place: str, expected_keys: list[str]) -> str | None:
    if not (offered := host_keys(place)):
        return f"cannot reach {place}"
    if set(offered).isdisjoint(expected_keys):
        return f"finds other host keys at {place} than that worker's own"
    address, _, port = place.rpartition(":")
    options = ["BatchMode=yes", "IdentitiesOnly=yes", "ConnectTimeout=20", "StrictHostKeyChecking=yes"]
    options += [f"UserKnownHostsFile={KNOWN_HOSTS}", f"User={user}", f"Port={port}", "ControlPath=none"]
    command = ["ssh", "-i", str(CLUSTER_KEY), *(f"-o{option}" for option in options), address, "true"]
    login = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if login.returncode:
        return (
            f"cannot log in to {place} with the cluster's key, for which that host's sshd must read "
            f"~/.ssh/authorized_keys: {login.stderr.strip()[-300:]}"
        )
    return None


def renew(name: str, seconds: str) -> bool:
    if _lease()[0] != name:
        return False
    (CLAIM / "renewal").write_text(str(time.time() + float(seconds)))
    (CLAIM / "renewal").replace(CLAIM / "expires_at")
    return True


def release(name: str | None) -> None:
    if _lease()[0] != name:
        return
    with suppress(OSError):  # the head has no such line
        remove_authorized_key(AUTHORIZED_LINE.read_text())
    for marker in (CLAIM / "home" / STATE).glob("*.running"):
        _end(marker)
    with tempfile.TemporaryDirectory(prefix=f"{CLAIM.name}-", dir=CLAIM.parent) as rubbish:
        if _lease()[0] == name:  # the guard and a teardown may both be here
            CLAIM.rename(Path(rubbish, "claim"))


def _lease() -> tuple[str | None, float]:
    """Nobody's, if the folder is another user's."""
    with suppress(OSError):
        if CLAIM.lstat().st_uid == os.getuid():
            return (CLAIM / "name").read_text(), float((CLAIM / "expires_at").read_text())
    return None, 0


def _is_abandoned() -> bool:
    """Its guard was lost in a reboot; or it has no lease, since a last write made the folder again."""
    return CLAIM.exists() and CLAIM.lstat().st_uid == os.getuid() and _lease()[1] < time.time()


def _run(slot: str, command: str) -> None:
    """Returns when the command has ended. What it leaves running lives as long as the slot's marker file."""
    state = Path.home() / STATE
    state.mkdir(exist_ok=True)
    log, marker = state / f"{slot}.log", state / f"{slot}.running"
    _end(marker)
    variables = _environment(state / "venv")
    listening, reporting = os.pipe()
    with marker.open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        _detach(lambda: _supervise(command, variables, log, held.fileno(), reporting))
    os.close(reporting)
    if os.read(listening, 16) != b"0":
        tail = log.read_text(errors="replace").strip().splitlines()[-15:]
        failure = "\n".join([f"this command failed: {command}", *tail])
        (state / "failure").write_text(failure)
        sys.exit(f"{FAILURE_BEGINS}\n{failure}\n{FAILURE_ENDS}")


def _supervise(command: str, variables: dict[str, str], log: Path, marker: int, reporting: int) -> None:
    adopt_orphans()
    with log.open("w") as output:
        shell = subprocess.Popen(
            ["bash", "-ec", command], stdout=output, stderr=output, env=variables, cwd=Path.home()
        )
    with suppress(ChildProcessError):  # none is left
        while True:
            ended, status = os.waitpid(-1, os.WNOHANG)
            if ended == shell.pid:
                os.write(reporting, str(status).encode())
            elif not os.fstat(marker).st_nlink:
                end_descendants()
            elif not ended:
                time.sleep(0.2)


def _end(marker: Path) -> None:
    with suppress(FileNotFoundError), marker.open() as held:
        marker.unlink()
        fcntl.flock(held, fcntl.LOCK_EX)  # its supervisor holds this until it has no descendant


def _detach(work: Callable[[], None]) -> None:
    """Does the work in a process that outlives the SSH session."""
    hang_up = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    if os.fork() == 0:
        try:
            os.setsid()
            signal.signal(signal.SIGHUP, hang_up)
            for stream in range(3):
                os.dup2(os.open(os.devnull, os.O_RDWR), stream)
            work()
        finally:
            os._exit(0)
    signal.signal(signal.SIGHUP, hang_up)


def _environment(folder: Path) -> dict[str, str]:
    """Selects a virtual environment that sees this Python's packages, and installs beside them."""
    links = folder / "lib" / "python{}.{}".format(*sys.version_info) / "site-packages" / "rollmark.pth"
    if not links.exists():
        venv.create(folder, with_pip=True, symlinks=True)
        seen = site.getsitepackages()
        if site.ENABLE_USER_SITE:
            seen.append(site.getusersitepackages())
        lines = [f"import site; site.addsitedir({path!r})" for path in seen]
        links.write_text("\n".join([*lines, str(Path.home() / UPLOADS)]))
    foreign = ("RAY_ADDRESS", "RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH")  # of a Ray that the host already runs
    return {
        **{name: value for name, value in os.environ.items() if name not in foreign},
        "VIRTUAL_ENV": str(folder),
        "PATH": os.pathsep.join([str(folder / "bin"), os.path.dirname(sys.executable), os.environ["PATH"]]),
        "RAY_DEFAULT_PYTHON_VERSION_MATCH_LEVEL": "minor",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",  # Ray reports even that reporting is off
    }


if __name__ == "__main__":
    actions: list[Callable[..., object]] = [
        setup,
        start,
        stop,
        describe,
        claim,
        host_keys,
        make_key,
        admit,
        trust,
        renew,
        release,
    ]
    chosen = next(action for action in actions if action.__name__ == sys.argv[1])
    print(json.dumps(chosen(*sys.argv[2:])))
