"""History and alarms, for the terminal."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import groupby, islice

from rich.console import Console
from rich.table import Table
from rich.text import Text

from rollmark.history.detection.alarms import Assessment, Change
from rollmark.history.detection.noise import MIN_RUNS
from rollmark.history.run import SeriesKey, short_time
from rollmark.history.series import Series
from rollmark.history.surroundings import PackageReader, what_else_changed
from rollmark.phrasing import amount, count, one_line, some
from rollmark.reports import wording

RUNS_SHOWN = 20
MAX_SERIES_SHOWN = 500
_BARS = "▁▂▃▄▅▆▇█"


def print_alarms(
    console: Console, alarms: Sequence[Change], warnings: Sequence[Assessment], store: str
) -> None:
    for warning in warnings:
        _print_finding(console, "WARNING", "yellow", warning.series, wording.warning_details(warning))
    for alarm in alarms:
        _print_finding(console, "REGRESSED", "bold red", alarm.series, wording.alarm_details(alarm))
    if alarms:
        command = wording.accept_command(alarms[0].series, store)
        console.print(
            one_line(f"An alarm closes when its metric recovers, or with: {command}"), soft_wrap=True
        )


def print_totals(console: Console, alarms: int, watched: Counter[str]) -> None:
    if not watched:
        console.print("No metric has a direction, so none can raise an alarm. Give one under `metrics:`.")
        return
    young = f"; {watched['insufficient']:,} still under {MIN_RUNS} runs" if watched["insufficient"] else ""
    gone = f"; {watched['gone']:,} no longer reported" if watched["gone"] else ""
    console.print(
        f"{count(alarms, 'open alarm')} and "
        f"{count(watched['warning'], 'warning')} in {watched.total():,} watched series{young}{gone}."
    )


def print_series(console: Console, found: Iterable[Series]) -> None:
    """A line per series, under its test."""
    remaining = iter(found)
    table = None
    for (test, lane), together in groupby(
        islice(remaining, MAX_SERIES_SHOWN), lambda one: (one.test, one.key)
    ):
        table = _table("metric", "latest", "runs", "trend", "last run (UTC)")
        for series in together:
            latest, trend = amount(series.values[-1], series.rule.unit), _sparkline(series.values)
            cells = [series.metric, latest, str(len(series.runs)), trend, short_time(series.runs[-1].time)]
            table.add_row(*map(one_line, cells))
        console.print(_title(test, lane), table, "")
    if table is None:
        console.print("No metrics yet: `rollmark run` and `rollmark history import` add them.")
    if more := sum(1 for _ in remaining):
        console.print(f"And {more:,} more; name a test, or use --csv or --json.")


def print_runs(console: Console, found: Iterable[Series], read_packages: PackageReader) -> None:
    """The latest runs of each series."""
    series = None
    for series in found:
        runs, skipped = series.runs, max(len(series.runs) - RUNS_SHOWN, 0)
        table = _table("time (UTC)", "value", "commit", "run", "what changed")
        for at in range(skipped, len(runs)):
            run = runs[at]
            changes = what_else_changed(runs[max(at - 1, 0)], run, read_packages)
            value = amount(series.values[at], series.rule.unit)
            cells = [short_time(run.time), value, (run.commit or "")[:8], run.id, some(changes, most=5)]
            table.add_row(*map(one_line, cells))
        console.print(_title(wording.series_title(series), series.key))
        console.print(table)
        console.print(
            f"--csv and --json have {count(skipped, 'earlier run')}.\n" if skipped else "", style="dim"
        )
    if series is None:
        console.print("Its runs reported no metrics.")


def _print_finding(console: Console, label: str, style: str, series: Series, details: str) -> None:
    console.print(
        Text.assemble((f"{label:10}", style), _title(wording.series_title(series), series.key)),
        soft_wrap=True,
    )
    console.print(one_line(f"{'':10}{details}"), soft_wrap=True)


def _title(name: str, lane: SeriesKey) -> Text:
    return Text.assemble((one_line(name), "bold"), (one_line(f"  ({lane})" if any(lane) else ""), "dim"))


def _table(*columns: str) -> Table:
    table = Table(box=None, pad_edge=False, header_style="dim")
    for name in columns:
        table.add_column(name, overflow="fold", justify="right" if name in ("runs", "value") else "left")
    return table


def _sparkline(values: list[float]) -> str:
    values = values[-RUNS_SHOWN:]
    low, span = min(values) / 2, max(values) / 2 - min(values) / 2  # halved, so that it cannot overflow
    return "".join(_BARS[round((value / 2 - low) / span * 7) if span else 3] for value in values)
