"""Which Ray and Python Rollmark works with, and whether `[learn]` is installed. pyproject.toml agrees."""

from importlib import metadata
from importlib.util import find_spec

from packaging.version import Version

from rollmark.errors import UsageError

OLDEST_RAY, NEWEST_RAY = "2.55", "2.61"
OLDEST_RAY_TO_LEARN = "2.61"
OLDEST_PYTHON = (3, 11)
# Ray 2.55 hides the GPUs from a task that asks for none, and warns that later releases do not.
RAY_AS_NEWEST = {"RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}
# torch, and those of RLlib's dependencies that a plain install lacks. RLlib itself is always in Ray's wheel.
_LEARN_PACKAGES = {"torch": "torch", "tree": "dm-tree", "lz4": "lz4", "ormsgpack": "ormsgpack"}


def minor_release(version: str) -> tuple[int, ...]:
    return Version(version).release[:2]


def missing_for_learning() -> list[str]:
    missing = [package for module, package in _LEARN_PACKAGES.items() if not find_spec(module)]
    if minor_release(ray := metadata.version("ray")) < minor_release(OLDEST_RAY_TO_LEARN):
        missing.append(f"Ray {OLDEST_RAY_TO_LEARN} (it has {ray})")
    return missing


def require_learn(what: str) -> None:
    if missing := missing_for_learning():
        raise UsageError(
            f"{what} needs the extra [learn], and this Python lacks {', '.join(missing)}. "
            "Install Rollmark again with it: pip install 'path/to/rollmark[learn]'"
        )
