"""Test hosts: each is an sshd in network, PID and mount namespaces of its own.

They hang on a bridge in one more network namespace, which has no route out. This process stays outside,
and reaches them through an ssh ProxyCommand that enters it.
"""

import os
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.clusters.programs import write_program
from tests.support import REPOSITORY, wait_until

PORT = 2222

# Each host has its own /tmp, /var/tmp, /dev/shm and HOME, and sees nothing of the repository but Python.
BOOT = """
set -e
folder=$1 address=$2 repository=$3 python_prefix=$4
read -r _  # until the cable is in
ip link set lo up; ip address add "$address/24" dev eth0; ip link set eth0 up
hostname "host-${address##*.}"
mount -t tmpfs tmpfs /run; mkdir /run/sshd /run/host /run/python
mount --bind "$folder" /run/host; mount --bind "$python_prefix" /run/python
mount -t tmpfs tmpfs /dev/shm
mount --bind /run/host/var-tmp /var/tmp; mount --bind /run/host/tmp /tmp
mkdir -p "$repository"; mount -t tmpfs tmpfs "$repository"
mkdir -p "$python_prefix"; mount --bind /run/python "$python_prefix"
printf '127.0.0.1 localhost\\n%s %s\\n' "$address" "$(hostname)" >/run/hosts
mount --bind /run/hosts /etc/hosts
awk -F: -v OFS=: '$1 == "root" {$2 = "*"; $6 = "/run/host/home"; $7 = "/bin/bash"} 1' /etc/passwd >/run/passwd
mount --bind /run/passwd /etc/passwd
cd /; /usr/sbin/sshd -D -e -f /run/host/sshd_config &
read -r _ || true  # until the test lets go; as PID 1, this shell takes the whole host with it
"""
SSHD_CONFIG = f"""\
Port {PORT}
HostKey /run/host/host_key
PidFile /run/host/ready
PermitRootLogin prohibit-password
PasswordAuthentication no
StrictModes no
UsePAM no
"""


@dataclass
class SshdHost:
    address: str
    folder: Path
    pid: int  # of a process in its network and mount namespaces
    switch: list[str]

    @property
    def name(self):
        return f"root@{self.address}:{PORT}"

    @property
    def home(self):
        return self.folder / "home"

    def link(self, state):
        subprocess.run([*self.switch, "ip", "link", "set", f"cable{self.pid}", state], check=True)

    def commands(self):
        """Of every process on the host, but for sshd and the shell that booted it."""
        found = []
        for process in Path(f"/proc/{self.pid}/root/proc").glob("[0-9]*"):
            try:
                command = (process / "cmdline").read_bytes().replace(b"\0", b" ").decode().strip()
            except OSError:
                continue
            if command and process.name != "1" and not command.startswith("sshd"):
                found.append(command)
        return found

    def is_clean(self):
        return not self.commands() and not list((self.folder / "var-tmp").iterdir())


@dataclass
class Network:
    hosts: list[SshdHost]
    key: Path
    environment: dict[str, str]  # for `--on ssh`


@contextmanager
def sshd_hosts(folder, count):
    assert os.geteuid() == 0, "making namespaces takes root"
    assert Path("/usr/sbin/sshd").exists(), "install openssh-server and rsync"
    key = new_key(folder / "key")
    with ExitStack() as running:
        holder = _hold(running, ["unshare", "--net", "sh", "-c", "read -r _"])
        switch = ["nsenter", f"--net=/proc/{holder.pid}/ns/net"]
        _ip(
            switch,
            "link add name switch type bridge",
            "address add 192.0.2.1/24 dev switch",
            "link set switch up",
        )
        hosts = [_boot(running, folder / f"host{n}", f"192.0.2.{10 + n}", key, switch) for n in range(count)]
        relay = "exec 3<>/dev/tcp/%h/%p || exit; cat <&0 >&3 & exec cat <&3"
        (folder / "ssh_config").write_text(f"ProxyCommand {shlex.join([*switch, 'bash', '-c', relay])}\n")
        ssh = shlex.join([shutil.which("ssh"), "-F", str(folder / "ssh_config")])
        write_program(folder / "bin" / "ssh", f'exec {ssh} "$@"')
        (folder / "home").mkdir()
        environment = {
            "HOME": str(folder / "home"),
            "PATH": f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}",
            "ROLLMARK_SSH_HOSTS": ",".join(host.name for host in hosts),
            "ROLLMARK_SSH_KEY": str(key),
            "ROLLMARK_SSH_PYTHON": sys.executable,
        }
        yield Network(hosts, key, environment)


def new_key(path):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path], check=True)
    return path


def _boot(running, folder, address, key, switch):
    for name in ("home/.ssh", "tmp", "var-tmp"):
        (folder / name).mkdir(parents=True)
    shutil.copy(f"{key}.pub", folder / "home/.ssh/authorized_keys")
    new_key(folder / "host_key")
    (folder / "sshd_config").write_text(SSHD_CONFIG)
    namespaces = ["unshare", "--net", "--pid", "--mount", "--uts", "--fork", "--mount-proc", "--kill-child"]
    boot = ["bash", "-c", BOOT, "boot", folder, address, REPOSITORY, sys.prefix]
    host = _hold(running, [*namespaces, *boot], stderr=running.enter_context((folder / "sshd.log").open("w")))
    cable = f"cable{host.pid}"
    _ip(switch, f"link add name {cable} type veth peer name eth0 netns {host.pid}")
    _ip(switch, f"link set {cable} master switch up")
    host.stdin.write(b"\n")
    host.stdin.flush()
    wait_until(lambda: (folder / "ready").exists() or host.poll() is not None, 30, "sshd")
    assert host.poll() is None, (folder / "sshd.log").read_text()
    return SshdHost(address, folder, host.pid, switch)


def _hold(running, command, **options):
    """Starts a command that makes a network namespace, and lives until its stdin closes."""
    process = running.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, **options))
    ours = os.readlink("/proc/self/ns/net")
    wait_until(lambda: os.readlink(f"/proc/{process.pid}/ns/net") != ours, 10, "a new namespace")
    return process


def _ip(switch, *commands):
    for command in commands:
        subprocess.run([*switch, "ip", *command.split()], check=True)
