"""The manifest's record of the code and the files that a folder's episodes came from."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from rollmark.envs.spec import EnvSpec
from rollmark.errors import UsageError
from rollmark.rollout.resume.files import Folders, digest_of, env_files, stamp_of
from rollmark.rollout.resume.watch import Reading
from rollmark.system.notes import note
from rollmark.trajectories.manifest import MANIFEST, record, recorded

if TYPE_CHECKING:  # actors import this module, and most need no Arrow
    from rollmark.trajectories.writer import TrajectoryWriter

KEY = "sources"
MAX_SHOWN = 5


class Earlier(NamedTuple):
    """What an actor still has to check before it adds to a folder."""

    out: Path
    files: Mapping[str, str | None]
    elsewhere: list[str]  # the files that the driver's machine lacks

    def check(self, folders: Folders, loaded: Iterable[Reading]) -> None:
        """`loaded` is what the policy has just read, as it was loaded."""
        changes = _changes({name: self.files[name] for name in self.elsewhere}, folders)
        changes += [
            f"the policy now reads {folders.path_of(name)}"
            for name, digest in dict(loaded).items()
            if digest and name not in self.files
        ]
        _refuse(self.out, changes)


class Sources:
    """Refuses a folder whose episodes came from other code, and keeps the record ahead of each new part.

    `policy` is the fingerprint of a callable.
    """

    def __init__(
        self, writer: "TrajectoryWriter", spec: EnvSpec, folders: Folders, policy: str | None = None
    ) -> None:
        stored = writer.so_far()
        self._out, self._folders, self._policy = stored.out, folders, policy
        self._files: dict[str, str | None] = {}
        self._saved = False
        self.earlier: Earlier | None = None
        if stored.episodes:  # with none to keep, there is nothing to mix
            self._check(spec)
        code, data = env_files(spec)
        for path in sorted(code | data):
            if (name := folders.name_of(path)) not in self._files:
                self._files[name] = digest_of(path)
        self._guesses = {folders.name_of(path): stamp_of(path) for path in data}
        writer.before_part = self._save
        writer.note_replays()

    def add(self, readings: list[Reading]) -> None:
        for name, digest in sorted(readings, key=lambda reading: reading[1] is not None):
            self._guesses.pop(name, None)
            if name not in self._files or (digest is None and self._files[name]):
                self._files[name], self._saved = digest, False
            elif self._files[name] not in (None, digest):
                raise UsageError(
                    f"{self._folders.path_of(name)} changed during the run, so {self._out} takes no more "
                    "episodes. Restore the file to resume it, or choose another --out."
                )

    def _check(self, spec: EnvSpec) -> None:
        if spec.url or spec.image:
            note(f"the code of {spec.name} cannot be seen from here, so it is taken to be as it was")
        if (before := recorded(self._out, KEY)) is None:
            if spec.path or self._policy:
                note(f"{self._out} does not say which code played its episodes, so it is taken to be this")
            return
        try:
            policy, self._files = before["policy"], dict(before["files"])
        except (KeyError, TypeError, ValueError):
            raise UsageError(f"{self._out / MANIFEST}: not a run's manifest; choose another --out") from None
        inputs = {name: digest for name, digest in self._files.items() if digest}
        elsewhere = {
            name
            for name in inputs
            if not name.startswith(("env:", "policy:")) and not stamp_of(self._folders.path_of(name))
        }
        changes = ["the policy's code, or a value that it holds, has changed"] * (policy != self._policy)
        changes += _changes({name: inputs[name] for name in inputs.keys() - elsewhere}, self._folders)
        _refuse(self._out, changes)
        self.earlier = Earlier(self._out, dict(self._files), sorted(elsewhere))

    def _save(self) -> None:
        """A file that was only guessed to be the env's input is its output if it changes in the run."""
        paths = {name: self._folders.path_of(name) for name in self._guesses}
        self.add([(name, None) for name, path in paths.items() if stamp_of(path) != self._guesses[name]])
        if not self._saved:
            record(self._out, KEY, {"policy": self._policy, "files": self._files})
            self._saved = True


def _changes(files: Mapping[str, str | None], folders: Folders) -> list[str]:
    now = {name: digest_of(folders.path_of(name)) for name in sorted(files)}
    return [
        f"{folders.path_of(name)} {'has changed' if digest else 'is gone'}"
        for name, digest in now.items()
        if digest != files[name]
    ]


def _refuse(out: Path, changes: list[str]) -> None:
    if changes:
        more = [f"and {len(changes) - MAX_SHOWN:,} more"] * (len(changes) > MAX_SHOWN)
        raise UsageError(
            f"{out} holds episodes of other code or data ({'; '.join([*changes[:MAX_SHOWN], *more])}). "
            "Restore that to resume it, or choose another --out."
        )
