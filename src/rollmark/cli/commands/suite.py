"""`list` and `validate`: what a suite holds, and whether it is sound. Neither starts anything."""

import gc
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rollmark.cli.options import (
    DEFAULT_STORE,
    DEFAULT_SUITE,
    JsonOption,
    StoreOption,
    SuiteOption,
    has_journals,
    print_json,
    print_table,
    store_at,
)
from rollmark.phrasing import count, one_line

if TYPE_CHECKING:
    from rollmark.suite.loader import Form

app = typer.Typer()

MAX_WARNINGS = 20

NamesArgument = Annotated[
    list[str] | None, typer.Argument(metavar="NAME", help="Test names or globs. Default: all")
]
SmokeOption = Annotated[bool, typer.Option("--smoke", help="Take each test under its smoke overlay.")]
FrequencyOption = Annotated[
    str | None,
    typer.Option(metavar="F", help="Only tests due at this frequency, such as nightly or weekly,nightly."),
]


@app.command("list", epilog="Example: rollmark list --frequency nightly")
def list_tests(
    names: NamesArgument = None,
    smoke: SmokeOption = False,
    frequency: FrequencyOption = None,
    suite: SuiteOption = DEFAULT_SUITE,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Show the suite's tests, expanded."""
    from rollmark.phrasing import duration
    from rollmark.suite.loader import inert_note, load_suite
    from rollmark.suite.selection import select

    _record_killed_runs(store)
    gc.disable()  # a large suite is many small objects, and this command is over at once
    loaded = load_suite(suite).check()
    forms = select(loaded, names or (), smoke=smoke, frequency=frequency)
    print_notes(inert_note(loaded.inert_keys))
    print_warnings(forms)
    if as_json:
        print_json([describe(form) for form in forms])
        return
    rows = [
        (form.name, form.entry.frequency or "", duration(form.entry.run.timeout), form.command)
        for form in forms
    ]
    print_table(("Test", "Frequency", "Timeout", "Command"), rows)


@app.command(epilog="Example: rollmark validate --suite release_tests.yaml")
def validate(
    suite: SuiteOption = DEFAULT_SUITE, store: StoreOption = DEFAULT_STORE, as_json: JsonOption = False
) -> None:
    """Check the suite, its templates and its app configs, offline."""
    from rollmark.suite.loader import load_suite
    from rollmark.suite.planner import make_plan

    _record_killed_runs(store)
    loaded = load_suite(suite)
    forms = [form for test in loaded.tests for form in (test.full, test.smoke)]
    _, notes = make_plan(loaded, forms)
    print_notes(notes)
    warnings = print_warnings(forms)
    if as_json:
        print_json({"tests": len(loaded.tests), "notes": notes + warnings})
    else:
        print(f"{suite} is valid: {count(len(loaded.tests), 'test')}")


def describe(form: "Form") -> dict[str, Any]:
    return {
        "name": form.name,
        "script": form.script,
        "command": form.command,
        "timeout": whole(form.entry.run.timeout),
        "frequency": form.entry.frequency,
        "smoke": form.smoke,
        "smoke_frequency": form.entry.smoke_test and form.entry.smoke_test.frequency,
        "strict": form.entry.run.strict,
    }


def whole(number: float) -> float:
    """So that JSON says 600, not 600.0."""
    return int(number) if number == int(number) else number


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        print(f"note: {one_line(note)}", file=sys.stderr)


def print_warnings(forms: Iterable["Form"]) -> list[str]:
    warnings = list(dict.fromkeys(warning for form in forms for warning in form.warnings()))
    for warning in warnings[:MAX_WARNINGS]:
        print(f"warning: {one_line(warning)}", file=sys.stderr)
    if len(warnings) > MAX_WARNINGS:
        print(
            f"warning: and {len(warnings) - MAX_WARNINGS:,} more, in `rollmark validate --json`",
            file=sys.stderr,
        )
    return warnings


def _record_killed_runs(store: str) -> None:
    """These commands read no store, and open one only to record what a killed runner left in it."""
    if has_journals(Path(store)):
        store_at(store)
