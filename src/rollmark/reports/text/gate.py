"""The gate's answer and its quarantines, for the terminal and as JSON."""

from collections.abc import Sequence
from typing import Any

from rich.console import Console
from rich.text import Text

from rollmark.history.gate import BLOCKING, Gate, Note
from rollmark.history.record import Quarantine
from rollmark.history.run import iso_time, short_time
from rollmark.phrasing import one_line
from rollmark.reports import wording

_STYLES = {"ready": "bold green", "unproven": "bold yellow", "blocked": "bold red"}
_LABEL_WIDTH = 14
MAX_NOTES = 40


def print_verdict(console: Console, gate: Gate) -> None:
    line = Text(one_line(wording.verdict_line(gate)))
    line.stylize(_STYLES[gate.verdict], 0, len(wording.VERDICTS[gate.verdict]))
    console.print(line, soft_wrap=True)


def print_gate(console: Console, gate: Gate, store: str) -> None:
    """The verdict, and then its reasons, the passes that were carried over, the warnings and the notes."""
    print_verdict(console, gate)
    for reason in gate.reasons:
        if reason.kind != "empty":
            style = "red" if reason.kind in BLOCKING else "yellow"
            _print_line(console, reason.kind, style, wording.sentence(reason))
        if alarm := reason.alarm:
            _print_line(console, "", "", wording.alarm_details(alarm))
    for test in gate.carried:
        _print_line(console, "carried over", "dim", wording.carried_over(test))
    warnings = gate.mere_warnings
    for warning in warnings[:MAX_NOTES]:
        _print_line(console, "warning", "yellow", wording.warning_line(warning))
    if len(warnings) > MAX_NOTES:
        _print_line(console, "", "", f"And {len(warnings) - MAX_NOTES:,} more, in `rollmark gate --json`.")
    print_notes(console, gate.notes)
    if series := next((reason.series for reason in gate.reasons if reason.series), None):
        command = wording.accept_command(series, store)
        console.print(one_line(f"If the change is meant: {command}"), soft_wrap=True)
    if gate.expires:
        console.print(f"This holds until {short_time(gate.expires)} UTC.")


def print_notes(console: Console, notes: Sequence[Note]) -> None:
    for note in notes[:MAX_NOTES]:
        _print_line(console, "note", "dim", wording.sentence(note))
    if len(notes) > MAX_NOTES:
        _print_line(console, "", "", f"And {len(notes) - MAX_NOTES:,} more, in `rollmark gate --json`.")


def gate_json(gate: Gate) -> dict[str, Any]:
    return {
        "verdict": gate.verdict,
        "commit": gate.commit,
        "branch": gate.branch,
        "reasons": [
            {"test": one.test, "text": wording.sentence(one), "kind": one.kind} for one in gate.reasons
        ],
        "notes": [{"test": one.test, "text": wording.sentence(one)} for one in gate.notes],
        "warnings": [
            {"test": one.series.test, "metric": one.series.metric, "text": wording.warning_line(one)}
            for one in gate.warnings
        ],
        "expires": iso_time(gate.expires) if gate.expires else None,
        "tests": [
            {
                "test": test.test,
                "suite": test.suite,
                "state": test.state,
                "excuse": test.excuse,
                "flaky": test.flaky,
                "run": test.run.id if test.run else None,
                "commit": test.run.commit if test.run else None,
                "commits_back": test.commits_back,
                "carried": test.is_carried,
                "culprit": test.bisection.culprit if test.bisection else None,
            }
            for test in gate.tests
        ],
    }


def print_quarantines(console: Console, quarantines: Sequence[Quarantine]) -> None:
    for one in quarantines:
        if one.until:
            text = f"is quarantined until {short_time(one.until.timestamp())} UTC by {one.by}: {one.reason}"
        else:
            text = "is no longer quarantined."
        console.print(one_line(f"{one.test} {text}"), soft_wrap=True)
    if not quarantines:
        console.print("No test is quarantined.")


def quarantines_json(quarantines: Sequence[Quarantine]) -> list[dict[str, Any]]:
    return [one.model_dump(mode="json", include={"test", "until", "reason", "by"}) for one in quarantines]


def _print_line(console: Console, label: str, style: str, text: str) -> None:
    console.print(Text.assemble((label.ljust(_LABEL_WIDTH), style), one_line(text)), soft_wrap=True)
