"""Plays the trials of a plan that have no graded row yet."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from rollmark.agents.harbor.install import harbor_python
from rollmark.agents.harbor.plan import AgentPlan
from rollmark.agents.harbor.player import HarborPlayer
from rollmark.agents.harbor.summary import AgentSummary, summarize
from rollmark.agents.model.endpoint import Endpoint
from rollmark.agents.results import FILE_NAME, Result, ResultsFile
from rollmark.agents.rows import Row
from rollmark.errors import UsageError
from rollmark.rollout.actors.pool import run_episodes
from rollmark.rollout.progress import progress_bar
from rollmark.trajectories.manifest import claim_folder


def run_plan(
    plan: AgentPlan,
    endpoint: Endpoint | None,
    cluster: Callable[[], AbstractContextManager[Any]] = nullcontext,
) -> tuple[AgentSummary, list[Result]]:
    """The summary, and the results that have no reward. `cluster` is entered only if there is work for it."""
    jobs = plan.config.jobs_folder(plan.out)
    player = HarborPlayer(plan, endpoint, jobs)
    with claim_folder(plan.out, _settings(plan, endpoint), resume=True):
        file = ResultsFile(plan.out, keep=lambda row: _still_stands(plan, row))
        earlier = set(file.results)
        to_play, refused = [], []
        for episode in range(len(plan.routes) * plan.repeats):
            route = plan.routes[episode // plan.repeats]
            if route.refusal:
                refused.append(player.row(episode, 0, route.refusal))
            elif divmod(episode, plan.repeats) not in earlier:
                route.fingerprint  # noqa: B018  (cached now, so that no actor computes it again)
                to_play.append(episode)
        file.append(refused)
        if to_play:
            try:
                jobs.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise UsageError(f"harbor_jobs_dir: cannot create {jobs}: {error.strerror}") from None
            harbor_python()
            with cluster():
                _play(player, to_play, file)
    results = sorted(file.results.values())
    summary = summarize(results, len(earlier), file.tokens_per_s())
    return summary, [result for result in results if result.reward is None]


def _play(player: HarborPlayer, episodes: list[int], file: ResultsFile) -> None:
    concurrency = min(player.plan.config.concurrency, len(episodes))
    with progress_bar(len(file.results) + len(episodes), len(file.results)) as advance:

        def sink(rows: list[Row]) -> None:
            file.append(rows)
            advance(len(rows))

        run_episodes(player, episodes, sink, concurrency=concurrency)


def _settings(plan: AgentPlan, endpoint: Endpoint | None) -> dict[str, Any]:
    """What must stay the same for a run to be resumed. Each row checks its own task."""
    elsewhere = {"concurrency", "harbor_datasets", "harbor_jobs_dir", "harbor_no_delete", "model_server"}
    catalogue = {"entrypoint", "domain", "description", "value", "datasets"}
    unused = set() if plan.config.reward_key else {"reward_key"}  # the first release's folders lack it
    return plan.config.model_dump(mode="json", exclude=elsewhere | catalogue | unused) | {
        "model": endpoint and endpoint.model,
        "evaluation": endpoint and endpoint.evaluation,
    }


def _still_stands(plan: AgentPlan, row: Row) -> bool:
    """A row with no reward is played again. A graded one that this plan would not produce stops the run."""
    if row["reward"] is None:
        return False
    task, repeat = row["_ng_task_index"], row["_ng_rollout_index"]
    if repeat >= plan.repeats:
        change = f"was run with more than --repeats {plan.repeats}"
    elif task >= len(plan.routes) or plan.routes[task].row.get("instance_id") != row.get("instance_id"):
        change = f"is no longer row {task + 1} of the input"
    elif plan.routes[task].refusal or plan.routes[task].fingerprint != row.get("_rollmark_fingerprint"):
        change = "has changed since it was run: its files, its workdir or its sampling"
    else:
        return True
    raise UsageError(f"{plan.out / FILE_NAME}: {row.get('instance_id')} {change}; use another --out")
