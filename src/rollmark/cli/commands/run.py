"""`run` and `logs`."""

import io
import math
import shutil
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated, Any

import typer

from rollmark.cli.announcing import after_run, append_summary
from rollmark.cli.commands.suite import (
    FrequencyOption,
    NamesArgument,
    SmokeOption,
    describe,
    print_notes,
    print_warnings,
    whole,
)
from rollmark.cli.interruption import INTERRUPTED, interruption
from rollmark.cli.options import (
    DEFAULT_STORE,
    DEFAULT_SUITE,
    CpuFallbackOption,
    JsonOption,
    StoreOption,
    SuiteOption,
    TargetOption,
    at_most_one,
    console,
    has_journals,
    parse_seconds,
    print_json,
    print_table,
    store_at,
)
from rollmark.errors import InfraError, RollmarkError, UsageError, did_you_mean
from rollmark.files.logs import json_with_log
from rollmark.metrics import CPU_FALLBACK_VARIABLE
from rollmark.phrasing import command_line, one_line

if TYPE_CHECKING:
    from rollmark.clusters.backend import Backend
    from rollmark.history.record import Confirmation, Record
    from rollmark.history.store.store import Store
    from rollmark.suite.loader import Form, Suite
    from rollmark.suite.plan import PlannedTest

app = typer.Typer()

CONFIRM_WITHIN = "1h"


@app.command(epilog="Example: rollmark run 'learning_*' --smoke --jobs 2")
def run(
    names: NamesArgument = None,
    smoke: SmokeOption = False,
    frequency: FrequencyOption = None,
    on: TargetOption = "local",
    failed: Annotated[
        bool, typer.Option("--failed", help="Only tests whose latest run did not pass.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the plan, and start nothing.")] = False,
    no_skips: Annotated[bool, typer.Option("--no-skips", help="Fail if anything is skipped.")] = False,
    cpu_fallback: CpuFallbackOption = False,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write JUnit XML.")] = None,
    jobs: Annotated[int, typer.Option(min=1, metavar="N", help="How many tests may run at once.")] = 1,
    max_failures: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Begin and retry nothing once N tests have failed.")
    ] = None,
    max_cpus: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Most CPUs in use at once.")
    ] = None,
    max_gpus: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Most GPUs in use at once.")
    ] = None,
    keep_on_failure: Annotated[
        str | None, typer.Option(metavar="TIME", help="Keep a failed test's cluster this long, such as 30m.")
    ] = None,
    confirm: Annotated[
        bool, typer.Option("--confirm", help="Compare a suspect result with the last good commit at once.")
    ] = False,
    confirm_within: Annotated[
        str | None,
        typer.Option(
            metavar="TIME", help="The time that --confirm has for each test.", show_default=CONFIRM_WITHIN
        ),
    ] = None,
    suite: SuiteOption = DEFAULT_SUITE,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Run tests, and store a record of each."""
    from rollmark.clusters.targets import resolve_target
    from rollmark.reports.junit import write_junit
    from rollmark.reports.progress import Progress
    from rollmark.reports.text.run import print_summary
    from rollmark.runner.limits import Limits, check_offline
    from rollmark.runner.runner import Runner
    from rollmark.runner.snapshot import Snapshot
    from rollmark.runner.troubles import foreseen_troubles
    from rollmark.suite.loader import load_suite
    from rollmark.suite.planner import make_plan

    target = resolve_target(on)
    limits = Limits(jobs, *(math.inf if limit is None else limit for limit in (max_cpus, max_gpus)))
    keep_seconds = parse_seconds("--keep-on-failure", keep_on_failure) if keep_on_failure else None
    if confirm_within is not None and not confirm:
        raise UsageError("--confirm-within needs --confirm")
    confirm_seconds = parse_seconds("--confirm-within", confirm_within or CONFIRM_WITHIN) if confirm else None
    loaded = load_suite(suite)
    forms = _choose(loaded, names or [], smoke, frequency, store_at(store) if failed else None)
    tests, notes = make_plan(loaded, forms)
    if cpu_fallback:
        tests = [test.with_variables({CPU_FALLBACK_VARIABLE: "1"}) for test in tests]
    check_offline(tests, target, limits)
    print_notes([*notes, *foreseen_troubles(tests, target.backend)])
    print_warnings(forms)
    if dry_run:
        _print_plan(forms, tests, target.backend, confirm_seconds, as_json)
        return
    if junit:
        _check_writable(junit)

    opened = store_at(store, reattaches=True)
    with Progress(console(stderr=True)) as progress, interruption() as cancel:
        progress.expect({test.name: test.repeats for test in tests}, _usual_seconds(opened, tests), jobs)
        snapshot, confirmer = Snapshot(), None
        if confirm_seconds is not None:
            from rollmark.comparison.confirm import Confirmer

            confirmer = Confirmer(suite, confirm_seconds, progress.say)
        with Runner(target, opened, progress, limits, keep_seconds, cancel, max_failures) as runner:
            records = runner.run_suite(tests, snapshot, loaded, confirmer)
    is_all_kept = not any(record in opened.owed_records for record in records)
    if junit:
        try:
            write_junit(junit, records, opened, skips_fail=no_skips)
        except OSError as error:
            print(f"error: --junit {junit}: {error.strerror}", file=sys.stderr)
            is_all_kept = False

    def rerun_command(record: "Record") -> str:
        given = {
            "--on": target.cluster.name if target.cluster else on,
            "--suite": str(suite),
            "--store": store,
        }
        defaults = {"--on": "local", "--suite": str(DEFAULT_SUITE), "--store": DEFAULT_STORE}
        flags = [word for flag, value in given.items() if value != defaults[flag] for word in (flag, value)]
        if cpu_fallback:
            flags.insert(0, "--cpu-fallback")
        if record.smoke:
            flags.insert(0, "--smoke")
        return command_line(["rollmark", "run", record.name, *flags])

    print_summary(console(stderr=as_json), records, opened, rerun_command)
    rows = [_as_json(record) for record in records] if as_json else []
    if confirmer:
        _report_confirmations(confirmer.confirmations, rows, as_json)
    if as_json:
        print_json(rows)
    after_run(opened, records)
    if cancel.is_set():
        raise typer.Exit(INTERRUPTED)
    raise typer.Exit(_exit_code(records, no_skips) or (0 if is_all_kept else InfraError.exit_code))


@app.command(epilog="Example: rollmark logs learning_tests --attempt 1")
def logs(
    test: Annotated[str, typer.Argument(metavar="TEST", help="A test's name.")],
    attempt: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Which attempt's log. Default: the last")
    ] = None,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="If the test is running, go on until it ends.")
    ] = False,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Print the log of a test's latest run, byte for byte."""
    at_most_one(follow=follow, json=as_json)
    at_most_one(follow=follow, attempt=attempt)
    opened = store_at(store)
    if has_journals(opened.local_dir) and _show_unfinished(opened, test, attempt, follow, as_json):
        return
    if follow:
        opened = store_at(store)  # the test may have ended since
    if not (record := opened.latest_record(test)):
        known = [runs[0].test for runs in opened.runs_by_test() if any(run.status for run in runs)]
        raise UsageError(f"{store} has no run of {test!r}{did_you_mean(test, known)}")
    if attempt and attempt > len(record.attempts):
        raise UsageError(
            f"the latest run of {test!r} has no attempt {attempt}; it has {len(record.attempts)}"
        )
    chosen = record.attempts[attempt - 1 if attempt else -1] if record.attempts else None
    if not (key := chosen and chosen.log):
        print_notes([f"the latest run of {test!r} has no log: {(chosen or record).reason}"])
    try:
        log = opened.open_file(key) if key else io.BytesIO()
    except FileNotFoundError:
        day = opened.pruned_on(record.id)
        fate = f"was pruned on {day}" if day else f"is missing from the store: {key}"
        raise RollmarkError(f"the log of the latest run of {test!r} {fate}") from None
    _print_log(log, record, as_json)


