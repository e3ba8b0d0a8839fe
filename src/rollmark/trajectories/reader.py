"""Reads the folder of an env, model or Harbor rollout, and says what is wrong with it."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rollmark.envs.ends import RETRIED
from rollmark.envs.spec import Json
from rollmark.errors import UsageError, did_you_mean
from rollmark.phrasing import count
from rollmark.trajectories.faults import FailedAttempt, read_faults
from rollmark.trajectories.manifest import MANIFEST, ROWS, parse_manifest
from rollmark.trajectories.model_rows import ModelRow, read_rows, row_at, turns_of
from rollmark.trajectories.parts import with_later_columns
from rollmark.trajectories.trajectory import NO_NUMBER

PHASES = ("reset", "step", "policy")
_COLUMNS = ["episode", "task", "seed", "steps", "score", "end", "attempts", "error"]
_STEP_COLUMNS = ["observation", "action", "reward", "env_reward"]
_UNREADABLE = (OSError, ValueError, KeyError, TypeError, pa.ArrowException)


class StoredEpisode(NamedTuple):
    episode: int
    task: str  # as JSON
    seed: int  # for a Harbor trial, which repeat of its task it is
    steps: int  # for a Harbor trial, the model's replies
    score: float | None
    end: str
    attempts: int
    error: str | None
    part: str | None = None  # the Parquet files' name, unless its steps cannot be read

    def reset_arguments(self) -> Json:
        return {"seed": self.seed, **json.loads(self.task)}


@dataclass
class EpisodeSteps:
    """What happened in an episode. Observations, actions and the env's rewards are JSON text."""

    observations: list[str] = field(default_factory=list)
    actions: list[str] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    env_rewards: list[str] = field(default_factory=list)
    final_observation: str | None = None
    failed_action: str | None = None  # the one that a fault answered
    turns: list[tuple[str, str]] = field(default_factory=list)  # a model's chat: the role, and the text


