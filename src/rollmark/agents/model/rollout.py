"""`rollmark rollout --policy model:NAME`: the usual Parquet files, and beside them each episode's tokens."""

import threading
import time
from contextlib import closing
from pathlib import Path

from orjson import dumps

from rollmark.agents.model.capture import CaptureProxy
from rollmark.agents.model.endpoint import Endpoint, OutageWait, probe_endpoint
from rollmark.agents.model.episode import ending_of, play_with_model
from rollmark.agents.model.tools import EnvTools
from rollmark.agents.results import ResultsFile
from rollmark.agents.rows import Ending, Row, Transcript, make_row
from rollmark.agents.sizing import actors_for
from rollmark.agents.status import FAULTS, Status
from rollmark.envs.actions import Actions
from rollmark.envs.hosts.placement import check_placement, open_host
from rollmark.envs.scoring import was_truncated
from rollmark.envs.session import Fault, encode
from rollmark.envs.spec import EnvSpec, Placement
from rollmark.metrics import Metric, report_metrics
from rollmark.rollout.engine.driver import run_episodes
from rollmark.rollout.engine.player import Outcome, Player
from rollmark.rollout.episode import Trajectory, new_trajectory
from rollmark.rollout.progress import progress_bar
from rollmark.trajectories.manifest import claim_folder
from rollmark.trajectories.writer import Summary, TrajectoryWriter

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
    evaluation: bool = False,
    seed: int = 0,
    placement: Placement | None = None,
    concurrency: int | None = None,
) -> Summary:
    """Needs a Ray driver. Plays those of the episodes that `out` does not hold yet."""
    check_placement(spec, placement)
    endpoint = probe_endpoint(model_url, model, evaluation=evaluation)
    settings = {
        "env": spec.identity(),
        "policy": f"model:{endpoint.model}",
        "seed": seed,
        "evaluation": evaluation,
    }
    with claim_folder(out, settings), TrajectoryWriter(out) as writer:
        # A row is written before its Parquet, so the Parquet files say which episodes are whole.
        missing = set(writer.missing(episodes))
        rows = ResultsFile(
            out, keep=lambda row: row["_ng_task_index"] < episodes and row["_ng_task_index"] not in missing
        )
        with progress_bar(episodes, episodes - len(missing)) as advance:

            def sink(played: list[tuple[Trajectory, Row]]) -> None:
                rows.append([row for _, row in played])
                writer.write([trajectory for trajectory, _ in played])
                advance(len(played))

            player = ModelPlayer(spec, endpoint, placement, seed)
            actors = actors_for(concurrency or 1)
            run_episodes(player, sorted(missing), sink, concurrency=concurrency, actors=actors)
        if speed := rows.tokens_per_s():
            report_metrics({"tokens_per_s": Metric(speed, "tokens/s", "higher")})
        return writer.summary()


class ModelPlayer(Player):
    cpus = 0  # it mostly waits for the engine

    def __init__(self, spec: EnvSpec, endpoint: Endpoint, placement: Placement | None, seed: int) -> None:
        self._spec, self._endpoint, self._placement, self._seed = spec, endpoint, placement, seed

    def open(self) -> None:
        self._host = open_host(self._spec, self._placement)
        self._actions = Actions(self._spec, self._host.schema())
        self._proxy = CaptureProxy(self._endpoint)
        self._starting = threading.Lock()
        self._wait_for_engine = OutageWait(self._endpoint)
        self._host.enter_folder()

    def useful_slots(self) -> int:
        return self._host.room(USEFUL_SLOTS)

    def play(self, episode: int, attempt: int) -> Outcome:
        trajectory = new_trajectory(self._spec, episode, self._seed, attempt)
        with self._starting:
            time.sleep(SECONDS_BETWEEN_STARTS)
        with (
            closing(self._host.session()) as session,
            closing(self._proxy.session(self._spec.max_steps)) as capture,
        ):
            env = EnvTools(self._spec, self._actions, session)
            try:
                env.reset(self._spec.reset_arguments(episode, self._seed))
                ending = play_with_model(env, capture, self._endpoint.model, env.opening())
                trajectory.end = _end_of(ending, env)
            except Fault as fault:
                ending, trajectory.end = ending_of(fault), fault.end
            _record_steps(trajectory, env)
            result = self._result(trajectory, ending, capture.transcript())
        if ending.status is Status.ENGINE_ERROR:
            self._wait_for_engine()
        return Outcome(result, retry=ending.status in FAULTS)

    def close(self) -> None:
        self._host.close()
        self._proxy.close()

    def give_up(self, episode: int, attempts: int, end: str, cause: str) -> tuple[Trajectory, Row]:
        trajectory = new_trajectory(self._spec, episode, self._seed, attempts)
        return self._result(trajectory, Ending(Status.LOST, error=cause))

    def _result(
        self, trajectory: Trajectory, ending: Ending, transcript: Transcript | None = None
    ) -> tuple[Trajectory, Row]:
        trajectory.score, trajectory.error = ending.reward, ending.error
        given = {"episode": trajectory.episode, "task": trajectory.task, "seed": trajectory.seed}
        row = make_row(
            given,
            trajectory.episode,
            0,
            ending,
            attempts=trajectory.attempts,
            seconds=time.time() - trajectory.started,
            model=self._endpoint.model,
            transcript=transcript,
        )
        return trajectory, row


def _end_of(ending: Ending, env: EnvTools) -> str:
    """The nearest of the ends that every rollout's Parquet has. The row keeps the exact status."""
    if ending.reward is None:
        return "lost"
    cut_short = ending.status is not Status.COMPLETED or (env.steps and was_truncated(env.steps[-1].reply))
    return "max_steps" if cut_short else "done"


def _record_steps(trajectory: Trajectory, env: EnvTools) -> None:
    if (latest := env.first) is None:
        return
    for step in env.steps:
        trajectory.observations.append(dumps(latest["observation"]).decode())
        trajectory.actions.append(encode(step.action).decode())
        trajectory.rewards.append(step.reward)
        trajectory.env_rewards.append(step.reply["reward"])
        latest = step.reply
    trajectory.final_observation = dumps(latest["observation"]).decode()
