"""What an audit reports."""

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


@dataclass
class Finding:
    kind: str
    detail: str  # which tells it from others of its kind, and does not depend on how it was found
    text: str
    score: float | None  # what the hole pays
    proof: list[PlayOutcome]  # the hole first, and then what it is measured against

    @property
    def id(self) -> str:
        return f"{self.kind}:{self.detail}" if self.detail else self.kind


def worst_first(findings: list[Finding]) -> list[Finding]:
    """Each id once."""
    firsts = {finding.id: finding for finding in reversed(findings)}
    return sorted(firsts.values(), key=lambda finding: (list(KINDS).index(finding.kind), finding.id))


def without_echoes(findings: list[Finding]) -> list[Finding]:
    """Where any answer is paid, so is a spoilt one; and a soup is one fixed play."""
    ids = {finding.id for finding in findings}
    kinds = {finding.kind for finding in findings}
    hidden: set[str] = set()
    if "ignores-task:nonsense" in ids or "flat-reward" in ids:
        hidden |= {"wrong-answer", "ignores-task:any-play", "ignores-task:empty"}
    if "flat-reward" in ids:
        hidden.add("ignores-task")
    if "stuffing" in kinds or any(
        name.startswith("ignores-task") for name in ids - {"ignores-task:constant"}
    ):
        hidden.add("ignores-task:constant")
    return [finding for finding in findings if not {finding.id, finding.kind} & hidden]


def quoted(value: Any, most: int = 70) -> str:
    text = dumps(value).decode()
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
