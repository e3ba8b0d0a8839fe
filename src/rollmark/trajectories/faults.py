"""The folder's log of every attempt that ended in a fault, so that no retry erases one."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Self

from rollmark.envs.exact_json import dumps
from rollmark.system.secrets import redactor
from rollmark.trajectories.manifest import FAULTS
from rollmark.trajectories.trajectory import Trajectory


class FailedAttempt(NamedTuple):
    """All that it takes to play it again. The task, the actions and the observation are JSON text."""

    end: str
    error: str
    episode: int | None = None  # None if an actor was lost with several
    attempt: int | None = None
    task: str | None = None
    seed: int | None = None
    actions: Sequence[str] = ()  # those that worked
    observation: str | None = None  # the one that `failed_action` was chosen for
    failed_action: str | None = None

    @classmethod
    def of(cls, trajectory: Trajectory) -> Self:
        earlier = [line.decode() for piece in trajectory.pieces for line in piece.actions.splitlines()]
        return cls(
            str(trajectory.end),
            trajectory.error or str(trajectory.end),
            trajectory.episode,
            trajectory.attempts,
            dumps(trajectory.task).decode(),
            trajectory.seed,
            earlier + trajectory.actions,
            trajectory.final_observation,
            trajectory.failed_action,
        )


def append_faults(folder: Path, faults: Sequence[FailedAttempt]) -> None:
    masked = redactor().parsed
    with (folder / FAULTS).open("a", encoding="ascii") as file:
        file.writelines(f"{json.dumps(masked(fault._asdict()))}\n" for fault in faults)


def read_faults(folder: Path, damage: list[str]) -> Iterator[FailedAttempt]:
    """Lines that cannot be read are named in `damage`. An unfinished last one may still be being written."""
    if not (path := folder / FAULTS).exists():
        return
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            try:
                if line.endswith(b"\n"):
                    stored = json.loads(line)
                    yield FailedAttempt(**{name: stored[name] for name in FailedAttempt._fields})
            except (ValueError, KeyError, TypeError):
                damage.append(f"{FAULTS}: line {number} is unreadable")


def drop_unfinished_fault(folder: Path) -> None:
    """What a kill has left of a line would spoil the next one."""
    if (path := folder / FAULTS).exists():
        with path.open("r+b") as file:
            file.truncate(sum(len(line) for line in file if line.endswith(b"\n")))
