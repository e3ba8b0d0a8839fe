"""A run on the terminal, when it is over."""

from collections import Counter
from collections.abc import Callable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from rollmark.files.logs import printable
from rollmark.history.record import Record
from rollmark.history.store.store import Store
from rollmark.phrasing import amount, one_line
from rollmark.reports.text.record import STYLES, label, log_tail, status_of, took
from rollmark.suite.shape import Totals

SHOWN_METRICS = 8


def print_summary(
    console: Console, records: Sequence[Record], store: Store, rerun_command: Callable[[Record], str]
) -> None:
    for record in records:
        if record.status in ("failed", "timeout", "infra_error"):
            _print_failure(console, record, store, rerun_command(record))
    table = Table("Test", "Status", "Time", "Ran on", "Metrics", box=None, pad_edge=False)
    for column in table.columns:
        column.overflow = "fold"
    for record in records:
        table.add_row(label(record), status_of(record), took(record), _ran_on(record), _metrics(record))
    console.print()
    console.print(table)
    for record in records:
        skips = [f"skipped {part}: {why}" for part, why in record.skipped_parts.items()]
        if record.status == "skipped":
            skips.append(f"skipped: {record.reason}")
        for line in (*skips, *record.notes):
            console.print(Text(f"{label(record)}: {one_line(line)}", "dim"), soft_wrap=True)
    unbegun = Counter(record.reason for record in records if not record.attempts)
    for reason, count in unbegun.items():
        console.print(f"{count} cancelled: {printable(reason)}", style="yellow", soft_wrap=True)
    counts = Counter(record.status for record in records)
    console.print(", ".join(f"{count} {status}" for status, count in counts.items()), style="bold")


def _print_failure(console: Console, record: Record, store: Store, rerun: str) -> None:
    attempt = record.attempts[-1]
    heading = f"\n{label(record)}: {record.status} in phase {attempt.phase}: {printable(record.reason)}"
    console.print(Text(heading, STYLES[record.status]), soft_wrap=True)
    for line in log_tail(store, attempt).splitlines():
        console.print(Text(f"  | {line}"), soft_wrap=True)
    console.print(Text(f"  rerun: {rerun}"), soft_wrap=True)


def _ran_on(record: Record) -> str:
    if not (cluster := record.cluster):
        return ""
    size = str(Totals(cluster.nodes, cluster.cpus, cluster.gpus))
    return size + (" (scaled down)" if cluster.scaled_down else "")


def _metrics(record: Record) -> str:
    """Those with a unit, a direction or a bound come first: somebody cared about them."""
    names = sorted(record.metrics, key=lambda name: name not in record.metric_rules)
    lines = []
    for name in names[:SHOWN_METRICS]:
        value, rule = record.metrics[name], record.metric_rules.get(name)
        shown = "NaN" if value is None else amount(value, rule.unit if rule else None)
        lines.append(one_line(f"{name} = {shown}"))
    if len(names) > SHOWN_METRICS:
        lines.append(f"and {len(names) - SHOWN_METRICS} more")
    return "\n".join(lines)
