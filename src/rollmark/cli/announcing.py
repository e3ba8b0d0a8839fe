"""Tells people where things stand after a command: on the terminal, in a job summary and by webhook."""

import os
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from rollmark.cli.options import console, evidence_in
from rollmark.errors import RollmarkError

if TYPE_CHECKING:
    from rollmark.history.evidence import Evidence
    from rollmark.history.gate import Gate, Note
    from rollmark.history.record import Bisection, Record
    from rollmark.history.store.store import Store

WEBHOOK_VARIABLE = "ROLLMARK_WEBHOOK_URL"
SUMMARY_VARIABLE = "GITHUB_STEP_SUMMARY"


def after_run(store: "Store", records: Sequence["Record"]) -> None:
    """Print open alarms and the verdict, write the job summary and post changes. A failure only warns."""
    try:
        from rollmark.history.gate import judge
        from rollmark.reports.markdown import gate_summary, run_summary
        from rollmark.reports.text.gate import print_notes, print_verdict
        from rollmark.reports.text.history import print_alarms

        append_summary(run_summary(records))
        evidence = evidence_in(store)
        tested = dict.fromkeys((record.source.commit, record.source.branch) for record in records)
        gates = [judge(evidence, evidence.lineage(commit, branch)) for commit, branch in tested]
        for gate in gates:
            print_alarms(console(stderr=True), gate.alarms, gate.warnings, store.location)
            print_notes(console(stderr=True), _caveats(gate, records))
            print_verdict(console(stderr=True), gate)
            append_summary(gate_summary(gate))
        post_changes(store, [branch for _, branch in tested], evidence, gates)
    except Exception as error:
        cause = error if isinstance(error, RollmarkError) else repr(error)
        _warn(f"alarms were not checked: {cause}")


def _caveats(gate: "Gate", records: Sequence["Record"]) -> list["Note"]:
    """Why the verdict may not follow from the run that has just ended."""
    from rollmark.history.gate import Note

    troubled = {record.name for record in records if record.status != "passed"}
    notes = [note for note in gate.notes if note.test in troubled or note.test is None]
    notes += [reason for reason in gate.reasons if reason.kind == "vanished"]
    if untracked := dict.fromkeys(name for record in records for name in record.source.untracked):
        cause = f"git does not track {', '.join(untracked)}"
        notes.append(Note(None, f"{cause}, so this run proves nothing; commit such files, or ignore them"))
    elif any(record.source.dirty for record in records):
        notes.append(Note(None, "the working tree has uncommitted changes, so this run proves nothing"))
    return notes


def append_summary(markdown: str) -> None:
    if path := os.environ.get(SUMMARY_VARIABLE):
        try:
            with open(path, "a", encoding="utf-8", errors="replace") as file:
                file.write(markdown)
        except OSError as error:
            _warn(f"cannot write the summary to {path}: {error.strerror}")


def post_changes(
    store: "Store",
    branches: Iterable[str | None],
    evidence: "Evidence | None" = None,
    judged: Sequence["Gate"] = (),
) -> None:
    """Posts what has changed on the main branch and on those named, if a webhook is set.

    The verdicts in `judged` need not be made again.
    """
    if not (url := os.environ.get(WEBHOOK_VARIABLE, "").strip()):
        return
    from rollmark.history.gate import judge
    from rollmark.reports.webhook import announce

    try:
        evidence = evidence or evidence_in(store)
        wanted = dict.fromkeys([evidence.main_branch, *filter(None, branches)])
        known = {(gate.commit, gate.branch): gate for gate in judged}
        tips = map(evidence.tip_of, wanted)
        announce(store, [known.get((tip.commit, tip.branch)) or judge(evidence, tip) for tip in tips], url)
    except RollmarkError as error:
        _warn(f"{error}; the next `run` or `regressions` posts again")


def post_bisection(found: "Bisection") -> None:
    from rollmark.reports.webhook import announce_bisection

    try:
        if url := os.environ.get(WEBHOOK_VARIABLE, "").strip():
            announce_bisection(found, url)
    except RollmarkError as error:
        _warn(str(error))


def _warn(message: str) -> None:
    print(f"warning: {message}", file=sys.stderr)
