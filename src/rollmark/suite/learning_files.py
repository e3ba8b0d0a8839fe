"""What a test trains or needs RLlib for, as far as its entry shows it."""

import glob
import os
import re
import shlex
from contextlib import suppress
from pathlib import Path

from rollmark.suite.shell import rollmark_calls

# A guess that errs on the side of installing: it is gigabytes, but a test that lacks them fails.
SIGN_OF_TORCH = re.compile(
    rb"""torch|rllib|learn|experiments|transformers|\btune\b|policy(?![= ]['"]?(random|constant:))""",
    re.IGNORECASE,
)

Stages = tuple[tuple[Path, ...], ...]


def stages_in(command: str, folder: Path) -> Stages:
    """One stage for each `rollmark learn`. Empty if a file is not there yet, or has a variable's name."""
    stages = []
    with suppress(ValueError):  # the pattern cut a quoted word
        for arguments in rollmark_calls(command, "learn"):
            words = shlex.split(re.sub(r"--checkpoints[\s=]+('[^']*'|\"[^\"]*\"|\S+)", "", arguments))
            found = [_matches(word, folder) for word in words if not word.startswith("-")]
            if not (found and all(found)):
                return ()
            stages.append(tuple(path for paths in found for path in paths))
        return tuple(stages)
    return ()


def uses_rllib(command: str, folder: Path) -> bool:
    """Whether it runs `rollmark learn`, plays a checkpoint, or runs a script that loads experiments."""
    policies = re.findall(r"""--policy[\s=]+['"]?([^\s'"]+)""", command)
    return (
        bool(rollmark_calls(command, "learn"))
        or any(os.path.isfile(folder / name / "rllib_checkpoint.json") for name in policies)
        or any(b".load_experiments(" in script for script in scripts_in(command, folder))
    )


def scripts_in(command: str, folder: Path) -> list[bytes]:
    """The Python and shell files that the command names."""
    scripts = []
    for name in re.split(r"""[\s'";&|()]+""", command):
        if name.endswith((".py", ".sh")) and os.path.isfile(folder / name):
            with suppress(OSError):
                scripts.append((folder / name).read_bytes())
    return scripts


def _matches(word: str, folder: Path) -> list[Path]:
    return [folder / name for name in sorted(glob.glob(word, root_dir=folder))]
