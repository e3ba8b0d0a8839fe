"""Reads an app config: the image, packages and variables that a test needs."""

from pathlib import Path

from pydantic import Field

from rollmark.files.models import Text, parse_model
from rollmark.suite.entry import Block, Lines, Variables
from rollmark.suite.jinja import read_template
from rollmark.suite.shape import Software


class PythonPackages(Block):
    pip_packages: Lines = []
    conda_packages: Lines = []


class AppConfig(Block):
    base_image: Text | None = None
    env_vars: Variables = {}
    debian_packages: Lines = []
    python: PythonPackages = Field(default_factory=PythonPackages)
    post_build_cmds: Lines = []
    privileged: bool = False


def load_software(path: Path) -> Software:
    config = parse_model(AppConfig, read_template(path) or {}, f"{path}:1")
    return Software(
        base_image=config.base_image,
        env_vars={name: value or "" for name, value in config.env_vars.items()},
        debian_packages=tuple(config.debian_packages),
        pip_packages=tuple(config.python.pip_packages),
        conda_packages=tuple(config.python.conda_packages),
        post_build_cmds=tuple(config.post_build_cmds),
        privileged=config.privileged,
    )
