"""The variables and source files that a plan's rewards depend on, which a resumed run must find unchanged."""

import json
import os
import re
from pathlib import Path

from rollmark.agents.harbor.plan import AgentPlan
from rollmark.rollout.sources import module_files

_VARIABLE = re.compile(r"\$\{(\w+)")  # as Harbor fills them in: ${NAME} or ${NAME:-default}


def variables_of(plan: AgentPlan) -> dict[str, str]:
    """Those that the config and the tasks name, and that are set."""
    texts = [json.dumps(plan.config.trial_settings())]
    for folder in {route.task.folder for route in plan.routes if route.task}:
        texts.append((folder / "task.toml").read_text(errors="replace"))
    names = {name for text in texts for name in _VARIABLE.findall(text)}
    return {name: os.environ[name] for name in sorted(names) if name in os.environ}


def files_of(plan: AgentPlan) -> dict[str, str]:
    """Of an agent or a sandbox of the user's own. Each row holds the digest of its task's files."""
    files: dict[str, str] = {}
    for kind, chosen in (("agent", plan.config.agent), ("environment", plan.config.environment)):
        module, is_import_path, _ = chosen.partition(":")
        package = module.partition(".")[0]
        for folder in map(Path, plan.import_folders):
            if is_import_path and (found := module_files(f"{kind}:", folder, package)):
                files |= found
                break
    return files
