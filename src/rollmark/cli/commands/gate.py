"""`gate` and `quarantine`."""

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
    parse_seconds,
    print_json,
    store_at,
    whole_store_at,
)
from rollmark.errors import UsageError, did_you_mean

DEFAULT_QUARANTINE = "14d"

app = typer.Typer()


@app.command(epilog="Example: rollmark gate --branch release-2.1 --markdown")
def gate(
    branch: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="HEAD stands for runs on no branch. Default: the main branch"),
    ] = None,
    markdown: MarkdownOption = False,
    store: StoreOption = DEFAULT_STORE,
    as_json: JsonOption = False,
) -> None:
    """Say whether a branch can ship, and why not. Exit 0 only if it is ready."""
    from rollmark.history.evidence import read_evidence
    from rollmark.history.gate import judge
    from rollmark.reports.markdown import gate_summary
    from rollmark.reports.text.gate import gate_json, print_gate

    at_most_one(json=as_json, markdown=markdown)
    if branch is not None and not branch.strip():  # an unset variable must not get the main branch's verdict
        raise UsageError("--branch is empty; name a branch, or leave it out for the main one")
    opened = whole_store_at(store)
    evidence = read_evidence(opened)
    answer = judge(evidence, evidence.main_branch if branch is None else None if branch == "HEAD" else branch)
    if answer.branch not in evidence.last_run:
        where = f" on the branch {branch!r}{did_you_mean(branch, filter(None, evidence.last_run))}"
        console(stderr=True).print(f"note: {store} has no runs{where if branch else ''}", soft_wrap=True)
    if as_json:
        print_json(gate_json(answer))
    elif markdown:
        print(gate_summary(answer), end="")
    else:
        print_gate(console(), answer, store)
    if answer.branch in evidence.last_run:
        post_changes(opened, [answer.branch], evidence)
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
    from rollmark.history.evidence import Evidence
    from rollmark.reports.text.gate import print_quarantines, quarantines_json

    if test is None and (lift or reason is not None or length is not None):
        raise UsageError("name the test, as in: rollmark quarantine TEST --reason TEXT")
    opened = store_at(store)
    if test is None:
        found = list(Evidence(opened).quarantines.values())
    elif lift:
        if length is not None:
            raise UsageError("choose one of --for and --lift")
        found = decisions.lift_quarantine(opened, test, reason)
    else:
        if reason is None:
            raise UsageError("--reason is missing; say why, for whoever reads the verdict")
        if length and length.strip().replace(".", "").isdigit():
            raise UsageError(f"--for {length}: give a unit, as in {length.strip()}d or {length.strip()}h")
        seconds = parse_seconds("--for", DEFAULT_QUARANTINE if length is None else length)
        found = decisions.quarantine(opened, test, reason, seconds)
    if as_json:
        print_json(quarantines_json(found))
    else:
        print_quarantines(console(), found)
    if test is not None:
        post_changes(opened, [])
