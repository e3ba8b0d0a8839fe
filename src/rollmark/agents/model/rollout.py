"""`rollmark rollout --policy model:NAME`: the usual Parquet files, and beside them each episode's tokens."""

import threading
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pyarrow.parquet

from rollmark.agents.model.capture import CaptureProxy
from rollmark.agents.model.endpoint import (
    HOW_TO_GET_TOOLS,
    ModelEndpoint,
    OutageWait,
    probe_endpoint,
    require_tools,
)
from rollmark.agents.model.episode import play_with_model
from rollmark.agents.model.tools import EnvTools
from rollmark.agents.results import ResultsFile
from rollmark.agents.rows import Ending, Row, Transcript, make_row
from rollmark.envs.actions import Actions
from rollmark.envs.ends import CRASHES, RETRIED, End
from rollmark.envs.episode import was_truncated
from rollmark.envs.hosts.placement import check_placement, open_host, with_counted_split
from rollmark.envs.session import Fault
from rollmark.envs.spec import EnvSpec, Placement
from rollmark.errors import RollmarkError
from rollmark.metrics import Metric, report_metrics, report_note
from rollmark.phrasing import count
from rollmark.rollout.actors.player import AttemptResult, Player
from rollmark.rollout.actors.pool import run_episodes
from rollmark.rollout.env_player import import_limit
from rollmark.rollout.folder import open_folder
from rollmark.rollout.progress import progress_bar
from rollmark.system.notes import note
from rollmark.system.secrets import mask
from rollmark.trajectories.batch import pack
from rollmark.trajectories.faults import FailedAttempt
from rollmark.trajectories.trajectory import Trajectory, new_trajectory
from rollmark.trajectories.writer import Summary

USEFUL_SLOTS = 32
# Episodes that start together stay in step, and then each call waits for the proxy to get through them all.
SECONDS_BETWEEN_STARTS = 0.01


def run_model_rollout(
    spec: EnvSpec,
    *,
    model: str,
    model_url: str,
    episodes: int,
    out: Path,
    resume: bool = False,
    first_episode: int = 0,
    evaluation: bool = False,
    allow_param_fixes: bool = False,
    seed: int = 0,
    placement: Placement | None = None,
    concurrency: int | None = None,
    connect: Callable[[], object] = lambda: None,
) -> Summary:
    """With `resume`, it plays those of the episodes that `out` does not hold yet.

    If there are any, it calls `connect`, after which this process must be a Ray driver.
    """
    check_placement(spec, placement)
    spec = with_counted_split(spec)
    endpoint = probe_endpoint(model_url, model, evaluation=evaluation, allow_param_fixes=allow_param_fixes)
    if not spec.prompt.reply_as:
        require_tools(endpoint)
    settings = {"policy": f"model:{endpoint.model}", "seed": seed, **endpoint.settings()}
    numbers = range(first_episode, first_episode + episodes)
    with open_folder(out, spec, settings, numbers, resume=resume) as writer:
        # A row is written before its Parquet, so the Parquet files say which episodes are whole.
        missing = set(writer.missing(numbers))
        rows = ResultsFile(
            out, keep=lambda row: row["_ng_task_index"] in numbers and row["_ng_task_index"] not in missing
        )
        if missing:
            connect()
        with progress_bar(episodes, episodes - len(missing)) as advance:

            def sink(played: list[tuple[Trajectory, Row]]) -> None:
                rows.append([row for _, row in played])
                writer.write(pack([trajectory for trajectory, _ in played]).masked())
                advance(len(played))

            if missing:
                run_episodes(
                    ModelPlayer(spec, endpoint, placement, seed),
                    sorted(missing),
                    sink,
                    concurrency=concurrency,
                    on_start=writer.start_clock,
                    on_faults=writer.write_faults,
                )
        if speed := rows.tokens_per_s():
            report_metrics({"tokens_per_s": Metric(speed, "tokens/s", "higher")})
        summary = writer.summary()
        rows.note_param_fixes()
        _check_idle_episodes(spec, rows, out)
        return summary


