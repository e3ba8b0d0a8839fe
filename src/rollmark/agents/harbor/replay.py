"""Runs Harbor trials again with a model's recorded replies, and compares how they end."""

import json
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rollmark.agents.harbor.plan import AgentPlan, make_plan
from rollmark.agents.harbor.run import run_plan
from rollmark.agents.model.scripted_engine import Json, ScriptedEngine, ScriptedReply, turn_of
from rollmark.envs.ends import INFRASTRUCTURE, End
from rollmark.errors import UsageError
from rollmark.rollout.replay import Replay, differences
from rollmark.trajectories.reader import Rollout, StoredEpisode

_UNREPEATABLE = (End.AGENT_TIMEOUT, End.CONTEXT_OVERFLOW)  # the engine caused them, and not its replies


def plan_replay(rollout: Rollout, config: str | None) -> AgentPlan:
    if not config:
        raise UsageError(f"{rollout.folder} holds Harbor trials; give their config with --env")
    plan = make_plan(Path(config), rollout.folder)
    agent = {key: rollout.settings.get(key) for key in ("harbor_agent_name", "harbor_agent_import_path")}
    if (recorded := plan.config.model_copy(update=agent).agent) != plan.config.agent:
        raise UsageError(f"{rollout.folder} was played by {recorded}, but {config} names {plan.config.agent}")
    return plan


def replay_trials(rollout: Rollout, episodes: Sequence[StoredEpisode], plan: AgentPlan) -> Replay:
    """Needs a Ray driver. A terminal's text holds clocks and host names, so it is not compared."""
    result = Replay(len(episodes))
    graded = [one for one in episodes if one.score is not None and one.end not in _UNREPEATABLE]
    if left_out := len(episodes) - len(graded):
        result.notes.append(
            f"{left_out:,} of the trials were left out: they had no reward, or ran out of time or context."
        )
    routes = {route.row.get("instance_id"): route for route in plan.routes}
    for stored, steps in rollout.read(graded):
        name, last = json.loads(stored.task)["instance_id"], max(stored.steps - 1, 0)
        if name not in routes:
            result.add(stored, list(differences(name, None, "task", 0)))
            continue
        replies = [text for role, text in steps.turns if role == "assistant"]
        now = _run_trial(replace(plan, routes=[routes[name]]), replies, bool(rollout.settings.get("model")))
        if now.end in INFRASTRUCTURE:
            result.lost.append(now.error or now.end)
            break
        compared = {"reward": (stored.score, now.score), "end": (stored.end, now.end)}
        compared["turns"] = (stored.steps, now.steps)
        result.add(stored, [one for key, both in compared.items() for one in differences(*both, key, last)])
    return result


def _run_trial(plan: AgentPlan, replies: Sequence[str], has_model: bool) -> StoredEpisode:
    """One at a time, since the repeats of a task ask the engine the same first question."""

    def answer(request: Json) -> ScriptedReply:
        return ScriptedReply(replies[turn] if (turn := turn_of(request)) < len(replies) else "")

    with tempfile.TemporaryDirectory() as out, ScriptedEngine(answer) as engine:
        plan = replace(plan, out=Path(out))
        run_plan(plan, plan.connect(engine.url if has_model else None, None, True))
        return Rollout(plan.out).episodes[0]
