"""`check` and `stress`."""

import sys
from contextlib import redirect_stdout
from dataclasses import asdict
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rollmark.cli.options import JsonOption, console, print_json
from rollmark.errors import RollmarkError
from rollmark.files.logs import printable
from rollmark.phrasing import count, one_line

if TYPE_CHECKING:
    from rollmark.diagnostics.check.run import CheckReport
    from rollmark.diagnostics.stress import Level

app = typer.Typer()


class Where(StrEnum):
    embedded = "embedded"
    server = "server"


EnvArgument = Annotated[
    str, typer.Argument(metavar="ENV", help="An env spec file, an OpenEnv folder, a URL or gym:ID.")
]
TestedPlacement = Annotated[
    Where | None, typer.Option(metavar="embedded|server", help="Where the env runs.", show_default="server")
]

_STYLES = {"ok": "green", "warning": "yellow", "failed": "bold red", "skipped": "dim"}
_LEVEL_HEADINGS = (
    *("sessions", "steps/s", "p50 ms", "p95 ms", "p99 ms"),
    *("reset ms", "in resets", "errors", "memory MB", "growth MB"),
)


@app.command(epilog="Example: rollmark check my_env")
def check(env: EnvArgument, placement: TestedPlacement = None, as_json: JsonOption = False) -> None:
    """Play an env and report its faults."""
    from rollmark.diagnostics.check import run as checking
    from rollmark.envs.spec import load_spec

    with redirect_stdout(sys.stderr):
        report = checking.check(load_spec(env), _placement(placement))
    checking.report_check(report)
    failed = report.having("failed")
    if as_json:
        print_json({"passed": not failed, **asdict(report)})
    else:
        _print_findings(report)
    if failed:
        raise RollmarkError(f"{report.name} failed: {', '.join(finding.name for finding in failed)}")


@app.command(epilog="Example: rollmark stress my_env --sessions 256")
def stress(
    env: EnvArgument,
    sessions: Annotated[int, typer.Option(min=1, metavar="N", help="The highest level to try.")] = 64,
    seconds: Annotated[float, typer.Option(min=0.01, metavar="S", help="How long each level runs.")] = 2,
    placement: TestedPlacement = None,
    as_json: JsonOption = False,
) -> None:
    """Find the load that an env holds."""
    from rollmark.diagnostics import stress as stressing
    from rollmark.envs.spec import load_spec

    spec, table = load_spec(env), sys.stderr if as_json else sys.stdout

    def print_row(cells: tuple[str, ...]) -> None:
        print("".join(f"{cell:>10}" for cell in cells), file=table, flush=True)

    def print_level(level: "Level") -> None:
        if level.sessions == 1:
            print_row(_LEVEL_HEADINGS)
        print_row(_level_cells(level))

    with redirect_stdout(sys.stderr):
        report = stressing.stress(
            spec, _placement(placement), max_sessions=sessions, seconds=seconds, on_level=print_level
        )
    stressing.report_stress(report)
    top = report.highest_held
    if as_json:
        print_json({"sessions_held": top.sessions if top else 0, **asdict(report)})
    if top is None:
        raise RollmarkError(f"{report.name} held no level: {report.limit}")
    print(one_line(f"{report.name} held {count(top.sessions, 'session')}. Limit: {report.limit}"), file=table)


def _placement(where: Where | None) -> Any:
    return where.value if where else None


def _print_findings(report: "CheckReport") -> None:
    from rich.table import Column, Table
    from rich.text import Text

    print(f"{one_line(report.name)} ({report.placement})")
    columns = Column(no_wrap=True), Column(no_wrap=True), Column(overflow="fold")
    table = Table(*columns, box=None, show_header=False)
    for finding in report.findings:
        table.add_row(
            Text(finding.status, _STYLES[finding.status]), finding.name, Text(printable(finding.detail))
        )
    console().print(table)


def _level_cells(level: "Level") -> tuple[str, ...]:
    latencies = (level.p50_ms, level.p95_ms, level.p99_ms, level.reset_p50_ms)
    cells = [
        (level.sessions, "d"),
        (level.steps_per_s, ",.0f"),
        *((latency, ",.2f") for latency in latencies),
        (level.reset_share, ".0%"),
        (level.errors, "d"),
        (level.memory_mb, ",.2f"),
        (level.memory_growth_mb, ",.2f"),
    ]
    return tuple("-" if value is None else format(value, form) for value, form in cells)
