"""One Harbor trial, and what its outcome means."""

import asyncio
import math
import os
import shlex
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from harbor.agents.factory import AgentFactory
from harbor.models.trial.config import TrialConfig
from harbor.models.trial.result import TrialResult
from harbor.trial.trial import Trial

from rollmark.agents.harbor.isolated.bubblewrap import BubblewrapEnvironment, SandboxError
from rollmark.envs.ends import End

_TOKEN_DETAILS = {"agent_result": {"rollout_details"}}  # a row takes its tokens from the proxy


async def run(request: dict[str, Any], stop_agent: asyncio.Event) -> dict[str, Any]:
    try:
        config = TrialConfig(**request["trial"])
        _connect_agent(config, request["model"])
        trial = await Trial.create(config)
    except (ValueError, FileNotFoundError) as error:
        return {"end": End.INVALID, "error": f"Harbor refused the trial: {error}"}
    except Exception as error:
        return {"end": End.SANDBOX_ERROR, "error": f"{type(error).__name__}: {error}"}
    if workdir := config.environment.kwargs.get("workdir"):
        trial.agent_environment.task_env_config.workdir = workdir
    limit = None if trial.agent_timeout_sec else request["backstop"]
    trial.agent.run = _stoppable(trial.agent.run, trial, stop_agent, limit)
    result = await trial.run()
    details = {**_TOKEN_DETAILS, "step_results": {"__all__": _TOKEN_DETAILS}}
    return {
        **_outcome(result, request["reward_key"]),
        "metadata": result.model_dump(mode="json", exclude=details),
    }


def is_terminus(agent: type) -> bool:
    # By name, since importing it takes seconds that other agents need not pay.
    return any(base.__name__ == "Terminus2" for base in agent.__mro__)


def agent_kwargs(agent: Any, given: dict[str, Any]) -> dict[str, Any]:
    if is_terminus(agent):
        return {"record_terminal_session": False, "suppress_max_turns_warning": True, **given}
    known = agent.options_model.model_fields if agent.options_model else given
    # The proxy honours these for an agent that does not know them.
    for_the_proxy = {"max_turns", "collect_rollout_details", "temperature"} - set(known)
    return {key: value for key, value in given.items() if key not in for_the_proxy}


def _connect_agent(config: TrialConfig, model: dict[str, Any] | None) -> None:
    """Point the agent at the capture proxy. Its key is the capture session's, never the user's."""
    agent = AgentFactory.get_agent_class_from_config(config.agent)
    kwargs = config.agent.kwargs = agent_kwargs(agent, config.agent.kwargs)
    if model is None:
        return
    config.agent.model_name = f"openai/{model['name']}"
    if is_terminus(agent):
        kwargs["api_base"] = model["url"]
        kwargs["llm_kwargs"] = {**(kwargs.get("llm_kwargs") or {}), "api_key": model["key"]}
        kwargs["max_turns"] = model["max_turns"]
        return
    variables = {"OPENAI_BASE_URL": model["url"], "OPENAI_API_KEY": model["key"]}
    config.agent.env.update(variables)
    os.environ.update(variables)  # this process serves this trial alone
    if agent.options_model is None:
        kwargs["api_base"] = model["url"]


def _stoppable(
    run_agent: Callable[..., Awaitable[None]], trial: Trial, stop: asyncio.Event, limit: float | None
) -> Callable[..., Awaitable[None]]:
    async def run(**arguments: Any) -> None:
        agent = asyncio.ensure_future(run_agent(**arguments))
        stopped = asyncio.ensure_future(stop.wait())
        try:
            async with asyncio.timeout(limit):
                await asyncio.wait([agent, stopped], return_when=asyncio.FIRST_COMPLETED)
            if agent.done():
                agent.result()
        except (TimeoutError, asyncio.CancelledError):
            agent.cancel()
            await _end_commands(trial)
            raise
        finally:
            agent.cancel()
            stopped.cancel()
            await asyncio.wait([agent])

    return run


async def _end_commands(trial: Trial) -> None:
    """Or a command that ends after the deadline, while the verifier starts, could still score."""
    environment = trial.agent_environment
    with suppress(Exception):
        if isinstance(environment, BubblewrapEnvironment):
            await environment.halt()
        elif is_terminus(type(trial.agent)):
            await environment.exec(f"tmux kill-session -t {shlex.quote(trial.agent.name())}", timeout_sec=10)


def _outcome(result: TrialResult, reward_key: str | None) -> dict[str, Any]:
    end = End.DONE
    for phase in [*(result.step_results or []), result]:
        if not (raised := phase.exception_info):
            continue
        if raised.exception_type == "AgentTimeoutError":
            end = End.AGENT_TIMEOUT
            continue
        if raised.exception_type == SandboxError.__name__ or phase.agent_execution is None:
            fault = End.SANDBOX_ERROR
        elif phase.verifier is not None and phase.verifier_result is None:
            fault = End.VERIFIER_ERROR
        else:
            fault = End.AGENT_ERROR
        return {"end": fault, "error": f"{raised.exception_type}: {raised.exception_message}"}
    # Harbor keeps only the first exception, so a verifier that fails after a timeout shows as no reward.
    if not all(
        phase.verifier_result and phase.verifier_result.rewards for phase in result.step_results or [result]
    ):
        return {"end": End.VERIFIER_ERROR, "error": "the verifier gave no reward"}
    rewards = result.verifier_result.rewards
    key = reward_key or (next(iter(rewards)) if len(rewards) == 1 else "reward")
    if key not in rewards:
        problem = (
            f"the verifier gave {', '.join(rewards)}, and no {key!r}; set reward_key to the one that counts"
        )
        return {"end": End.INVALID, "error": problem}
    if not math.isfinite(reward := float(rewards[key])):
        return {"end": End.VERIFIER_ERROR, "error": f"the verifier's reward is {reward}"}
    return {"end": end, "reward": reward}
