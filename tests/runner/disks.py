"""Disks that can really fill: each is a small tmpfs, in a mount namespace that ends with the test."""

import os
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest


class Namespace:
    def __init__(self, pid):
        self._pid = pid

    def command(self, *words, cwd="/"):
        enter = ["nsenter", f"--target={self._pid}", "--user", "--mount", "--preserve-credentials"]
        return [*enter, "env", f"--chdir={cwd}", *map(str, words)]

    def seen(self, path):
        """Where this process finds a path of the namespace."""
        return Path(f"/proc/{self._pid}/root{path}")

    def mount(self, folder, kibibytes):
        folder.mkdir(exist_ok=True)
        subprocess.run(
            self.command("mount", "-t", "tmpfs", "-o", f"size={kibibytes}k", "none", folder), check=True
        )

    def remount(self, folder, mode):
        subprocess.run(self.command("mount", "-o", f"remount,bind,{mode}", folder), check=True)

    def fill(self, folder):
        with suppress(OSError), self.seen(folder / "filler").open("ab", buffering=0) as file:
            while True:
                file.write(bytes(2**20))

    def free(self, folder):
        self.seen(folder / "filler").unlink()


@contextmanager
def namespace():
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", "echo; exec cat"]
    if not os.path.exists("/proc/self/ns/mnt"):
        pytest.skip("needs Linux")
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("this machine allows no mount namespace")
        yield Namespace(holder.pid)
