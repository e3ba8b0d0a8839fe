"""What a bisect found, in words and as JSON."""

from typing import Any

from rollmark.history.record import Bisection
from rollmark.phrasing import count
from rollmark.reports.markdown import escape
from rollmark.reports.wording import interval, share


def bisection_json(found: Bisection) -> dict[str, Any]:
    shown = {"test", "metric", "end", "subject", "low", "high", "suspects", "skipped", "changes"}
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
    ends = f"{found.good[:8]}..{found.bad[:8]}"
    what = f"the change in {found.metric}" if found.metric else "the failure"
    detail = f": {found.detail}" if found.detail else ""
    if found.end == "found":
        size = f"{found.metric} {share(found.change)} ({interval(found.low, found.high)})"
        effect = size if found.change is not None else found.detail or f"{found.metric} moved off zero"
        lines = [f"The culprit is {found.culprit}: {found.subject}", f"Against its parent, {effect}."]
        if found.drop is not None and found.change is not None:
            rest = (
                ", so another commit has a part in it" if abs(found.change) < abs(found.drop) * 2 / 3 else ""
            )
            lines.append(f"Over all of {ends} it is {share(found.drop)}{rest}.")
    elif found.end == "surroundings":
        cause = (
            "both runs were of one commit"
            if found.good == found.bad
            else f"both ends of {ends} show it today"
        )
        listed = "; ".join(found.changes[:30]) + f"; and {len(found.changes) - 30} more" * (
            len(found.changes) > 30
        )
        lines = [
            f"No commit is behind {what}: {cause}, so the machine or a dependency changed.",
            f"Since the good run: {listed}."
            if listed
            else "The records show the same hardware and packages.",
        ]
    else:
        measured = f" ({share(found.drop)})" if found.drop is not None else ""
        reach = f"; only a change of {found.reach:.0%} would have shown" if found.reach else ""
        suspects = ", ".join(commit[:8] for commit in found.suspects[:20]) + ", …" * (
            len(found.suspects) > 20
        )
        lines = [
            "No commit is named: "
            + {
                "not_reproduced": f"{what} did not reproduce over {ends}{measured}{detail}.",
                "too_noisy": f"{ends} is too noisy to say{measured}{reach}{detail}. Raise --max-pairs.",
                "cannot_run": f"the two ends of {ends} could not be measured{detail}.",
                "skipped": f"commits that cannot run hide {what}. It came with one of {suspects}.",
                "unverified": f"{what}{measured} is real, but could not be pinned on one of {suspects}.",
            }[found.end]
        ]
    skipped = f", and skipped {', '.join(commit[:8] for commit in found.skipped)}" if found.skipped else ""
    return [*lines, f"It took {count(found.runs, 'run')}{skipped}."] if found.runs else lines