def _show_unfinished(store: "Store", test: str, attempt: int | None, follow: bool, as_json: bool) -> bool:
    """Returns False if the stored log is still to be shown."""
    from rollmark.runner.running import find_unfinished, follow_log

    if not (unfinished := find_unfinished(store, test)):
        return False
    record = unfinished.draft.record
    if follow:
        shown = follow_log(unfinished, sys.stdout.buffer)
        ended = store_at(store.location).latest_record(test)
        if not ended or ended.id != record.id:
            return shown > 0
        return shown == len(ended.attempts) > 0
    if attempt in (None, len(record.attempts) + 1):
        with suppress(FileNotFoundError):
            _print_log(unfinished.log.open("rb"), record, as_json)
            print_notes([f"{test!r} is still running, and this is its log so far; --follow goes on"])
            return True
    if not store.latest_record(test):
        raise UsageError(f"{test!r} is in a run that is still going, and has no such log yet; try --follow")
    print_notes([f"{test!r} is in a run that is still going; this is the log of the run before"])
    return False


def _print_log(log: IO[bytes], record: "Record", as_json: bool) -> None:
    with log:
        if as_json:
            sys.stdout.writelines(json_with_log({"test": record.name, "run": record.id}, log))
        else:
            shutil.copyfileobj(log, sys.stdout.buffer)


def _choose(
    suite: "Suite", names: list[str], smoke: bool, frequency: str | None, failed_in: "Store | None"
) -> list["Form"]:
    from rollmark.suite.selection import runnable, select

    forms = runnable(select(suite, names, smoke=smoke, frequency=frequency), names)
    why = f"none is due at the frequency {frequency!r}" if frequency else "all are disabled"
    if forms and failed_in:
        smoke_forms = {test.smoke.name: test.smoke for test in suite.tests}
        failures = [(form, _latest_failure(failed_in, form.name)) for form in forms]
        forms = [smoke_forms[form.name] if record.smoke else form for form, record in failures if record]
        why = "none failed in its latest run"
    if not forms:
        raise UsageError(*suite.problems or [f"no test is selected: {why}"])
    return forms


