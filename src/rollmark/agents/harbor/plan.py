"""What `rollmark agent run` will do. A dry run prints this, and a real one executes it."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rollmark.agents.harbor.config import AGENTS_WITHOUT_A_MODEL, AgentConfig, load_config
from rollmark.agents.harbor.routing import Router, TaskRoute
from rollmark.agents.model.endpoint import ModelEndpoint, probe_endpoint
from rollmark.errors import UsageError
from rollmark.phrasing import count

MAX_ROLLOUTS = 1_000_000


@dataclass(frozen=True)
class AgentPlan:
    config: AgentConfig
    routes: list[TaskRoute]
    repeats: int
    out: Path
    import_folders: list[str]  # where an agent's or an environment's import path is looked for

    def connect(
        self, url: str | None, model: str | None, evaluation: bool, *, allow_param_fixes: bool = False
    ) -> ModelEndpoint | None:
        """The engine for this plan's agent, or None if the agent needs none."""
        config = self.config
        if config.agent in AGENTS_WITHOUT_A_MODEL:
            return None
        if url is None:
            if config.agent == config.harbor_agent_import_path:
                return None  # only its author knows whether it needs a model
            raise UsageError(f"the agent {config.agent} needs a model: pass --model-url")
        evaluation = evaluation or not config.harbor_agent_kwargs.collect_rollout_details
        return probe_endpoint(
            url,
            model,
            evaluation=evaluation,
            likely_model=config.model_server.name,
            allow_param_fixes=allow_param_fixes,
        )

    def describe(self) -> dict[str, Any]:
        config = self.config
        return {
            "agent": config.agent,
            "agent_kwargs": config.trial_settings()["agent"]["kwargs"],
            "environment": config.environment,
            "environment_kwargs": config.trial_settings()["environment"]["kwargs"],
            "concurrency": config.concurrency,
            "max_turns": config.max_turns,
            "repeats": self.repeats,
            "jobs_dir": str(config.jobs_folder(self.out)),
            "tasks": [self._describe_route(route) for route in self.routes],
        }

    def _describe_route(self, route: TaskRoute) -> dict[str, Any]:
        task, source = route.task, None
        if dataset := self.config.harbor_datasets.get(route.alias or ""):
            registered = "@".join(filter(None, [dataset.dataset_name, dataset.dataset_version]))
            source = str(task.folder) if task else dataset.local_dataset_path or f"registry: {registered}"
        return {
            "instance_id": route.row.get("instance_id"),
            "dataset": route.alias,
            "task": route.name,
            "source": source,
            "workdir": route.workdir,
            "timeouts": task and vars(task.timeouts),
            "problem": route.refusal and route.refusal.error,
        }


def make_plan(
    config_path: Path, out: Path, *, input_path: Path | None = None, repeats: int = 1, download: bool = True
) -> AgentPlan:
    config = load_config(config_path)
    routes = Router(config, config_path, download=download).routes(input_path)
    if len(routes) * repeats > MAX_ROLLOUTS:
        rollouts = f"{count(len(routes), 'task')} × {count(repeats, 'repeat')}"
        raise UsageError(f"{rollouts} is over the limit of {MAX_ROLLOUTS:,}")
    folders = [".", str(config_path.parent), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    return AgentPlan(config, routes, repeats, out, [os.path.abspath(folder) for folder in folders if folder])
