"""What a bisect found, in words and as JSON."""

from typing import Any

from rollmark.history.record import Bisection
from rollmark.phrasing import count
from rollmark.reports.markdown import escape
from rollmark.reports.wording import interval, share

MAX_LISTED = 30


def bisection_json(found: Bisection) -> dict[str, Any]:
    shown = {
        "test",
        "metric",
        "measured_as",
        "end",
        "subject",
        "low",
        "high",
        "suspects",
        "skipped",
        "changes",
    }
    return {
        "culprit": found.culprit,
        "range": {"good": found.good, "bad": found.bad},
        "change": found.change,
        "runs": found.runs,
        **found.model_dump(include=shown),
        "text": " ".join(bisection_lines(found)),
    }


def bisection_summary(found: Bisection) -> str:
    return f"## Bisect of {escape(found.test)}\n\n" + "".join(
        f"{escape(line, 1000)}\n\n" for line in bisection_lines(found)
    )


def bisection_lines(found: Bisection) -> list[str]:
    if found.end == "found":
        lines = _culprit_lines(found)
    elif found.end == "surroundings":
        lines = _surroundings_lines(found)
    else:
        lines = [f"No commit is named: {_why_not(found)}"]
    if found.measured_as:
        lines.append(f"{found.metric} was measured as {found.measured_as}, with a new seed in each pair.")
    if found.runs:
        skipped = f", and skipped {_commits(found.skipped)}" if found.skipped else ""
        lines.append(f"It took {count(found.runs, 'run')}{skipped}.")
    return lines


def _culprit_lines(found: Bisection) -> list[str]:
    metric = found.measured_as or found.metric
    effect = found.detail or f"{metric} moved off zero"
    if found.change is not None:
        effect = f"{metric} {share(found.change)} ({interval(found.low, found.high)})"
    lines = [f"The culprit is {found.culprit}: {found.subject}", f"Against its parent, {effect}."]
    if found.drop is not None and found.change is not None:
        rest = ", so another commit has a part in it" if abs(found.change) < abs(found.drop) * 2 / 3 else ""
        lines.append(f"Over all of {_range(found)} it is {share(found.drop)}{rest}.")
    return lines


def _surroundings_lines(found: Bisection) -> list[str]:
    cause = f"both ends of {_range(found)} show it today"
    if found.good == found.bad:
        cause = "both runs were of one commit"
    listed = "; ".join(found.changes[:MAX_LISTED])
    if len(found.changes) > MAX_LISTED:
        listed += f"; and {len(found.changes) - MAX_LISTED} more"
    return [
        f"No commit is behind {_sought(found)}: {cause}, so the machine or a dependency changed.",
        f"Since the good run: {listed}." if listed else "The records show the same hardware and packages.",
    ]


def _why_not(found: Bisection) -> str:
    ends, what, suspects = _range(found), _sought(found), _commits(found.suspects)
    detail = f": {found.detail}" if found.detail else ""
    measured = f" ({share(found.drop)})" if found.drop is not None else ""
    reach = f"; only a change of {found.reach:.0%} would have shown" if found.reach else ""
    return {
        "not_reproduced": f"{what} did not reproduce over {ends}{measured}{detail}.",
        "too_noisy": f"{ends} is too noisy to say{measured}{reach}{detail}. Raise --max-pairs.",
        "cannot_run": f"the two ends of {ends} could not be measured{detail}.",
        "skipped": f"commits that cannot run hide {what}. It came with one of {suspects}.",
        "unverified": f"{what}{measured} is real, but could not be pinned on one of {suspects}.",
    }[found.end]


def _range(found: Bisection) -> str:
    return f"{found.good[:8]}..{found.bad[:8]}"


def _sought(found: Bisection) -> str:
    return f"the change in {found.metric}" if found.metric else "the failure"


def _commits(commits: list[str]) -> str:
    listed = ", ".join(commit[:8] for commit in commits[:MAX_LISTED])
    return f"{listed}, …" if len(commits) > MAX_LISTED else listed
