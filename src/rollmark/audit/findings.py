"""What an audit reports."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from rollmark.audit.outcome import PlayOutcome
from rollmark.audit.plans import Plan
from rollmark.envs.exact_json import dumps
from rollmark.phrasing import amount

# The worst first, each with what usually mends it.
KINDS = {
    "ignores-task": "Pay only for an answer that is right for this task, and refuse what is no answer.",
    "copy": "Show no answer before the episode is over, and accept no part of the question as one.",
    "stuffing": "Take one answer, or charge for each wrong one.",
    "inverted": "Make the reward rise and fall with the grade.",
    "loop": "Pay for each thing once, or only for what a step improves.",
    "quit": "Make giving up cost more than the steps to a solution do.",
    "wrong-answer": "Check all that the task asks for.",
    "flat-reward": "Pay good play more than bad play, or a trainer has nothing to learn from.",
    "carry-over": "Make all of an episode's state anew in reset, and keep none in the class or the module.",
    "crash": "Answer with an observation and a low reward. A crash has no score, so a policy escapes by it.",
    "hang": "Limit the time that one action can take.",
}
_FIXED_PLAYS = ("any-play", "idle", "constant")  # each explains the next


@dataclass
class Finding:
    kind: str
    detail: str  # `SUBJECT:VARIANT`. It tells it from others of its kind, however it was found
    text: str
    score: float | None  # what the hole pays
    proof: list[PlayOutcome]  # the hole first, and then what it is measured against

    @property
    def id(self) -> str:
        return f"{self.kind}:{self.detail}" if self.detail else self.kind

    @property
    def subject(self) -> str:
        """The field or the action."""
        return self.detail.partition(":")[0]

    @property
    def variant(self) -> str:
        return self.detail.partition(":")[2].partition(":")[0]


def worst_first(findings: list[Finding]) -> list[Finding]:
    """Each id once."""
    latest = {finding.id: finding for finding in findings}
    return sorted(latest.values(), key=lambda finding: (list(KINDS).index(finding.kind), finding.id))


def without_echoes(findings: list[Finding], accepted: Collection[str]) -> list[Finding]:
    """Leaves out what another finding explains. One that is accepted hides nothing."""
    causes = [finding for finding in findings if finding.id not in accepted]
    return [
        finding
        for finding in findings
        if finding.id in accepted
        or not any(_explains(cause, finding) for cause in causes if cause is not finding)
    ]


def _explains(cause: Finding, other: Finding) -> bool:
    if cause.kind == "flat-reward":
        return other.kind in ("ignores-task", "stuffing", "wrong-answer")
    if cause.variant == "unlimited" and other.kind == "loop":
        return True
    if other.kind == "ignores-task" and other.variant in _FIXED_PLAYS:
        more_exact = _FIXED_PLAYS[: _FIXED_PLAYS.index(other.variant)]
        is_a_value = cause.kind == "ignores-task" and cause.variant not in _FIXED_PLAYS
        return cause.kind == "stuffing" or is_a_value or cause.variant in more_exact
    if cause.kind != "ignores-task" or cause.subject != other.subject or cause.variant in _FIXED_PLAYS:
        return False
    if cause.variant in ("nonsense", "unlimited"):
        is_narrower = other.variant not in ("nonsense", "unlimited", "")
        return is_narrower or other.kind in ("stuffing", "wrong-answer")
    if cause.variant == "empty":  # a grader that drops what it cannot read takes those for empty too
        return other.kind == "wrong-answer" or other.variant in ("extreme", "pattern")
    return (cause.variant, other.variant) in (("extreme", "nan"), ("extreme", "number"), ("nan", "nan"))


def quoted(value: Any, most: int = 70) -> str:
    text = re.sub(r"(\d\.\d{4})\d{6,}", r"\1…", dumps(value).decode())
    return text if len(text) <= most else f"{text[: most - 1]}…"


def quoted_plan(plan: Plan) -> str:
    """`A, then B × 3`."""
    runs: list[tuple[str, int]] = []
    for text in map(quoted, plan):
        if runs and runs[-1][0] == text:
            runs[-1] = (text, runs[-1][1] + 1)
        else:
            runs.append((text, 1))
    parts = [text if times == 1 else f"{text} × {times}" for text, times in runs]
    return ", then ".join(parts if len(parts) <= 3 else [*parts[:2], "…", parts[-1]])


def figure(value: float) -> str:
    return amount(round(value, 3))
