"""Keeps the module paths of release 0.1.0 importable: users' scripts and checkpoints name them.

Imported by `rollmark` itself, so an unpickler that asks for an old module has the table before it looks.
"""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

# Old module → its successor. `module:name` is for a name that was changed, or that went elsewhere.
ALIASES = {
    # Imported by scripts
    "agents.harbor_run": "agents.harbor.run",
    "agents.plan": "agents.harbor.plan",
    "agents.report": "agents.harbor.report",
    "agents.scripted_engine": "agents.model.scripted_engine",
    "learning.autoscaling": "learning.chaos.autoscaling",
    "learning.drill": "learning.chaos.run",
    "learning.drill:run_drill": "learning.chaos.run:run_chaos",
    "learning.experiment": "learning.config.experiment",
    "learning.script": "script",
    # Named in checkpoints
    "envs.action_spaces": "envs.gym.action_spaces",
    "envs.codec": "envs.gym.codec",
    "envs.observation_spaces": "envs.gym.observation_spaces",
    "learning.algorithm": "learning.training.algorithm",
    "learning.attention": "learning.training.attention",
    "learning.offline": "learning.training.offline",
}


class _AliasImporter:
    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        package, _, old = name.partition(".")
        return ModuleSpec(name, self) if package == "rollmark" and old in ALIASES else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        old = module.__name__.removeprefix("rollmark.")

        def forward(name: str) -> object:
            if name.startswith("__"):  # tools that walk sys.modules ask for these
                raise AttributeError(name)
            new, _, new_name = ALIASES.get(f"{old}:{name}", f"{ALIASES[old]}:{name}").partition(":")
            return getattr(import_module(f"rollmark.{new}"), new_name)

        vars(module)["__getattr__"] = forward


sys.meta_path.append(_AliasImporter())
