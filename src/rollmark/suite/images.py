"""The envs in containers that a test plays, as far as its command shows them."""

import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from rollmark.errors import UsageError
from rollmark.files.yaml_file import read_yaml
from rollmark.suite.plan import PlannedTest
from rollmark.suite.shell import rollmark_calls

_PLAYS_AN_ENV = "audit|check|replay|rollout|serve|stress"


def images_of(test: PlannedTest) -> list[str]:
    images: list[str] = []
    for arguments in rollmark_calls(test.command, _PLAYS_AN_ENV):
        with suppress(ValueError):  # the pattern cut a quoted word
            for word in shlex.split(arguments):
                images += _image_of(word.removeprefix("--env="), test.working_dir)
    for stage in test.experiments:
        for file in stage:
            for experiment in _mapping_in(file).values():
                if isinstance(experiment, dict):
                    images += _image_of(experiment.get("env"), file.parent)
    return list(dict.fromkeys(images))


def _image_of(env: object, folder: Path) -> Iterator[str]:
    if isinstance(env, str) and env.endswith((".yaml", ".yml")):
        env = _mapping_in(folder / env)
    if isinstance(env, dict) and env.get("image"):
        yield str(env["image"])
    elif isinstance(env, str) and (env.startswith("docker:") or env.endswith(".sif")):
        yield env.removeprefix("docker:")


def _mapping_in(file: Path) -> dict[object, object]:
    with suppress(UsageError):  # the command itself will say what is wrong with it
        if isinstance(content := read_yaml(file), dict):
            return content
    return {}
