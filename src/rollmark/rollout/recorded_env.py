"""The env that a rollout's folder was played on, as far as its manifest tells."""

import os
from pathlib import Path

from rollmark.envs.spec import EnvSpec, Score, load_spec
from rollmark.errors import UsageError
from rollmark.metrics import RESULT_VARIABLE
from rollmark.trajectories.manifest import MANIFEST
from rollmark.trajectories.reader import Rollout


def recorded_spec(rollout: Rollout, env: str | None) -> EnvSpec:
    """A spec file stands as it is. Any other `env` only says where the env is, so the recorded rules hold."""
    if env and os.path.isfile(env):
        return load_spec(env)
    stored = rollout.settings.get("env") or {}
    recorded = {key: value for key, value in stored.items() if key in EnvSpec.model_fields and value}
    if env and not (os.path.isdir(env) and "path" in recorded):
        given = load_spec(env)
        keys = ("max_steps", "kwargs") if given.gym else ("max_steps",)
        kept = {key: recorded[key] for key in keys if key in recorded}
        return given.model_copy(update={**kept, "score": Score.model_validate(recorded.get("score", {}))})
    if not recorded:
        raise UsageError(f"{rollout.folder / MANIFEST} names no env; give it with --env")
    if "path" in recorded:
        recorded["path"] = os.path.abspath(env or _find_folder(rollout, recorded["path"]))
        recorded.setdefault("tasks", [])  # or the manifest's would be read, which the run did not play
    elif "space" in recorded:
        recorded.pop("url", None)  # which follows from it
    return load_spec(recorded)


def _find_folder(rollout: Rollout, name: str) -> Path:
    here, folder = Path.cwd(), rollout.folder.resolve()
    places = [place for base in (here, folder, *folder.parents) for place in (base / name, base)]
    places = [place for place in places if place.name == name and place != folder]
    if relative := rollout.manifest.get("env_folder"):
        places.insert(0, (folder / relative).resolve())
    if os.environ.get(RESULT_VARIABLE):  # a suite tests its own copy of a commit, and no checkout elsewhere
        places = [place for place in places if place.is_relative_to(here)]
    if found := next(filter(Path.is_dir, places), None):
        return found
    raise UsageError(
        f"{rollout.folder} was played on a folder {name!r} that is not found here; give it with --env"
    )