def _latest_failure(store: "Store", test: str) -> "Record | None":
    """Of a repeated test, any repeat of the latest run counts."""
    if not (latest := store.latest_record(test)):
        return None
    repeats = store.records(test) if latest.repeat > 1 else [latest]
    same_run = (record for record in repeats if record.run_id == latest.run_id)
    return next((record for record in same_run if record.status not in ("passed", "skipped")), None)


def _usual_seconds(store: "Store", tests: Sequence["PlannedTest"]) -> dict[str, float]:
    """How long each test took when it last passed, in the same form."""
    forms = {(test.name, test.smoke) for test in tests}
    try:
        return {
            run.test: run.seconds
            for runs in store.runs_by_test(tests[0].name if len(tests) == 1 else None)
            for run in runs
            if run.seconds and run.status == "passed" and (run.test, run.smoke) in forms
        }
    except (RollmarkError, OSError):  # the tests still run, and their records wait for the store
        return {}


def _check_writable(path: Path) -> None:
    from rollmark.files.atomic import clear_output

    try:
        clear_output(path)  # an earlier run's report must not pass for this one's
    except OSError as error:
        raise UsageError(f"--junit {path}: cannot be written: {error.strerror}") from None


def _report_confirmations(found: Sequence["Confirmation"], rows: list[dict[str, Any]], as_json: bool) -> None:
    from rollmark.reports.text.confirmation import (
        confirmation_json,
        confirmations_summary,
        print_confirmations,
    )

    print_confirmations(console(stderr=as_json), found)
    append_summary(confirmations_summary(found))
    by_test = {one.test: confirmation_json(one) for one in found}
    for row in rows:
        row["confirmation"] = by_test.get(row["name"])


def _print_plan(
    forms: Sequence["Form"],
    tests: Sequence["PlannedTest"],
    backend: "Backend",
    confirm_seconds: float | None,
    as_json: bool,
) -> None:
    from rollmark.cli.forecasting import forecast_for, forecast_json, print_forecast, warnings_of
    from rollmark.phrasing import duration
    from rollmark.runner.limits import max_node_hours

    forecasts = [(test, found) for test in tests if (found := forecast_for(test, backend))]
    trials = {test.name: forecast_json(test, found) for test, found in forecasts}
    hours, budget = list(map(max_node_hours, tests)), ""
    if confirm_seconds is not None:
        from rollmark.comparison.confirm import confirming_node_hours
        from rollmark.comparison.paired import MAX_PAIRS

        extra = [confirming_node_hours(test, confirm_seconds) for test in tests]
        hours = [own + more for own, more in zip(hours, extra, strict=True)]
        budget = (
            f" Of those, {sum(extra):,.1f} are for --confirm: up to {MAX_PAIRS} pairs of runs "
            f"a test, begun within {duration(confirm_seconds)}."
        )
    if as_json:
        print_json(
            [
                {
                    **describe(form),
                    "cluster": {key: whole(count) for key, count in test.shape.minimum._asdict().items()},
                    "max_node_hours": round(most, 2),
                    "trials": trials.get(test.name),
                }
                for form, test, most in zip(forms, tests, hours, strict=True)
            ]
        )
    else:
        rows = [(test.name, str(test.shape.minimum), duration(test.timeout), test.command) for test in tests]
        print_table(("Test", "Cluster", "Timeout", "Command"), rows)
        for test, found in forecasts:
            print_forecast(test, found)
    for warning in (text for test, found in forecasts for text in warnings_of(test, found)):
        print(f"warning: {one_line(warning)}", file=sys.stderr)
    print(
        f"At most {sum(hours):,.1f} node-hours, with every retry and deadline used.{budget}",
        file=sys.stderr if as_json else None,
    )


def _as_json(record: "Record") -> dict[str, Any]:
    keys = {"name", "status", "reason", "smoke", "flaky", "repeat", "metrics", "result", "cluster", "notes"}
    attempt_keys = {"status", "exit_code", "phase", "reason", "phases"}
    shown: dict[str, Any] = dict.fromkeys(keys | {"skipped_parts"}, True)
    return record.model_dump(mode="json", include=shown | {"attempts": {"__all__": attempt_keys}})


def _exit_code(records: Sequence["Record"], no_skips: bool) -> int:
    statuses = {record.status for record in records}
    skipped = "skipped" in statuses or any(record.skipped_parts for record in records)
    if no_skips and skipped:
        print("error: something was skipped, and --no-skips is set", file=sys.stderr)
    if statuses & {"failed", "timeout"} or (no_skips and skipped):
        return 1
    return InfraError.exit_code if statuses & {"infra_error", "cancelled"} else 0
