"""`--out`: what trainers play, as a rollout's folder."""

import asyncio
import itertools
import json
import sys
from typing import TYPE_CHECKING, Any

from rollmark.envs.ends import End
from rollmark.envs.episode import Episode
from rollmark.envs.exact_json import dumps, loads
from rollmark.envs.session import Fault, Reply
from rollmark.envs.spec import EnvSpec, Json
from rollmark.errors import UsageError
from rollmark.system.notes import note_once
from rollmark.trajectories.batch import pack
from rollmark.trajectories.trajectory import STEP_BYTES, Trajectory

if TYPE_CHECKING:
    from rollmark.trajectories.writer import TrajectoryWriter

MAX_EPISODE_BYTES = 64 * 2**20


class FolderRecorder:
    """Episodes are numbered as they end, so that the folder has no gap while it grows."""

    def __init__(self, spec: EnvSpec, writer: "TrajectoryWriter") -> None:
        self.spec = spec.model_copy(update={"max_steps": sys.maxsize})  # the trainer decides when to stop
        self._writer = writer
        self._numbers = itertools.count()
        self._ended: list[Trajectory] = []

    def add(self, trajectory: Trajectory) -> None:
        trajectory.episode = next(self._numbers)
        self._ended.append(trajectory)

    async def write(self) -> None:
        ended, self._ended = self._ended, []
        await asyncio.to_thread(lambda: self._writer.write(pack(ended).masked()))


class SessionRecorder:
    """The episode that one session is in."""

    def __init__(self, recorder: FolderRecorder) -> None:
        self._recorder = recorder
        self._trajectory: Trajectory | None = None
        self._episode: Episode | None = None
        self._size = 0

    def asked(self, kind: str, data: Json) -> None:
        if kind == "reset":
            self.end(End.GAVE_UP)
            task = _storable({key: value for key, value in data.items() if key != "episode_id"})
            has_seed = type(task.get("seed")) is int and abs(task["seed"]) < 2**63
            seed: Any = task.pop("seed") if has_seed else None  # stored as null
            self._trajectory, self._size = Trajectory(0, task, seed), 0
        elif kind == "step" and self._trajectory:
            self._trajectory.failed_action = dumps(_storable(data)).decode()

    def observed(self, kind: str, text: bytes) -> None:
        if not (trajectory := self._trajectory):
            return
        try:
            reply: Reply = {"reward": None, "done": False, **loads(text)["data"]}  # type: ignore[typeddict-item]
            if kind == "reset":
                self._episode = Episode(self._recorder.spec, reply)
            else:
                self._add_step(trajectory, reply)
            trajectory.final_observation = dumps(reply["observation"]).decode()
        except Fault as fault:
            self.end(fault.end, fault.cause)
        except (UsageError, ValueError, KeyError, TypeError) as error:
            self._end_unscored(error)
        self._size += len(text) + STEP_BYTES
        if self._episode and self._episode.end:
            self.end(self._episode.end)
        elif self._size > MAX_EPISODE_BYTES:
            self.end(End.INVALID, "the episode is larger than the 64 MiB that the gateway records")

    def leave(self, lost: str) -> None:
        """The client has gone. A reset that it still waited for, or was refused, is no episode."""
        if self._episode:
            self.end(End.LOST if lost else End.GAVE_UP, lost)
        self._trajectory = None

    def end(self, end: End, cause: str = "") -> None:
        """With no cause it is scored. One that the trainer left before its first step is not kept."""
        trajectory, episode = self._trajectory, self._episode
        if trajectory and episode and not cause and (episode.steps or episode.end):
            try:
                owed = 0.0 if episode.end else episode.finish()
            except UsageError as error:
                self._end_unscored(error)
                return
            if owed:
                trajectory.rewards[-1] += owed
            trajectory.score, trajectory.score_found = episode.score, episode.score_found
            trajectory.failed_action = None
        self._trajectory = self._episode = None
        if trajectory and (cause or trajectory.score is not None):
            trajectory.end, trajectory.error = end, cause or None
            self._recorder.add(trajectory)

    def _add_step(self, trajectory: Trajectory, reply: Reply) -> None:
        assert self._episode and trajectory.final_observation and trajectory.failed_action
        trajectory.rewards.append(self._episode.advance(reply))
        trajectory.observations.append(trajectory.final_observation)
        trajectory.actions.append(trajectory.failed_action)
        trajectory.env_rewards.append(reply["reward"])
        self._size += len(trajectory.failed_action)
        trajectory.failed_action = None

    def _end_unscored(self, error: Exception) -> None:
        note_once("some episodes are recorded with no score; `rollmark inspect` gives the cause")
        self.end(End.INVALID, str(error))


def _storable(data: Json) -> Json:
    """A client may send half a surrogate pair, which no file can hold."""
    return json.loads(json.dumps(data, ensure_ascii=False).encode(errors="replace"))
