"""Rollouts and release tests for OpenEnv environments, on Ray.

The names in `__all__` are the whole public API. Every submodule is internal.
"""

from importlib import import_module
from typing import Any

from rollmark import aliases  # noqa: F401

__version__ = "0.1.0"

# Imported on first use, so that `import rollmark` costs nothing.
_EXPORTS = {
    "SessionFactory": "rollmark.agents.model.trainer_sessions",
    "load_history": "rollmark.history.frame",
    "make_env": "rollmark.envs.gym.env",
    "make_vector_env": "rollmark.envs.gym.vector_env",
    "report_metric": "rollmark.metrics",
    "run_rollout": "rollmark.driver",
}
__all__ = list(_EXPORTS)


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module 'rollmark' has no attribute {name!r}")
    return getattr(import_module(_EXPORTS[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