class Rollout:
    """It takes no lock and changes nothing, so the run may still be going."""

    def __init__(self, folder: Path, around: int | None = None) -> None:
        """With `around`, an episode's number, it reads only the parts that hold it, and looks for no gaps."""
        self.folder = folder
        self.damage: list[str] = []
        self.seconds: dict[str, float] = defaultdict(float)  # by phase, over the `timed` episodes
        self.timed = 0
        self._row_offsets: dict[int, int] = {}
        self._score_found = False
        parts = sorted(path.name for path in folder.glob("episodes/part-*.parquet"))
        self.manifest = self._read_manifest(has_episodes=bool(parts) or (folder / ROWS).exists())
        self.settings: Json = self.manifest.get("settings", {})
        self.is_harbor = "env" not in self.settings and not parts and (folder / ROWS).exists()
        self.is_model = str(self.settings.get("policy")).startswith("model:")
        wanted = parts if around is None else [part for part in parts if self._may_hold(part, around)]
        episodes = [episode for part in wanted for episode in self._read_part(part)]
        rows = list(read_rows(folder / ROWS, self.damage))
        episodes = self._trials(rows) if self.is_harbor else self._with_rows(episodes, rows)
        by_number = {one.episode: one for one in episodes}
        if repeated := len(episodes) - len(by_number):
            self.damage.append(f"{repeated:,} of its rows repeat an episode; the last of each is used")
        self.episodes = sorted(by_number.values())
        if parts and not self._score_found:
            self.episodes = [_without_score(one) for one in self.episodes]
        self.retried = self._without_last_attempts(read_faults(folder, self.damage))
        self.gaps = self._find_gaps(parts) if wanted == parts else []

    @cached_property
    def task_names(self) -> dict[str, str]:
        """By the task's JSON, in the order of play. Tasks that would share a name keep their JSON."""
        names = {task: _task_name(task) for task in dict.fromkeys(one.task for one in self.episodes)}
        uses = Counter(names.values())
        return {task: name if uses[name] == 1 else task for task, name in names.items()}

    def name_of(self, arguments: Json) -> str:
        """Also of a task that none of its episodes played."""
        task = _in_one_spelling(arguments)
        return self.task_names.get(task) or _task_name(task)

    def find(self, number: int) -> StoredEpisode:
        for one in self.episodes:
            if one.episode == number:
                return one
        held = f"{self.episodes[0].episode} to {self.episodes[-1].episode}" if self.episodes else "none"
        problem = f"{self.folder} has no episode {number}; it holds {held}"
        raise UsageError("; ".join([problem, *self.damage, *self.gaps]))

    def read(self, episodes: Iterable[StoredEpisode]) -> Iterator[tuple[StoredEpisode, EpisodeSteps]]:
        """In the order in which they are stored, with one part in memory at a time."""
        by_part = defaultdict(list)
        for one in episodes:
            by_part[one.part].append(one)
        for part, wanted in by_part.items():
            found = self._read_steps(part, [one.episode for one in wanted]) if part else {}
            for one in wanted:
                steps = found.pop(one.episode, None) or EpisodeSteps()
                if one.episode in self._row_offsets:
                    steps.turns = turns_of(self.model_row(one))
                yield one, steps

    def model_row(self, episode: StoredEpisode) -> Json:
        return row_at(self.folder / ROWS, self._row_offsets[episode.episode])

    def _read_manifest(self, has_episodes: bool) -> Json:
        path = self.folder / MANIFEST
        if not self.folder.is_dir():
            hint = did_you_mean(self.folder.name, [other.name for other in self.folder.parent.glob("*/")])
            raise UsageError(f"{self.folder}: no such folder{hint}")
        if not has_episodes and not path.exists():
            inner = sorted(self.folder.glob(f"*/{MANIFEST}"), key=lambda one: one.stat().st_mtime)
            hint = f"; the latest inside it is {inner[-1].parent}" if inner else ""
            raise UsageError(f"{self.folder}: not a rollout's folder, since it has no {MANIFEST}{hint}")
        try:
            return parse_manifest(path)
        except (OSError, ValueError):
            self.damage.append(f"{MANIFEST} is {'unreadable' if path.exists() else 'missing'}")
            return {}

    def _may_hold(self, part: str, number: int) -> bool:
        """True for an unreadable part, so that `_read_part` reports it."""
        try:
            table = pq.ParquetFile(self.folder / "episodes" / part).read(["episode", "score_found"])
        except _UNREADABLE:
            return True
        is_older = "score_found" not in table.column_names
        self._score_found |= is_older or bool(pc.any(table["score_found"].fill_null(True)).as_py())
        return bool(pc.any(pc.equal(table["episode"], min(number, 2**63 - 1))).as_py())

    def _read_part(self, part: str) -> list[StoredEpisode]:
        try:
            table = with_later_columns(pq.ParquetFile(self.folder / "episodes" / part).read())
            table.validate(full=True)
            numbers, tasks, seeds, steps, scores, *rest = (table[name].to_pylist() for name in _COLUMNS)
            spellings = {task: _in_one_spelling(json.loads(task)) for task in set(tasks)}
        except _UNREADABLE:
            self.damage.append(f"episodes/{part} is unreadable, so its episodes are left out")
            return []
        self._score_found |= any(found is not False for found in table["score_found"].to_pylist())
        if timed := table.select([f"{phase}_s" for phase in PHASES]).drop_null():
            self.timed += len(timed)
            for phase in PHASES:
                self.seconds[phase] += pc.sum(timed[f"{phase}_s"]).as_py() or 0
        readable = part if self._has_steps(part, dict(zip(numbers, steps, strict=True))) else None
        rows = zip(numbers, map(spellings.get, tasks), seeds, steps, map(_finite, scores), *rest, strict=True)
        return [StoredEpisode._make((*row, readable)) for row in rows]

    def _has_steps(self, part: str, lengths: dict[int, int]) -> bool:
        """Every column is decoded, since a file's footer says nothing of its middle."""
        path, found = self.folder / "steps" / part, Counter[int]()
        try:
            for batch in pq.ParquetFile(path).iter_batches(4096, columns=["episode", *_STEP_COLUMNS]):
                batch.validate(full=True)
                found.update(batch["episode"].to_pylist())
            problem = None if found == Counter(lengths) else "does not hold its episodes' steps"
        except _UNREADABLE:
            problem = "is unreadable" if path.exists() else "is missing"
        if problem:
            self.damage.append(f"steps/{part} {problem}")
        return not problem

    def _read_steps(self, part: str, numbers: list[int]) -> dict[int, EpisodeSteps]:
        def rows_wanted(rows: pa.Table | pa.RecordBatch) -> Any:
            return rows.filter(pc.is_in(rows["episode"], wanted))

        def step_rows() -> Iterator[tuple[Any, ...]]:
            file = pq.ParquetFile(self.folder / "steps" / part)
            for batch in file.iter_batches(4096, columns=["episode", *_STEP_COLUMNS]):
                yield from zip(*(column.to_pylist() for column in rows_wanted(batch).columns), strict=True)

        wanted = pa.array(numbers, pa.int64())
        episodes = with_later_columns(pq.ParquetFile(self.folder / "episodes" / part).read())
        endings = episodes.select(["episode", "final_observation", "failed_action"])
        found = {row.pop("episode"): EpisodeSteps(**row) for row in rows_wanted(endings).to_pylist()}
        for number, observation, action, reward, env_reward in step_rows():
            steps = found[number]
            steps.observations.append(observation)
            steps.actions.append(action)
            steps.rewards.append(reward)
            steps.env_rewards.append(env_reward)
        return found

    def _trials(self, rows: list[ModelRow]) -> list[StoredEpisode]:
        repeats = self.manifest.get("repeats") or max((row.repeat for row in rows), default=0) + 1
        trials = []
        for row in rows:
            number, task = row.task * repeats + row.repeat, _in_one_spelling({"instance_id": row.name})
            ending = _finite(row.reward), row.end, row.attempts, row.error
            trials.append(StoredEpisode(number, task, row.repeat, row.replies, *ending))
            self._row_offsets[number] = row.offset
            self.seconds["trial"] += row.seconds
        self.timed = len(trials)
        return trials

    def _with_rows(self, episodes: list[StoredEpisode], rows: list[ModelRow]) -> list[StoredEpisode]:
        """A model's row has the exact end, where the Parquet file may only have the nearest."""
        self._row_offsets = {row.task: row.offset for row in rows}
        if self.is_model and (absent := sum(one.episode not in self._row_offsets for one in episodes)):
            self.damage.append(f"{ROWS} lacks the model's turns in {absent:,} of the episodes")
        ends = {row.task: row.end for row in rows if row.end not in ("done", "max_steps")}
        return [one._replace(end=ends[one.episode]) if one.episode in ends else one for one in episodes]

    def _without_last_attempts(
        self, faults: Iterable[FailedAttempt]
    ) -> dict[int | None, list[FailedAttempt]]:
        """By episode. The last attempt of one that ended in a fault is the stored episode itself."""
        by_episode = defaultdict(list)
        for fault in faults:
            by_episode[fault.episode].append(fault)
        for one in self.episodes:
            if one.end in RETRIED and by_episode.get(one.episode):
                by_episode[one.episode].pop()
        return dict(by_episode)

    def _find_gaps(self, parts: list[str]) -> list[str]:
        if not self.episodes:
            return ["it holds no episode"]
        first, held = self.settings.get("episode") or 0, len(self.episodes)
        wanted = max(self.manifest.get("episodes") or 0, self.episodes[-1].episode + 1 - first)
        if held < wanted:
            known = "the" if self.manifest.get("episodes") else "at least"
            return [f"it holds {held:,} of {known} {count(wanted, 'episode')} asked for"]
        strays = sorted({path.name for path in self.folder.glob("steps/part-*.parquet")} - set(parts))
        return [f"steps/{part} has no episodes/{part}" for part in strays]


def _without_score(episode: StoredEpisode) -> StoredEpisode:
    return episode if episode.score is None else episode._replace(score=None, error=NO_NUMBER)


def _finite(score: float | None) -> float | None:
    return score if score is not None and math.isfinite(score) else None


def _in_one_spelling(task: Json) -> str:
    return json.dumps(dict(task), sort_keys=True, ensure_ascii=False)


def _task_name(task: str) -> str:
    """It depends on no other task, since it names a series in the history."""
    arguments = json.loads(task)
    if not arguments:
        return "(default)"
    first, *others = arguments.values()
    if isinstance(first, str) and not others:
        return first or task
    return ",".join(
        f"{name}={value if isinstance(value, str) else json.dumps(value)}"
        for name, value in arguments.items()
    )
