"""Opens the folder of a rollout on an env, and records what its episodes are played with."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rollmark.envs.secrets import remember_secrets_of
from rollmark.envs.spec import EnvSpec, Json
from rollmark.errors import UsageError
from rollmark.metrics import RESULT_VARIABLE
from rollmark.rollout.sources import env_files
from rollmark.system.notes import note
from rollmark.system.secrets import mask
from rollmark.trajectories.manifest import claim_folder, record
from rollmark.trajectories.writer import TrajectoryWriter


@contextmanager
def open_folder(
    out: Path,
    spec: EnvSpec,
    settings: Mapping[str, Any],
    episodes: range,
    *,
    resume: bool,
    policy_files: Mapping[str, str] = {},
) -> Iterator[TrajectoryWriter]:
    """`settings` are those beside the env's own, and `episodes` the numbers that the folder should hold."""
    remember_secrets_of(spec)
    settings = {"env": _without_secrets(spec.identity()), **settings}
    if episodes.start:
        settings["episode"] = episodes.start
    files = {**env_files(spec), **policy_files}
    with (
        claim_folder(out, settings, resume=resume, variables=spec.variables(), files=files),
        TrajectoryWriter(out) as writer,
    ):
        writer.check_within(episodes)
        kept = writer.so_far().episodes
        if kept == len(episodes) and os.environ.get(RESULT_VARIABLE):
            raise UsageError(f"{out} already holds every episode, so this job would play none")
        if kept and not (spec.path or spec.gym):
            note(f"the code of {spec.name} cannot be seen from here, so it is taken to be as it was")
        writer.note_replays()
        record(out, episodes=len(episodes))
        record_env_folder(out, spec)
        yield writer


def record_env_folder(out: Path, spec: EnvSpec) -> None:
    """For `replay`. The path is relative, so that it holds in every checkout of a project."""
    if spec.path:
        record(out, env_folder=os.path.relpath(spec.folder, out.resolve()))


def _without_secrets(identity: Json) -> Json:
    """A secret that the spec spells out becomes `$NAME`, which a replay reads from its own variables."""
    variables = {
        name: value if mask(value) == value else f"${name}" for name, value in identity["env_vars"].items()
    }
    return {**identity, "env_vars": variables}
