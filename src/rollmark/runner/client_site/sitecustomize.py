"""On the PYTHONPATH of a Ray Client test, so that its plain `ray.init()` gets the test's runtime env.

Ray means to read RAY_RUNTIME_ENV there, but only for a runtime env of None, and the default is {}.
"""

import importlib.util
import json
import os
import sys
from importlib.machinery import ModuleSpec
from typing import Any


def _patch(builder: Any) -> None:
    fill_defaults = builder._fill_defaults_from_env

    def with_our_runtime_env(self: Any) -> None:
        fill_defaults(self)
        ours, given = json.loads(os.environ.get("RAY_RUNTIME_ENV", "{}")), self._job_config.runtime_env or {}
        self.env({**ours, **given, "env_vars": {**ours.get("env_vars", {}), **given.get("env_vars", {})}})

    builder._fill_defaults_from_env = with_our_runtime_env


class _PatchOnImport:
    """Importing Ray here would slow every Python process that the test starts."""

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        if name != "ray.client_builder":
            return None
        sys.meta_path.remove(self)
        spec: Any = importlib.util.find_spec(name)
        execute = spec.loader.exec_module

        def execute_and_patch(module: Any) -> None:
            execute(module)
            _patch(module.ClientBuilder)

        spec.loader.exec_module = execute_and_patch
        return spec


sys.meta_path.insert(0, _PatchOnImport())
