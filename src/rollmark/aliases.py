"""Keeps importable the modules that stored checkpoints name in their pickles, and that have since moved.

Imported by `rollmark` itself, so an unpickler that asks for an old module has the table before it looks.
"""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

MOVED = {
    "rollmark.envs.action_spaces": "rollmark.envs.gym.action_spaces",
    "rollmark.envs.codec": "rollmark.envs.gym.codec",
    "rollmark.envs.observation_spaces": "rollmark.envs.gym.observation_spaces",
    "rollmark.learning.algorithm": "rollmark.learning.training.algorithm",
    "rollmark.learning.attention": "rollmark.learning.training.attention",
    "rollmark.learning.offline": "rollmark.learning.training.offline",
}


class _MovedModules:
    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(MOVED[module.__name__])


sys.meta_path.append(_MovedModules())