def _check_idle_episodes(spec: EnvSpec, rows: ResultsFile, out: Path) -> None:
    """An episode in which the model took no step has a score, but one that says nothing of how it plays."""
    played = pyarrow.parquet.read_table(out / "episodes", columns=["episode", "steps"]).to_pydict()
    steps = dict(zip(played["episode"], played["steps"], strict=True))
    asked = [one for one in rows.results.values() if one.reward is not None and one.output_tokens]
    if not (idle := [one for one in asked if not steps.get(one.task)]):
        return
    text = f"the model took no step in {len(idle):,} of {count(len(asked), 'episode')}"
    if len(idle) == len(asked):
        usual = "the env refused each reply" if spec.prompt.reply_as else "it made no valid tool call"
        cause = next((one.error for one in idle if one.error), usual)
        problem = f"{text}, so there is no score to report: {cause}. Its replies are in {rows.path}."
        if spec.prompt.reply_as:
            raise RollmarkError(problem)
        raise RollmarkError(
            f"{problem} To take plain text as the action, {spec.how_to_add('prompt: {reply_as: FIELD}')}. "
            f"If it did call tools, the engine's parser does not suit it. {HOW_TO_GET_TOOLS}"
        )
    note(f"{text}; the mean includes them")
    report_note(f"{text.capitalize()}; score_mean includes them.")


class ModelPlayer(Player):
    cpus = 0  # it mostly waits for the engine

    def __init__(
        self, spec: EnvSpec, endpoint: ModelEndpoint, placement: Placement | None, seed: int
    ) -> None:
        self._spec, self._endpoint, self._placement, self._seed = spec, endpoint, placement, seed
        self.open_limit = import_limit(spec, placement)

    def open(self) -> None:
        self._host = open_host(self._spec, self._placement)
        self._actions = Actions(self._spec, self._host.schema())
        self._proxy = CaptureProxy(self._endpoint)
        self._starting = threading.Lock()
        self._wait_for_engine = OutageWait(self._endpoint)
        self._host.enter_folder()

    def useful_slots(self) -> int:
        return self._host.room(USEFUL_SLOTS)

    def play(self, episode: int, attempt: int) -> AttemptResult:
        trajectory = new_trajectory(self._spec, episode, self._seed, attempt)
        with self._starting:
            time.sleep(SECONDS_BETWEEN_STARTS)
        with (
            closing(self._host.session()) as session,
            closing(self._proxy.session(self._spec.max_steps)) as capture,
        ):
            try:
                env = EnvTools(self._spec, self._actions, session, trajectory)
                began = time.perf_counter()
                ending = play_with_model(env, capture, self._endpoint.model, env.opening())
                trajectory.policy_s = time.perf_counter() - began - (trajectory.step_s or 0)
                trajectory.end = _end_of(ending, env)
            except Fault as fault:
                ending, trajectory.end = Ending(fault.end, error=fault.cause), fault.end
            result = self._result(trajectory, ending, capture.transcript())
        if ending.end is End.ENGINE_ERROR:
            self._wait_for_engine()
        return AttemptResult(result, retry=ending.end in RETRIED)

    def fault_of(self, result: tuple[Trajectory, Row]) -> FailedAttempt:
        trajectory, _ = result
        return FailedAttempt.of(trajectory)

    def close(self) -> None:
        self._host.close()
        self._proxy.close()

    def give_up(self, episode: int, attempts: int, end: End, cause: str) -> tuple[Trajectory, Row]:
        trajectory = new_trajectory(self._spec, episode, self._seed, attempts)
        trajectory.end = end
        return self._result(trajectory, Ending(end, error=cause))

    def _result(
        self, trajectory: Trajectory, ending: Ending, transcript: Transcript | None = None
    ) -> tuple[Trajectory, Row]:
        if ending.error:
            ending = replace(ending, error=mask(ending.error))
        trajectory.score, trajectory.error = ending.reward, ending.error if ending.reward is None else None
        given = {"episode": trajectory.episode, "task": trajectory.task, "seed": trajectory.seed}
        seconds, model = time.time() - trajectory.started, self._endpoint.model
        row = make_row(given, trajectory.episode, 0, ending, trajectory.attempts, seconds, model, transcript)
        return trajectory, row


def _end_of(ending: Ending, env: EnvTools) -> End:
    """The nearest of the ends that every rollout's Parquet has. The row keeps the exact status."""
    if ending.reward is None:
        return ending.end if ending.end in (*CRASHES, End.INVALID_ACTION) else End.LOST
    return End.DONE if ending.end is End.DONE and not was_truncated(env.episode.reply) else End.MAX_STEPS
