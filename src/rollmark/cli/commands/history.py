"""`history`, `regressions` and `dashboard`."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from rollmark.cli.announcing import post_changes
from rollmark.cli.help import QueryOrSubcommand
from rollmark.cli.options import (
    DEFAULT_STORE,
    JsonOption,
    MarkdownOption,
    StoreOption,
    at_most_one,
    console,
    evidence_at,
    print_json,
    store_at,
    whole_store_at,
)
from rollmark.errors import UsageError
from rollmark.files.logs import printable
from rollmark.phrasing import one_line

app = typer.Typer()
history_app = typer.Typer(cls=QueryOrSubcommand, help="Show metrics over time, or import them.")
regressions_app = typer.Typer(cls=QueryOrSubcommand, help="List open alarms, accept one, or exclude a run.")
app.add_typer(history_app, name="history")
app.add_typer(regressions_app, name="regressions")

TestArgument = Annotated[str | None, typer.Argument(metavar="TEST", help="A test's name, or a glob.")]
BranchOption = Annotated[str | None, typer.Option(metavar="NAME", help="Leave out other branches.")]
ReasonOption = Annotated[str, typer.Option(metavar="TEXT", help="Why; it is kept in the history.")]


@history_app.command("show", epilog="Example: rollmark history learning_tests --metric '*/steps_per_s'")
def history(
    test: TestArgument = None,
    metric: Annotated[str | None, typer.Option(metavar="NAME", help="A metric's name, or a glob.")] = None,
    branch: BranchOption = None,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV that `history import` reads.")] = False,
) -> None:
    """Show metrics over time."""
    from rollmark.history.export import write_csv, write_json
    from rollmark.history.series import read_series
    from rollmark.reports.text.history import print_runs, print_series

    at_most_one(json=as_json, csv=as_csv)
    opened = store_at(store)
    found = read_series(opened, test, metric, branch)
    if as_json or as_csv:
        sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]  # whatever the locale
        (write_json if as_json else write_csv)(sys.stdout, found)
    elif test:
        print_runs(console(), found, opened.packages)
    else:
        print_series(console(), found)


@history_app.command("import", epilog="Example: rollmark history import old_results.csv")
def import_files(
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE", help="CSV, a result file (.json), or a store's folder.")
    ],
    test: Annotated[str | None, typer.Option(metavar="NAME", help="The test that the file is about.")] = None,
    time: Annotated[str | None, typer.Option(metavar="DATE", help="When it ran, as 2026-03-31.")] = None,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Add metrics from CSV (test, metric, time, value) or result files. Importing twice adds nothing."""
    from dataclasses import asdict

    from rollmark.history.importing.importer import import_files
    from rollmark.history.importing.stores import import_store

    folders = [path for path in files if path.is_dir()]
    if folders and (len(files) > 1 or test or time):
        raise UsageError(f"{folders[0]} is a folder: import a store by itself, with no --test or --time")
    opened = whole_store_at(store)
    # Opening the folder stores the records that a killed runner left in its journal.
    tally = (
        import_store(opened, store_at(str(folders[0].absolute())).local_dir)
        if folders
        else import_files(opened, files, test, time, _progress)
    )
    if as_json:
        print_json(asdict(tally))
    else:
        print(printable(str(tally)))


@contextmanager
def _progress(total: int, noun: str, verb: str) -> Iterator[Callable[[int], None]]:
    from rollmark.rollout.progress import progress_bar

    with progress_bar(total, 0, noun) as advance:
        yield lambda steps: advance(steps, f"{noun}s {verb}" if sys.stderr.isatty() else verb)


@regressions_app.command("show", epilog="Example: rollmark regressions --branch main")
def regressions(
    test: TestArgument = None,
    branch: BranchOption = None,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
    markdown: MarkdownOption = False,
) -> None:
    """List open alarms, and exit 1 if there is one."""
    from rollmark.history.regressions import find_regressions
    from rollmark.reports.markdown import alarm_table, gate_summary
    from rollmark.reports.text.gate import print_notes
    from rollmark.reports.text.history import print_alarms, print_totals

    at_most_one(json=as_json, markdown=markdown)
    evidence = evidence_at(store)
    found = find_regressions(evidence, test, branch)
    if as_json:
        print_json(found.series)
    elif markdown:
        gate = found.gates[0]
        elsewhere = [alarm for alarm in found.alarms if alarm.series.key.branch not in (gate.branch, None)]
        print(gate_summary(gate) + alarm_table("### Open alarms on other branches", elsewhere), end="")
    else:
        print_alarms(console(), found.alarms, found.warnings, store)
        print_notes(console(), found.notes)
        print_totals(console(), len(found.alarms), found.watched)
    post_changes(evidence.store, [branch], evidence, found.gates)
    raise typer.Exit(1 if found.any_counts else 0)


@regressions_app.command(
    epilog='Example: rollmark regressions accept rollouts steps_per_s --reason "new physics"'
)
def accept(
    test: Annotated[str, typer.Argument(metavar="TEST", help="A test's name, or a glob.")],
    reason: ReasonOption,
    metric: Annotated[
        str | None, typer.Argument(metavar="METRIC", help="A metric's name, or a glob. Default: all")
    ] = None,
    branch: BranchOption = None,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Take a metric as it is now: close its alarms, or settle a collapse, a restart or its absence."""
    from rollmark.history import decisions
    from rollmark.history.checkout import Checkout
    from rollmark.reports import wording

    opened = store_at(store)
    accepted = decisions.accept(opened, test, metric, branch, reason, Checkout.if_readable(Path.cwd()))
    if as_json:
        print_json([{"test": one.series.test, "metric": one.series.metric} for one in accepted])
    else:
        for one in accepted:
            print(one_line(wording.acceptance(one)))
    post_changes(opened, [one.series.key.branch for one in accepted])


@regressions_app.command(
    epilog='Example: rollmark regressions exclude 20261226T020000000000Z-9c1274 --reason "disk was full"'
)
def exclude(
    run: Annotated[str, typer.Argument(metavar="RUN", help="An id from `history TEST`, or a run_id.")],
    reason: ReasonOption,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Drop a run from its series and from the gate. Its record is kept."""
    from rollmark.history import decisions

    opened = store_at(store)
    runs = decisions.exclude(opened, run, reason)
    if as_json:
        print_json([{"test": one.test, "run": one.id} for one in runs])
    else:
        print("\n".join(f"Excluded {one.id} of {one_line(one.test)}." for one in runs))
    post_changes(opened, [one.branch for one in runs])


@app.command(epilog="Example: rollmark dashboard --out site")
def dashboard(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write.")] = Path("dashboard"),
    branch: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Judge this branch too, however idle, and open on it. Or a glob."),
    ] = None,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Write the dashboard: static files that open from disk or any web host."""
    from rollmark.history.checkout import Checkout
    from rollmark.reports.dashboard.site import write_site

    # Before a first run, the default store is missing too. Any other that is missing is a typo.
    exists = not store.lower().startswith("s3:") and Path(store).expanduser().is_dir()
    checkout = Checkout.if_readable(Path.cwd())
    may_be_empty = exists or store == DEFAULT_STORE
    page = write_site(whole_store_at(store), out, checkout, branches=branch or [], may_be_empty=may_be_empty)
    if as_json:
        print_json({"page": str(page)})
    else:
        print(f"Dashboard: {page.as_uri()}")
