"""A comparison, for the terminal, for a pull request and as JSON."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from rollmark.comparison.pairs import Compared, Finding
from rollmark.history.record import FAILING
from rollmark.history.store.store import Store
from rollmark.phrasing import amount, count, one_line
from rollmark.reports.markdown import escape, table
from rollmark.reports.text.record import log_tail
from rollmark.reports.wording import interval, share

_COLUMNS = ["Test", "Metric", "Verdict", "Change", "Interval", "Base → head", "Pairs"]
_STYLES = {"worse": "bold red", "undecided": "yellow", "better": "green", "same": ""}
_MARKS = {"worse": "❌", "undecided": "⚠️", "better": "🟢", "same": "✅"}
_HEADLINES = {
    "worse": "Worse than",
    "undecided": "Undecided against",
    "better": "Better than",
    "same": "The same as",
}


def rows_of(results: Sequence[Compared]) -> list[tuple[str, Finding]]:
    """Worst first."""
    return sorted(
        ((one.test, finding) for one in results for finding in one.findings), key=lambda row: row[1].rank
    )


def as_json(results: Sequence[Compared]) -> list[dict[str, Any]]:
    return [
        {
            "test": test,
            "metric": finding.metric,
            **{key: getattr(finding.estimate, key) for key in ("verdict", "change", "low", "high")},
            **{
                key: getattr(finding, key) for key in ("pairs", "base", "head", "unit", "direction", "margin")
            },
            "note": _note(finding),
        }
        for test, finding in rows_of(results)
    ]


def print_comparison(console: Console, results: Sequence[Compared], base: str, store: Store) -> None:
    for one in results:
        if failed := [record for record in one.records if record.status in FAILING]:
            commit = failed[-1].source.commit or ""
            side = "the base" if commit.startswith(base[:8]) and not failed[-1].source.branch else "the head"
            console.print(Text(f"\n{one_line(one.test)}, the end of a failed run's log on {side}:", "bold"))
            console.print(Text(log_tail(store, failed[-1].attempts[-1], 10), "dim"), soft_wrap=True)
    grid = Table(*(Column(name, overflow="fold") for name in _COLUMNS), box=None, pad_edge=False)
    for test, finding in rows_of(results):
        cells = [Text(one_line(cell)) for cell in _cells(test, finding)]
        cells[2].stylize(_STYLES[finding.estimate.verdict])
        grid.add_row(*cells)
    console.print()
    console.print(grid)
    for note in ["", *_notes(results)]:
        console.print(Text(one_line(note)), soft_wrap=True)
    verdict, sentence = _headline(results, base)
    console.print(Text(one_line(sentence), _STYLES[verdict]), soft_wrap=True)


def comparison_summary(results: Sequence[Compared], base: str) -> str:
    verdict, sentence = _headline(results, base)
    rows = [list(map(escape, _cells(test, finding))) for test, finding in rows_of(results)]
    for row in rows:
        row[2] = f"{_MARKS[row[2]]} {row[2]}"
    notes = "".join(f"- {escape(note, 400)}\n" for note in _notes(results)[:40])
    return table(f"## {_MARKS[verdict]} {escape(sentence)}", _COLUMNS, rows) + notes + "\n" * bool(notes)


def progress_line(so_far: Compared) -> str:
    """Changes only: a verdict between two looks would be one more chance of a false alarm."""
    measured = [one for one in so_far.findings if one.metric and one.estimate.change is not None]
    changes = [f"{one.metric} {share(one.estimate.change)}" for one in measured[:3]]
    return ", ".join([f"{so_far.test}: {count(so_far.pairs, 'pair')}", *changes])


def _headline(results: Sequence[Compared], base: str) -> tuple[str, str]:
    verdicts = Counter(finding.estimate.verdict for _, finding in rows_of(results))
    tally = ", ".join(f"{number} {verdict}" for verdict, number in verdicts.items())
    worst = next(iter(verdicts))
    return worst, f"{_HEADLINES[worst]} {base}: {tally}."


def _cells(test: str, finding: Finding) -> list[str]:
    estimate, base, head = finding.estimate, finding.base, finding.head
    return [
        test,
        finding.metric or "(the test)",
        estimate.verdict,
        share(estimate.change),
        interval(estimate.low, estimate.high),
        "" if base is None or head is None else f"{amount(base)} → {amount(head, finding.unit)}",
        str(finding.pairs),
    ]


def _notes(results: Sequence[Compared]) -> list[str]:
    of_rows = [
        f"{' '.join(filter(None, [test, finding.metric]))}: {note}"
        for test, finding in rows_of(results)
        if (note := _note(finding))
    ]
    return of_rows + [f"{one.test}: {note}" for one in results for note in one.notes]


def _note(finding: Finding) -> str | None:
    if finding.note or finding.estimate.verdict != "undecided":
        return finding.note
    reach = finding.estimate.reach
    if reach is None or (finding.direction == "higher" and round(reach, 2) == 1):
        return f"too noisy to say; {count(finding.pairs, 'pair')} could not have shown a loss of any size"
    seen = f"{count(finding.pairs, 'pair')} could have shown a change of {reach:.0%}"
    return f"too noisy to say; {seen}, and the margin is {100 * (finding.margin or 0):.3g}%"
