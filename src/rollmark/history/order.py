"""The order of a series: by commit where git can tell, else by time."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from rollmark.history.run import Run


@dataclass
class _Commit:
    first_run: Run
    runs: list[Run] = field(default_factory=list)


def in_commit_order(runs: Iterable[Run]) -> list[Run]:
    """Takes runs by time. One of an older commit moves back to that commit's place."""
    commits: list[_Commit] = []
    known: dict[str | None, _Commit] = {}
    for run in runs:
        commit = known.get(run.commit) if run.commit or not commits else commits[-1]
        if commit is None:
            commit = known[run.commit] = _Commit(run)
            place = len(commits)
            while place and _is_older(run, commits[place - 1].first_run):
                place -= 1
            commits.insert(place, commit)
        commit.runs.append(run)
    return [run for commit in commits for run in commit.runs]


def _is_older(run: Run, other: Run) -> bool:
    """In doubt it is not, since new code that was taken for old could not raise an alarm.

    Neither sign is enough where both are known: a squash makes newer code shallower, and a wrong
    clock dates it earlier. A shallow clone knows only the date.
    """
    if run.commit_time is None or other.commit_time is None:
        return False
    other_time = min(other.commit_time, other.time)  # a commit cannot be made after its run
    if run.commit_depth is None or other.commit_depth is None:
        return run.commit_time < other_time
    return run.commit_time <= other_time and run.commit_depth < other.commit_depth
