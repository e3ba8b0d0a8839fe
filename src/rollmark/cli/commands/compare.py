"""`compare` and `bisect`."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rollmark.cli.announcing import append_summary, post_bisection
from rollmark.cli.commands.cost import bisect_env, compare_env, refuse_with_env
from rollmark.cli.commands.suite import NamesArgument, SmokeOption, print_notes, print_warnings
from rollmark.cli.interruption import INTERRUPTED, interruption
from rollmark.cli.options import (
    DEFAULT_STORE,
    DEFAULT_SUITE,
    JsonOption,
    MarkdownOption,
    StoreOption,
    SuiteOption,
    TargetOption,
    at_most_one,
    console,
    print_json,
    store_at,
)
from rollmark.errors import InfraError, UsageError
from rollmark.phrasing import one_line

if TYPE_CHECKING:
    from rollmark.clusters.targets import Target
    from rollmark.comparison.rows import Compared
    from rollmark.history.record import Bisection
    from rollmark.history.store.store import Store

app = typer.Typer()

_RESUMABLE = "interrupted; the same command goes on from here"

MaxPairsOption = Annotated[
    int, typer.Option(min=1, max=1000, metavar="N", help="The most pairs of runs for one decision.")
]
EnvOption = Annotated[
    str | None,
    typer.Option("--env", metavar="ENV", help="Instead of tests: this env's CPU time, waiting and memory."),
]
PolicyOption = Annotated[
    str | None,
    typer.Option(
        "--policy", metavar="POLICY", help="With --env: constant:JSON or FILE.py:NAME.", show_default="random"
    ),
]


@app.command(epilog="Example: rollmark compare --base main --smoke")
def compare(
    base: Annotated[str, typer.Option(metavar="REF", help="The commit to compare with.")],
    names: NamesArgument = None,
    head: Annotated[
        str | None, typer.Option(metavar="REF", help="The commit to judge.", show_default="the working tree")
    ] = None,
    env: EnvOption = None,
    policy: PolicyOption = None,
    same_behaviour: Annotated[
        bool, typer.Option("--same-behaviour", help="With --env: also exit 1 if an episode plays otherwise.")
    ] = False,
    smoke: SmokeOption = False,
    on: TargetOption = "local",
    max_pairs: MaxPairsOption = 40,
    strict: Annotated[
        bool, typer.Option("--strict", help="Also exit 1 if anything is too noisy to say, or new.")
    ] = False,
    accept: Annotated[
        list[str] | None,
        typer.Option(
            metavar="TEST[:METRIC]",
            help="A change that is meant. A commit can say so too, in a `Rollmark-Accept:` line.",
        ),
    ] = None,
    markdown: MarkdownOption = False,
    suite: SuiteOption = DEFAULT_SUITE,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Judge a change against its base, in pairs of runs, and exit 1 if anything is worse or unjudged."""
    at_most_one(json=as_json, markdown=markdown)
    if env is not None:
        refuse_with_env(NAME=names, smoke=smoke, on=on != "local")
        compared, commit = compare_env(env, base, head, policy, max_pairs, accept or [], same_behaviour)
        _print_results([compared], base, commit, None, as_json, markdown)
        raise _exit_for([compared], strict)
    if policy or same_behaviour:
        raise UsageError(f"{'--policy' if policy else '--same-behaviour'} needs --env")
    from rollmark.clusters.targets import resolve_target
    from rollmark.comparison.accepting import accepted_in_commits
    from rollmark.comparison.compare import Comparer
    from rollmark.comparison.revisions import Revisions
    from rollmark.reports.progress import Progress
    from rollmark.reports.text import comparison as text
    from rollmark.runner.limits import Limits, check_offline
    from rollmark.runner.runner import Runner

    target, opened = resolve_target(on), store_at(store)
    with interruption() as cancel, closing(Revisions(suite, opened.local_dir)) as revisions:
        old, new = revisions.at(base), revisions.at(head)
        meant = [*(accept or []), *accepted_in_commits(revisions.checkout, old.commit or base, new.commit)]
        comparer = Comparer(revisions, old, new, accepted=meant)
        tests = comparer.plan(names or [], smoke)
        check_offline([test for test in tests.values() if test], target, Limits())
        print_notes([f"comparing {new.label} with {base} ({old.label})"])
        print_warnings(one.smoke if smoke else one.full for one in new.suite.tests if one.full.name in tests)
        with (
            Progress(console(stderr=True)) as progress,
            Runner(target, opened, progress, cancel=cancel) as runner,
        ):
            results = list(
                comparer.run(runner, tests, max_pairs, lambda one: progress.say(text.progress_line(one)))
            )

    _print_results(results, base, old.label, opened, as_json, markdown)
    raise typer.Exit(INTERRUPTED) if cancel.is_set() else _exit_for(results, strict)


def _print_results(
    results: list["Compared"], base: str, commit: str, store: "Store | None", as_json: bool, markdown: bool
) -> None:
    from rollmark.reports.text import comparison as text

    label = commit[:8] if base.startswith(commit[:7]) else f"{commit[:8]} ({base})"
    append_summary(summary := text.comparison_summary(results, label))
    if as_json:
        print_json(text.as_json(results))
    elif markdown:
        print(summary, end="")
    else:
        text.print_comparison(console(), results, label, store)


