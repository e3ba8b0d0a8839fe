"""A private clone of a store's branch. It holds the latest commit, and only the files that were asked for.

It is a cache, and may be deleted. Callers hold `lock`.
"""

import os
import shutil
import tempfile
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import IO

from filelock import FileLock

from rollmark.errors import InfraError
from rollmark.history.store.git_remote import NAME, Remote
from rollmark.system.git import GitError, git_output, without_credentials

ANSWER_TIMEOUT = 60
TRANSFER_TIMEOUT = 1800

_TIP, _DRAFT = "refs/store/tip", "refs/store/draft"
_SETTINGS = (
    f"core.hooksPath={os.devnull}",
    "gc.autoDetach=false",  # nothing is left running
    "maintenance.autoDetach=false",
    "http.lowSpeedLimit=1",
    f"http.lowSpeedTime={ANSWER_TIMEOUT}",
)
_FETCH = ("fetch", "--quiet", "--no-tags", "--no-write-fetch-head", "--filter=blob:none")


class Clone:
    """Every method raises InfraError."""

    def __init__(self, remote: Remote, folder: Path) -> None:
        self.remote = remote
        self.folder = folder.absolute()
        self.lock = FileLock(f"{self.folder}.lock")
        self._branch = f"refs/heads/{remote.branch}"

    def remote_tip(self) -> str | None:
        """None only if the remote answers, and has no such branch."""
        if not all((self.folder / part).exists() for part in ("HEAD", "objects", "refs")):
            self._start_again()
        listed = self._git("ls-remote", NAME, self._branch, timeout=ANSWER_TIMEOUT)
        refs = (os.fsdecode(line).split("\t") for line in listed.splitlines())
        return next((commit for commit, ref in refs if ref == self._branch), None)

    def is_at(self, tip: str | None) -> bool:
        return self._local_tip() == (tip or "")

    def fetch(self, tip: str) -> tuple[str, dict[str, str]]:
        """That commit or a later one, and the object id of each of its files."""
        try:
            return self._fetch(tip)
        except InfraError:  # the remote has just answered, so the clone may be damaged
            self._start_again()
            return self._fetch(tip)

    def fetch_objects(self, needed: Collection[str], also: Iterable[str]) -> None:
        """If any that is needed is missing. Git by itself would make a request for each."""
        listed = self._git("cat-file", "--batch-all-objects", "--unordered", "--batch-check=%(objectname)")
        present = set(listed.decode().split())
        if not present.issuperset(needed):
            missing = "".join(f"{one}\n" for one in {*needed, *also} - present).encode()
            self._git("-c", "fetch.negotiationAlgorithm=noop", *_FETCH, "--stdin", NAME, stdin=missing)

    def read(self, objects: Sequence[str]) -> list[bytes]:
        output = self._git("cat-file", "--batch", stdin="".join(f"{one}\n" for one in objects).encode())
        contents, at = [], 0
        for one in objects:
            start = output.index(b"\n", at) + 1
            if not (size := output[at:start].split()[-1]).isdigit():
                raise InfraError(f"{self.folder} lacks the object {one}; delete that folder, and try again")
            contents.append(output[start : start + int(size)])
            at = start + int(size) + 1
        return contents

    def push(self, parent: str | None, files: Mapping[str, bytes | Path | None], message: str) -> None:
        """One commit, in which None removes a file. It is never forced, so the branch must be at `parent`."""
        for stale in self.folder.glob("refs/store/*.lock"):  # left by a git that was killed
            stale.unlink(missing_ok=True)
        with tempfile.TemporaryFile(dir=self.folder) as stream:
            stream.write(f"reset {_DRAFT}\ncommit {_DRAFT}\n".encode())
            stream.write(f"committer Rollmark <rollmark@invalid> {int(time.time())} +0000\n".encode())
            stream.write(_data(f"{message}\n\n[skip ci]\n".encode()))
            stream.write(f"from {parent}\n".encode() if parent else b"")
            for key, content in files.items():
                path = "".join(f"\\{byte:03o}" for byte in os.fsencode(key))
                if content is None:
                    stream.write(f'D "{path}"\n'.encode())
                    continue
                stream.write(f'M 100644 inline "{path}"\n'.encode())
                stream.write(_data(content.read_bytes() if isinstance(content, Path) else content))
            stream.write(b"done\n")
            stream.seek(0)
            self._git("fast-import", "--quiet", "--force", "--done", stdin=stream)
        self._git("push", "--quiet", "--no-thin", "--no-signed", NAME, f"{_DRAFT}:{self._branch}")
        self._git("update-ref", _TIP, _DRAFT)

    def _fetch(self, tip: str) -> tuple[str, dict[str, str]]:
        if not self.is_at(tip):
            self._git(*_FETCH, "--depth=1", NAME, f"+{self._branch}:{_TIP}")
            tip = self._local_tip()
        entries = os.fsdecode(self._git("ls-tree", "-r", "-z", tip)).split("\0")[:-1]
        return tip, {key: about.split()[2] for about, key in (entry.split("\t", 1) for entry in entries)}

    def _local_tip(self) -> str:
        return self._git("for-each-ref", "--format=%(objectname)", _TIP).decode().strip()

    def _start_again(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir(parents=True, exist_ok=True)
        self._git("init", "--quiet", "--bare", "--template=")

    def _git(
        self, *arguments: str, stdin: bytes | IO[bytes] = b"", timeout: float = TRANSFER_TIMEOUT
    ) -> bytes:
        settings = [word for setting in _SETTINGS for word in ("-c", setting)]
        variables = {**self.remote.variables(), "GIT_DIR": str(self.folder)}
        try:
            return git_output(self.folder, *settings, *arguments, env=variables, stdin=stdin, timeout=timeout)
        except GitError as error:
            said = without_credentials(str(error).removeprefix(f"git, in {self.folder}: "))
            raise InfraError(f"the branch {self.remote.branch} of {self.remote.address}: {said}") from None


def _data(content: bytes) -> bytes:
    return b"data %d\n%b\n" % (len(content), content)
