"""Plays the trials of a plan that have no graded row yet."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

from rollmark.agents.harbor.install import harbor_python
from rollmark.agents.harbor.plan import AgentPlan
from rollmark.agents.harbor.player import HarborPlayer
from rollmark.agents.harbor.sources import files_of, variables_of
from rollmark.agents.harbor.summary import AgentSummary, summarize
from rollmark.agents.model.endpoint import ModelEndpoint
from rollmark.agents.results import ResultsFile, RowSummary
from rollmark.agents.rows import Row
from rollmark.errors import UsageError
from rollmark.metrics import RESULT_VARIABLE
from rollmark.rollout.actors.pool import run_episodes
from rollmark.rollout.progress import progress_bar
from rollmark.system.notes import note
from rollmark.trajectories.faults import append_faults, drop_unfinished_fault, read_faults
from rollmark.trajectories.manifest import ROWS, claim_folder, record


def run_plan(
    plan: AgentPlan,
    endpoint: ModelEndpoint | None,
    cluster: Callable[[], AbstractContextManager[Any]] = nullcontext,
    *,
    resume: bool = False,
) -> tuple[AgentSummary, list[RowSummary]]:
    """The summary, and the results that have no reward. `cluster` is entered only if there is work for it."""
    jobs = plan.config.jobs_folder(plan.out)
    player = HarborPlayer(plan, endpoint, jobs)
    settings, rollouts = _settings(plan, endpoint), len(plan.routes) * plan.repeats
    with claim_folder(plan.out, settings, resume=resume, variables=variables_of(plan), files=files_of(plan)):
        file = ResultsFile(plan.out, keep=lambda row: _can_be_kept(plan, row))
        earlier = set(file.results)
        if len(earlier) == rollouts and os.environ.get(RESULT_VARIABLE):
            raise UsageError(
                f"{plan.out} already holds every rollout, so this test would play none; remove it"
            )
        record(plan.out, episodes=rollouts, repeats=plan.repeats)
        to_play, refused = [], []
        for episode in range(rollouts):
            route = plan.routes[episode // plan.repeats]
            if route.refusal:
                refused.append(player.row(episode, 0, route.refusal))
            elif divmod(episode, plan.repeats) not in earlier:
                _ = route.fingerprint  # cached now, so that no actor computes it again
                to_play.append(episode)
        file.append(refused)
        if to_play:
            try:
                jobs.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise UsageError(f"harbor_jobs_dir: cannot create {jobs}: {error.strerror}") from None
            _note_unused_top_p(plan, endpoint)
            harbor_python()
            with cluster():
                _play(player, to_play, file)
    file.note_param_fixes()
    results = sorted(file.results.values())
    faults = [fault.end for fault in read_faults(plan.out, damage=[])]
    summary = summarize(results, len(earlier), file.tokens_per_s(), faults)
    return summary, [result for result in results if result.reward is None]


def _play(player: HarborPlayer, episodes: list[int], file: ResultsFile) -> None:
    concurrency = min(player.plan.config.concurrency, len(episodes))
    with progress_bar(len(file.results) + len(episodes), len(file.results)) as advance:

        def sink(rows: list[Row]) -> None:
            file.append(rows)
            advance(len(rows))

        drop_unfinished_fault(player.plan.out)
        on_faults = partial(append_faults, player.plan.out)
        run_episodes(player, episodes, sink, concurrency=concurrency, on_faults=on_faults)


def _note_unused_top_p(plan: AgentPlan, endpoint: ModelEndpoint | None) -> None:
    cuts = any(
        route.sampling.get("top_p", 1) < 1 and route.sampling.get("temperature") != 0 for route in plan.routes
    )
    if cuts and endpoint and not endpoint.evaluation:
        note("top_p is used only with --evaluation: a rollout to train on samples the whole vocabulary")


def _settings(plan: AgentPlan, endpoint: ModelEndpoint | None) -> dict[str, Any]:
    """What must stay the same for a run to be resumed. Each row checks its own task."""
    elsewhere = {"concurrency", "harbor_datasets", "harbor_jobs_dir", "harbor_no_delete", "model_server"}
    catalogue = {"entrypoint", "domain", "description", "value", "datasets"}
    engine = {"model": endpoint.model, **endpoint.settings()} if endpoint else {"model": None}
    return plan.config.model_dump(mode="json", exclude=elsewhere | catalogue) | engine


def _can_be_kept(plan: AgentPlan, row: Row) -> bool:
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
    raise UsageError(f"{plan.out / ROWS}: {row.get('instance_id')} {change}; use another --out")
