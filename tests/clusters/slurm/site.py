"""Real Slurm with two nodes, in a network namespace that has no route out.

The thread that asks for it moves into that namespace, and so does whatever it starts. Slurm is told that each
node has four CPUs, and that `n2` has two GPUs, which are links to /dev/null and /dev/zero.
"""

import ctypes
import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.support import wait_until

ADDRESSES = {"n1": "192.0.2.11", "n2": "192.0.2.12"}
_CLONE_NEWNET = 0x40000000
CONFIG = """\
ClusterName=test
SlurmctldHost={host}(192.0.2.1)
SlurmUser=root
AuthInfo=socket={run}/munge
StateSaveLocation={folder}/state
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdSpoolDir={run}/%n
SlurmdPidFile={folder}/%n.pid
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=1000
GresTypes=gpu
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
SchedulerParameters=bf_interval=2,sched_interval=2,batch_sched_delay=0
MessageTimeout=60
NodeName=n1 NodeHostname={host} NodeAddr={n1} Port=17001 CPUs=4 RealMemory=8000
NodeName=n2 NodeHostname={host} NodeAddr={n2} Port=17002 CPUs=4 RealMemory=8000 Gres=gpu:toy:2
PartitionName=main Nodes=n1,n2 Default=YES PriorityTier=1
PartitionName=short Nodes=n1,n2 MaxTime=30 PriorityTier=1
PartitionName=urgent Nodes=n1,n2 PriorityTier=2 PreemptMode=OFF
"""


def slurm(*command):
    done = subprocess.run(command, capture_output=True, text=True, cwd="/")
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def queue(columns="%i"):
    return slurm("squeue", "--noheader", f"--format={columns}").splitlines()


def cancel_all():
    if jobs := queue("%A"):
        slurm("scancel", *jobs)
    wait_until(lambda: not queue(), 90, "the jobs to end")


def hold(*flags):
    """Somebody else's job."""
    return slurm("sbatch", "--parsable", "--output=/dev/null", *flags, "--wrap=sleep 3000")


@contextmanager
def private_network():
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/thread-self/ns/net") as outside:
        assert libc.unshare(_CLONE_NEWNET) == 0, "making a namespace takes root"
        try:
            slurm("ip", "link", "set", "lo", "up")
            for address in ("192.0.2.1", *ADDRESSES.values()):
                slurm("ip", "address", "add", f"{address}/32", "dev", "lo")
            yield
        finally:
            assert libc.setns(outside.fileno(), _CLONE_NEWNET) == 0


@contextmanager
def slurm_site(folder, monkeypatch):
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
    assert shutil.which("slurmctld"), "install slurmctld, slurmd, slurm-client and munge"
    monkeypatch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    with private_network(), tempfile.TemporaryDirectory(dir="/tmp") as run, ExitStack() as running:

        def start(name, *command):
            log = running.enter_context((folder / f"{name}.log").open("w"))
            process = subprocess.Popen(command, stdout=log, stderr=log, cwd=folder)
            running.callback(running.enter_context(process).terminate)

        os.chmod(run, 0o755)  # sockets need a short path, and munged wants one that all can search
        host = socket.gethostname().partition(".")[0]
        (folder / "slurm.conf").write_text(CONFIG.format(host=host, folder=folder, run=run, **ADDRESSES))
        for name, device in {"gpu0": "/dev/null", "gpu1": "/dev/zero"}.items():
            (folder / name).symlink_to(device)  # Slurm passes over a file that is no device
        (folder / "gres.conf").write_text(f"NodeName=n2 Name=gpu Type=toy File={folder}/gpu[0-1]\n")
        slurm("mungekey", "--create", f"--keyfile={run}/key")
        files = (f"--{kind}-file={run}/{kind}" for kind in ("key", "pid", "seed"))
        start("munged", "munged", "--foreground", f"--socket={run}/munge", *files)
        wait_until(Path(run, "munge").exists, 30, "munged")
        start("slurmctld", "slurmctld", "-D")
        for name in ADDRESSES:
            Path(run, name).mkdir()
            start(name, "slurmd", "-D", "-N", name)
        idle = ["sinfo", "--noheader", "--partition=main", "--states=idle", "--responding", "--format=%D"]
        wait_until(lambda: subprocess.run(idle, capture_output=True).stdout.strip() == b"2", 120, "two nodes")
        try:
            yield
        finally:
            cancel_all()
