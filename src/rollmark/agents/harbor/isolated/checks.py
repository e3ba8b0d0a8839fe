"""Finds what would fail every trial, before the first one starts."""

import shutil
import sys
from contextlib import suppress
from importlib import import_module
from typing import Any

from harbor.agents.factory import AgentFactory
from harbor.agents.installed.base import BaseInstalledAgent
from harbor.environments.factory import EnvironmentFactory
from harbor.models.agent.name import AgentName
from harbor.models.environment_type import EnvironmentType
from harbor.models.trial.config import AgentConfig, EnvironmentConfig

from rollmark.agents.harbor.isolated import trial
from rollmark.agents.harbor.isolated.bubblewrap import BubblewrapEnvironment
from rollmark.errors import did_you_mean

_LOADED_LATE = (
    "litellm._service_logger",
    "litellm.litellm_core_utils.default_encoding",
    "litellm.proxy._types",
    "litellm.proxy.openai_files_endpoints.common_utils",
    "openai.resources",
)


def check(request: dict[str, Any]) -> dict[str, str]:
    sys.path += request["import_folders"]
    settings = request["trial"]
    subject = f"agent {settings['agent']['import_path'] or settings['agent']['name']!r}"
    try:
        agent = _agent_class(settings["agent"])
        subject = f"environment {settings['environment']['import_path'] or settings['environment']['type']!r}"
        _check_environment(settings["environment"], agent)
    except (Exception, SystemExit) as error:
        return {"problem": f"{subject}: {error}"}
    return {}


def _agent_class(settings: dict[str, Any]) -> Any:
    if (name := settings["name"]) and ":" not in name and name not in AgentName.values():
        raise ValueError(f"Harbor has no such agent{did_you_mean(name, AgentName.values())}")
    agent = AgentFactory.get_agent_class_from_config(AgentConfig(**settings))
    agent.parse_options(trial.agent_kwargs(agent, settings["kwargs"]))
    if trial.is_terminus(agent):
        _load_litellm()
    return agent


def _check_environment(settings: dict[str, Any], agent: Any) -> None:
    kinds = [kind.value for kind in EnvironmentType]
    if (kind := settings["type"]) and kind not in kinds:
        raise ValueError(f"Harbor has no such environment{did_you_mean(kind, [*kinds, 'bubblewrap'])}")
    config = EnvironmentConfig(**settings)
    if not config.import_path:
        EnvironmentFactory.run_preflight(config.type)
        return
    module, _, class_name = config.import_path.partition(":")
    environment = getattr(import_module(module), class_name)
    environment.preflight()
    if environment is BubblewrapEnvironment:
        if issubclass(agent, BaseInstalledAgent):
            raise ValueError(f"{agent.name()} installs itself over a network, and this sandbox has none")
        if trial.is_terminus(agent) and not shutil.which("tmux"):
            raise ValueError("terminus-2 needs tmux on this machine; on Debian and Ubuntu: apt install tmux")


def _load_litellm() -> None:
    """What LiteLLM loads on its first call, which every fork would otherwise load again."""
    import litellm

    litellm.disable_hf_tokenizer_download = True
    litellm.suppress_debug_info = True
    litellm.ModelResponse(choices=[{"message": {}}], usage={"total_tokens": 0})  # builds its validators
    for module in _LOADED_LATE:
        with suppress(ImportError):  # they are LiteLLM's to move, which would cost only time
            import_module(module)
