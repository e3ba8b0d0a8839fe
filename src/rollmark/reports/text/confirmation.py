"""What `run --confirm` found, in words and as JSON."""

from collections.abc import Sequence
from typing import Any

from rich.console import Console
from rich.text import Text

from rollmark.history.record import Confirmation, ConfirmEnd, Settled
from rollmark.phrasing import amount, count, one_line
from rollmark.reports.markdown import escape
from rollmark.reports.wording import rerun_details

_STYLES: dict[ConfirmEnd, str] = {
    "confirmed": "bold red",
    "noise": "dim",
    "shared": "yellow",
    "undecided": "yellow",
}


def print_confirmations(console: Console, confirmations: Sequence[Confirmation]) -> None:
    for one in confirmations:
        for settled in one.metrics:
            console.print(Text(one_line(_line(one, settled)), _STYLES[settled.end]), soft_wrap=True)


def confirmations_summary(confirmations: Sequence[Confirmation]) -> str:
    lines = [f"- {escape(_line(one, settled), 1000)}\n" for one in confirmations for settled in one.metrics]
    return f"## Suspect results\n\n{''.join(lines)}\n" if lines else ""


def confirmation_json(confirmation: Confirmation) -> dict[str, Any]:
    return confirmation.model_dump(mode="json", include={"good", "runs", "metrics"})


def _line(one: Confirmation, settled: Settled) -> str:
    fresh = "" if settled.fresh is None else f", and {amount(settled.fresh)} when run again"
    return (
        f"{one.test}: {settled.metric} was {amount(settled.suspect, settled.unit)} against a usual "
        f"{amount(settled.usual)}{fresh}; {rerun_details(one, settled)} ({count(one.runs, 'extra run')})"
    )
