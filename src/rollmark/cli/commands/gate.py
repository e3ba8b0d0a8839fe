"""`gate` and `quarantine`."""

from pathlib import Path
from typing import Annotated

import typer

from rollmark.cli.announcing import post_changes
from rollmark.cli.options import (
    DEFAULT_STORE,
    JsonOption,
    MarkdownOption,
    StoreOption,
    at_most_one,
    console,
    evidence_at,
    parse_seconds,
    print_json,
)
from rollmark.errors import UsageError
from rollmark.phrasing import one_line

DEFAULT_QUARANTINE = "14d"

app = typer.Typer()


@app.command(epilog="Example: rollmark gate --commit v2.1 --exact --markdown")
def gate(
    commit: Annotated[
        str | None, typer.Option(metavar="REF", help="A hash, tag or branch. Default: what is checked out")
    ] = None,
    branch: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Judge this branch's latest run. HEAD is for runs on no branch."),
    ] = None,
    exact: Annotated[bool, typer.Option("--exact", help="Carry no pass over from an ancestor.")] = False,
    markdown: MarkdownOption = False,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Say whether a commit can ship, and why not. Exit 0 only if it is ready."""
    from rollmark.history.checkout import Checkout
    from rollmark.history.choosing import choose
    from rollmark.history.gate import judge
    from rollmark.reports.markdown import gate_summary
    from rollmark.reports.text.gate import gate_json, print_gate

    at_most_one(json=as_json, markdown=markdown)
    for flag, value in (("--commit", commit), ("--branch", branch)):
        if value is not None and not value.strip():  # an unset variable must not get another commit's verdict
            raise UsageError(f"{flag} is empty; give it a value, or leave it out")
    if branch is None:
        Checkout.at(Path.cwd())  # nor must a checkout that git refuses to read
    evidence = evidence_at(store)
    lineage, remarks = choose(evidence, commit, branch)
    answer = judge(evidence, lineage, exact=exact)
    for remark in remarks:
        console(stderr=True).print(one_line(f"note: {remark}"), soft_wrap=True)
    if as_json:
        print_json(gate_json(answer))
    elif markdown:
        print(gate_summary(answer), end="")
    else:
        print_gate(console(), answer, store)
    if answer.branch in evidence.last_run:
        post_changes(evidence.store, [answer.branch], evidence, [] if exact else [answer])
    raise typer.Exit(0 if answer.verdict == "ready" else 1)


@app.command(epilog='Example: rollmark quarantine stress_tests --reason "the image lacks a driver" --for 7d')
def quarantine(
    test: Annotated[
        str | None, typer.Argument(metavar="TEST", help="A name, or a glob. With none, list the quarantines.")
    ] = None,
    reason: Annotated[str | None, typer.Option(metavar="TEXT", help="Why; the gate shows it.")] = None,
    length: Annotated[
        str | None, typer.Option("--for", metavar="TIME", help=f"How long. Default: {DEFAULT_QUARANTINE}")
    ] = None,
    lift: Annotated[bool, typer.Option("--lift", help="End the quarantine now.")] = False,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Keep a test out of the gate's verdict for a time. It still runs, and is shown."""
    from rollmark.history import decisions
    from rollmark.reports.text.gate import print_quarantines, quarantines_json

    if test is None and (lift or reason is not None or length is not None):
        raise UsageError("name the test, as in: rollmark quarantine TEST --reason TEXT")
    evidence = evidence_at(store)
    if test is None:
        found = list(evidence.quarantines(evidence.own_commit).values())
    elif lift:
        if length is not None:
            raise UsageError("choose one of --for and --lift")
        found = decisions.lift_quarantine(evidence, test, reason)
    else:
        if reason is None:
            raise UsageError("--reason is missing; say why, for whoever reads the verdict")
        if length and length.strip().replace(".", "").isdigit():
            raise UsageError(f"--for {length}: give a unit, as in {length.strip()}d or {length.strip()}h")
        seconds = parse_seconds("--for", DEFAULT_QUARANTINE if length is None else length)
        found = decisions.quarantine(evidence, test, reason, seconds)
    if as_json:
        print_json(quarantines_json(found))
    else:
        print_quarantines(console(), found)
    if test is not None:
        post_changes(evidence.store, [])
