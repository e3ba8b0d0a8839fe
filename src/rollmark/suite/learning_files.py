"""The experiment files that a test trains, as far as its entry shows them."""

import glob
import re
import shlex
from contextlib import suppress
from pathlib import Path

_LEARN = re.compile(r"\brollmark\s+learn\s+([^;&|<>#\n]+)")

Stages = tuple[tuple[Path, ...], ...]


def stages_in(command: str, folder: Path) -> Stages:
    """One stage for each `rollmark learn`. Empty if a file is not there yet, or has a variable's name."""
    stages = []
    with suppress(ValueError):  # the pattern cut a quoted word
        for arguments in _LEARN.findall(command.replace("\\\n", " ")):
            words = shlex.split(re.sub(r"--checkpoints[\s=]+('[^']*'|\"[^\"]*\"|\S+)", "", arguments))
            found = [_matches(word, folder) for word in words if not word.startswith("-")]
            if not (found and all(found)):
                return ()
            stages.append(tuple(path for paths in found for path in paths))
        return tuple(stages)
    return ()


def _matches(word: str, folder: Path) -> list[Path]:
    return [folder / name for name in sorted(glob.glob(word, root_dir=folder))]