def _exit_for(results: list["Compared"], strict: bool) -> Exception:
    from rollmark.comparison.rows import passes

    is_worse = any(row.fails and row.verdict == "worse" for one in results for row in one.rows)
    if not is_worse and (lost := [one_line(one.test) for one in results if one.is_lost]):
        return InfraError(f"the infrastructure failed, so these were not compared: {', '.join(lost)}")
    return typer.Exit(0 if passes(results, strict=strict) else 1)


@app.command(epilog="Example: rollmark bisect rollout steps_per_s --good v1.2 --bad main")
def bisect(
    test: Annotated[
        str | None, typer.Argument(metavar="TEST", help="A test's name. With --env, the METRIC.")
    ] = None,
    metric: Annotated[
        str | None,
        typer.Argument(metavar="METRIC", help="Default: that of the open alarm, or else the test's failure"),
    ] = None,
    good: Annotated[
        str | None,
        typer.Option(metavar="REF", help="A commit from before the change.", show_default="from the history"),
    ] = None,
    bad: Annotated[
        str | None,
        typer.Option(metavar="REF", help="A commit that has it.", show_default="HEAD, with --good"),
    ] = None,
    confirmed: Annotated[
        bool,
        typer.Option(
            "--confirmed", help="Instead of TEST: every confirmed alarm that has not been bisected."
        ),
    ] = False,
    env: EnvOption = None,
    policy: PolicyOption = None,
    smoke: SmokeOption = False,
    on: TargetOption = "local",
    max_pairs: MaxPairsOption = 40,
    suite: SuiteOption = DEFAULT_SUITE,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Find the commit behind a drop or a failure, and exit 1 if none is found."""
    if env is not None:
        refuse_with_env(TEST=metric, confirmed=confirmed, smoke=smoke, on=on != "local")
        raise _reported(bisect_env(env, test, good, bad, policy, max_pairs), as_json)
    if policy:
        raise UsageError("--policy needs --env")
    from rollmark.clusters.targets import resolve_target
    from rollmark.comparison.bisect import bisect
    from rollmark.comparison.question import ask
    from rollmark.comparison.revisions import Revisions
    from rollmark.reports.progress import Progress
    from rollmark.runner.lease import Cancelled
    from rollmark.runner.runner import Runner

    if confirmed:
        if test or good or bad or smoke:
            raise UsageError("--confirmed goes by the alarms, so it takes no TEST, --good, --bad or --smoke")
        return _bisect_confirmed(resolve_target(on), store_at(store), suite, max_pairs, as_json)
    if test is None:
        raise UsageError("name a TEST, or give --confirmed")
    target, opened = resolve_target(on), store_at(store)
    with (
        interruption() as cancel,
        closing(Revisions(suite, opened.local_dir)) as revisions,
        Progress(console(stderr=True)) as progress,
    ):
        question = ask(opened, revisions, test, metric, good, bad, smoke)
        try:
            with Runner(target, opened, progress, cancel=cancel) as runner:
                found = bisect(runner, revisions, question, max_pairs, progress.say)
        except Cancelled:
            progress.say(_RESUMABLE)
            raise typer.Exit(INTERRUPTED) from None
    raise _reported(found, as_json)


def _reported(found: "Bisection", as_json: bool) -> typer.Exit:
    from rollmark.reports.text.bisection import bisection_json, bisection_lines, bisection_summary

    if as_json:
        print_json(bisection_json(found))
    else:
        print("\n".join(map(one_line, bisection_lines(found))))
    append_summary(bisection_summary(found))
    post_bisection(found)
    return typer.Exit(0 if found.culprit else 1)


def _bisect_confirmed(target: "Target", store: "Store", suite: Path, max_pairs: int, as_json: bool) -> None:
    from rollmark.comparison.confirmed_alarms import AlarmBisector, awaiting_bisection
    from rollmark.comparison.revisions import Revisions
    from rollmark.reports.progress import Progress
    from rollmark.reports.text.bisection import bisection_json, bisection_lines, bisection_summary
    from rollmark.runner.lease import Cancelled
    from rollmark.runner.runner import Runner

    if not (alarms := awaiting_bisection(store)):
        if as_json:
            print_json([])
        else:
            print("No confirmed alarm is waiting to be bisected.")
        return
    results = []
    with (
        interruption() as cancel,
        closing(Revisions(suite, store.local_dir)) as revisions,
        Progress(console(stderr=True)) as progress,
        Runner(target, store, progress, cancel=cancel) as runner,
    ):
        bisector = AlarmBisector(runner, revisions, max_pairs, progress.say)
        try:
            for found in bisector.run(alarms):
                results.append(found)
                append_summary(bisection_summary(found))
                post_bisection(found)
        except Cancelled:
            progress.say(_RESUMABLE)
    if as_json:
        print_json(list(map(bisection_json, results)))
    else:
        for found in results:
            print("\n  ".join(map(one_line, [f"{found.test}: {found.metric}", *bisection_lines(found)])))
    if cancel.is_set():
        raise typer.Exit(INTERRUPTED)
    if bisector.faults:
        raise InfraError(*bisector.faults)
