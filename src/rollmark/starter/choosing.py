"""Which envs get tests, and under which names."""

import os
import re
from dataclasses import replace
from pathlib import Path

from rollmark.envs.spec import load_spec
from rollmark.errors import UsageError
from rollmark.golden.file import GOLDEN
from rollmark.starter.tested_env import (
    CARTPOLE,
    HOME,
    SPEC,
    TestedEnv,
    in_own_folder,
    kept_env,
    named_env,
)


def tested_envs(folder: Path, env: str | None, present: list[TestedEnv], has_suite: bool) -> list[TestedEnv]:
    has_spec = os.path.exists(folder / SPEC)
    if has_suite:
        return [_added_env(folder, named_env(folder, env))] if env else []
    if env:
        named = named_env(folder, env)
        return [named if named.is_kept or not has_spec else _added_env(folder, named)]
    if has_spec:
        return [kept_env(folder)]
    if len(present) < 2:
        return present or [CARTPOLE]
    labels = list(map(_label_of, present))
    if len(set(labels)) < len(labels):
        labels = [_as_label(str(one.keys["path"])) for one in present]
    return [_with_own_spec(folder, one, label) for one, label in zip(present, labels, strict=True)]


def envs_that_lack_golden(folder: Path, suite: str) -> list[TestedEnv]:
    """Those whose golden episodes the suite's text replays, and that have been deleted."""
    lacking = []
    for spec in _specs_in(folder):
        home = spec.parent.relative_to(folder).as_posix()
        if f"replay {home}/golden" in suite and not os.path.lexists(spec.parent / "golden" / GOLDEN):
            label = "" if home == HOME else spec.parent.name
            lacking.append(replace(named_env(folder, str(spec)), label=label))
    return lacking


def _specs_in(folder: Path) -> list[Path]:
    return [*folder.glob(SPEC), *sorted(folder.glob(f"{HOME}/*/env.yaml"))]


def _added_env(folder: Path, env: TestedEnv) -> TestedEnv:
    """A spec file may give a tested folder other keys, so only the bare folder is refused."""
    if env.keys.keys() == {"path"}:
        for file in _specs_in(folder):
            if _folder_in(file) == env.folder:
                raise UsageError(f"{file} is the spec of that env already, and `init` overwrites nothing")
    return _with_own_spec(folder, env, _label_of(env))


def _folder_in(spec: Path) -> Path | None:
    try:
        path = load_spec(spec).path
    except UsageError:
        return None
    return Path(path) if path else None


def _with_own_spec(folder: Path, env: TestedEnv, label: str) -> TestedEnv:
    if any(file.is_file() for file in (folder / HOME / label).rglob("*")):
        raise UsageError(f"{folder / HOME / label} has files, and `init` overwrites nothing")
    return in_own_folder(env, label)


def _label_of(env: TestedEnv) -> str:
    return _as_label(env.folder.name if env.folder else Path(env.name).name.removesuffix(".yaml"))


def _as_label(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_").lower() or "env"
