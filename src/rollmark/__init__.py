"""Rollouts and release tests for OpenEnv environments, on Ray.

The names in `__all__` are the whole public API. Every submodule is internal.
"""

from importlib import import_module

from rollmark import aliases  # noqa: F401  (importing it installs them)

__version__ = "0.2.0"

# Imported on first use, so that `import rollmark` costs nothing. Type checkers read `__init__.pyi`.
_EXPORTS = {
    "EnvError": "envs.open_env",
    "EnvironmentFactory": "agents.model.trl_environment",
    "InfraError": "errors",
    "RollmarkError": "errors",
    "RolloutPool": "driver",
    "SessionFactory": "agents.model.trainer_sessions",
    "UsageError": "errors",
    "load_history": "history.frame",
    "make_env": "envs.gym.env",
    "make_vector_env": "envs.gym.vector_env",
    "open_env": "envs.open_env",
    "ray_driver": "clusters.connect",
    "record_extras": "rollout.extras",
    "report_metric": "metrics",
    "report_note": "metrics",
    "report_skip": "metrics",
    "run_rollout": "driver",
    "scripted_model": "script",
    "suite_script": "script",
    "wait_for_nodes": "clusters.waiting",
}
__all__ = list(_EXPORTS)


def __getattr__(name: str) -> object:
    if name not in _EXPORTS:
        raise AttributeError(f"module 'rollmark' has no attribute {name!r}")
    return getattr(import_module(f"rollmark.{_EXPORTS[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
