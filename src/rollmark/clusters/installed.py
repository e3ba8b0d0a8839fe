"""The names of the installed back ends. `--help` lists them, so this imports nothing else."""

from functools import cache
from importlib.metadata import entry_points

GROUP = "rollmark.backends"


@cache
def backend_names() -> tuple[str, ...]:
    """No back end is imported, so a broken one is listed too."""
    return tuple(sorted(entry_points(group=GROUP).names))
