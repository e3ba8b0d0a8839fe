"""Tells people where things stand after a command: on the terminal, in a job summary and by webhook."""

import os
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from rollmark.cli.options import console
from rollmark.errors import RollmarkError

if TYPE_CHECKING:
    from rollmark.history.gate import Standing
    from rollmark.history.record import Record
    from rollmark.history.store.store import Store

WEBHOOK_VARIABLE = "ROLLMARK_WEBHOOK_URL"
SUMMARY_VARIABLE = "GITHUB_STEP_SUMMARY"


def after_run(store: "Store", records: Sequence["Record"]) -> None:
    """Print open alarms, write the job summary and post changes of state. A failure only warns."""
    try:
        from rollmark.history.gate import standing_of
        from rollmark.history.series import read_histories
        from rollmark.reports.history_text import print_alarms
        from rollmark.reports.markdown import run_summary, standing_summary

        _append_summary(run_summary(records))
        branches = [record.source.branch for record in records]
        standing = standing_of(read_histories(store))
        here = standing.on(*branches) if any(branches) else standing.on(standing.main_branch)
        print_alarms(console(stderr=True), here, store.location)
        _append_summary(standing_summary(here))
        post_changes(store, branches, standing)
    except Exception as error:
        cause = error if isinstance(error, RollmarkError) else repr(error)
        _warn(f"alarms were not checked: {cause}")


def _append_summary(markdown: str) -> None:
    if path := os.environ.get(SUMMARY_VARIABLE):
        try:
            with open(path, "a", encoding="utf-8", errors="replace") as file:
                file.write(markdown)
        except OSError as error:
            _warn(f"cannot write the summary to {path}: {error.strerror}")


def post_changes(store: "Store", branches: Iterable[str | None], standing: "Standing | None" = None) -> None:
    if not (url := os.environ.get(WEBHOOK_VARIABLE, "").strip()):
        return
    from rollmark.history.gate import standing_of
    from rollmark.history.series import read_histories
    from rollmark.reports.webhook import announce

    try:
        standing = standing or standing_of(read_histories(store))
        announce(store, standing, {standing.main_branch, *branches}, url)
    except RollmarkError as error:
        _warn(f"{error}; the next `run` or `regressions` posts again")


def _warn(message: str) -> None:
    print(f"warning: {message}", file=sys.stderr)
