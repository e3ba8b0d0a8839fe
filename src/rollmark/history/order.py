"""The order of runs whose ancestry is not known: by the dates of their commits, else by time."""

from collections.abc import Iterable
from itertools import chain

from rollmark.history.run import Run


def in_commit_order(runs: Iterable[Run]) -> list[Run]:
    """Takes runs by time. One of an older commit moves back to that commit's place."""
    commits: list[list[Run]] = []  # each one's runs
    known: dict[str | None, list[Run]] = {}
    for run in runs:
        if same := known.get(run.commit) if run.commit or not commits else commits[-1]:
            same.append(run)
            continue
        place = len(commits)
        while place and _is_older(run, commits[place - 1][0]):
            place -= 1
        known[run.commit] = same = [run]
        commits.insert(place, same)
    return list(chain.from_iterable(commits))


def _is_older(run: Run, other: Run) -> bool:
    """In doubt it is not, since new code that was taken for old could not raise an alarm.

    Neither sign is enough where both are known: a squash makes newer code shallower, and a wrong
    clock dates it earlier. A shallow clone knows only the date.
    """
    if run.commit_time is None or other.commit_time is None:
        return False
    if run.commit_time > other.commit_time:  # the usual case
        return False
    other_time = min(other.commit_time, other.time)  # a commit cannot be made after its run
    if run.commit_depth is None or other.commit_depth is None:
        return run.commit_time < other_time
    return run.commit_time <= other_time and run.commit_depth < other.commit_depth
