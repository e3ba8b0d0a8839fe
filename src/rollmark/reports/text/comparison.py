"""A comparison, for the terminal, for a pull request and as JSON."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from rollmark.comparison.accepting import TRAILER, name_to_accept
from rollmark.comparison.rows import Compared, Row
from rollmark.history.record import FAILING
from rollmark.history.store.store import Store
from rollmark.phrasing import amount, count, duration, one_line
from rollmark.reports.markdown import escape, table
from rollmark.reports.text.record import log_tail
from rollmark.reports.wording import could_have_missed, interval, share

_COLUMNS = ["Test", "Metric", "Verdict", "Change", "Interval", "Base → head", "Pairs"]
_STYLES = {"worse": "bold red", "undecided": "yellow", "better": "green", "same": ""}
_MARKS = {"worse": "❌", "undecided": "⚠️", "better": "🟢", "same": "✅"}
_HEADLINES = {
    "worse": "Worse than",
    "undecided": "Undecided against",
    "better": "Better than",
    "same": "The same as",
}
MAX_PASSING_ROWS = 40  # in the terminal, since every task has a row
MAX_NOTES = 40
MAX_TRAILERS = 5
_ONE_SEED = "every pair gave the same numbers; a script that ignores ROLLMARK_PAIR has tried only one seed"
_HOW_TO_ACCEPT = "If that is meant, say so in the message of one of the change's commits:"


def as_json(results: Sequence[Compared]) -> list[dict[str, Any]]:
    return [
        {
            "test": test,
            "metric": row.metric,
            **{key: getattr(row.estimate, key) for key in ("verdict", "change", "low", "high", "margin")},
            **{key: getattr(row, key) for key in ("pairs", "base", "head", "unit", "direction")},
            "note": _note(row),
            "unseen": row.estimate.unseen,
            "fails": row.fails,
            "accepted": row.accepted,
        }
        for test, row in _rows(results)
    ]


def print_comparison(console: Console, results: Sequence[Compared], base: str, store: Store | None) -> None:
    for one in results:
        if store and (failed := [record for record in one.records if record.status in FAILING]):
            commit = failed[-1].source.commit or ""
            side = "the base" if commit.startswith(base[:8]) and not failed[-1].source.branch else "the head"
            if tail := log_tail(store, failed[-1].attempts[-1], 10):
                console.print(
                    Text(f"\n{one_line(one.test)}, the end of a failed run's log on {side}:", "bold")
                )
                console.print(Text(tail, "dim"), soft_wrap=True)
    rows = _rows(results)
    shown = rows[: sum(row.fails or row.accepted for _, row in rows) + MAX_PASSING_ROWS]
    grid = Table(*(Column(name, overflow="fold") for name in _COLUMNS), box=None, pad_edge=False)
    for test, row in shown:
        cells = [Text(one_line(cell)) for cell in _cells(test, row)]
        cells[2].stylize(_STYLES[row.verdict])
        grid.add_row(*cells)
    console.print()
    console.print(grid)
    if len(shown) < len(rows):
        console.print(f"And {len(rows) - len(shown):,} more that pass; --json has them.", highlight=False)
    for note in ["", *_notes(results)]:
        console.print(Text(one_line(note)), soft_wrap=True)
    if trailers := _trailers(results):
        for line in [_HOW_TO_ACCEPT, *(f"  {one_line(one)}" for one in trailers)]:
            console.print(Text(line), soft_wrap=True)
    verdict, sentence = _headline(results, base)
    console.print(Text(one_line(sentence), _STYLES[verdict]), soft_wrap=True)


def comparison_summary(results: Sequence[Compared], base: str) -> str:
    verdict, sentence = _headline(results, base)
    lines = []
    for test, row in _rows(results):
        lines.append(cells := list(map(escape, _cells(test, row))))
        cells[2] = f"{_MARKS['worse' if row.fails else row.verdict]} {cells[2]}"
    mark = _MARKS["worse" if any(row.fails for _, row in _rows(results)) else verdict]
    summary = table(f"## {mark} {escape(sentence)}", _COLUMNS, lines)
    if notes := _notes(results):
        summary += "".join(f"- {escape(note, 400)}\n" for note in notes) + "\n"
    if trailers := _trailers(results):
        summary += f"{_HOW_TO_ACCEPT}\n\n" + "".join(f"    {one_line(one)}\n" for one in trailers) + "\n"
    return summary


def progress_line(so_far: Compared) -> str:
    """Changes only: a verdict between two looks would be one more chance of a false alarm."""
    measured = [row for row in so_far.rows if row.metric and row.estimate.change is not None]
    changes = [f"{row.metric} {share(row.estimate.change)}" for row in measured[:3]]
    line = ", ".join([f"{so_far.test}: {count(so_far.pairs, 'pair')}", *changes])
    return f"{line}; up to {duration(so_far.seconds_left)} left" if so_far.seconds_left else line


def _rows(results: Sequence[Compared]) -> list[tuple[str, Row]]:
    """Worst first."""
    return sorted(((one.test, row) for one in results for row in one.rows), key=lambda entry: entry[1].rank)


def _headline(results: Sequence[Compared], base: str) -> tuple[str, str]:
    rows = [row for _, row in _rows(results)]
    kinds = Counter("accepted" if row.accepted else row.verdict for row in rows)
    tally = ", ".join(f"{number:,} {kind}" for kind, number in kinds.items())
    counted = [row for row in rows if not row.accepted]
    if len(counted) < len(rows) and not any(row.fails for row in rows):
        return "same", f"Changed as meant from {base}: {tally}."
    worst = counted[0]
    words = "Not judged in full against" if worst.unjudged else _HEADLINES[worst.verdict]
    return worst.verdict, f"{words} {base}: {tally}."


def _cells(test: str, row: Row) -> list[str]:
    estimate, base, head = row.estimate, row.base, row.head
    return [
        test,
        row.metric or "(the test)",
        f"{row.verdict}, accepted" if row.accepted else row.verdict,
        share(estimate.change),
        interval(estimate.low, estimate.high),
        "" if base is None or head is None else f"{amount(base)} → {amount(head, row.unit)}",
        str(row.pairs),
    ]


def _notes(results: Sequence[Compared]) -> list[str]:
    """A note that several rows of a test have is given once."""
    metrics_by_note = defaultdict(list)
    for test, row in _rows(results):
        if note := _note(row):
            metrics_by_note[test, note].append(row.metric)
    notes = []
    for (test, note), (first, *others) in list(metrics_by_note.items())[:MAX_NOTES]:
        subject = f"{test} {first}" if first else test
        notes.append(f"{subject} and {len(others):,} more: {note}" if others else f"{subject}: {note}")
    for one in results:
        notes += [f"{one.test}: {note}" for note in one.notes]
        if _may_be_one_seed(one.rows):
            notes.append(f"{one.test}: {_ONE_SEED}")
        if same := [
            row.estimate for row in one.rows if row.verdict == "same" and row.estimate.unseen is not None
        ]:
            margin, unseen = max(one.margin or 0 for one in same), max(one.unseen or 0 for one in same)
            notes.append(f"{one.test}: {could_have_missed(margin, unseen)}")
    return notes


def _may_be_one_seed(rows: Sequence[Row]) -> bool:
    """A constant that stays so beside noisy metrics, such as an error rate of 0, is worth no note."""
    measured = [row for row in rows if row.base is not None]
    changed = [row for row in measured if row.verdict in ("worse", "better")]
    return bool(measured) and all(row.is_constant for row in changed or measured)


def _note(row: Row) -> str | None:
    if row.note is None and row.verdict == "undecided":
        return row.noise_note()
    return row.note


def _trailers(results: Sequence[Compared]) -> list[str]:
    failing = ((one.test, row) for one in results if not one.is_lost for row in one.rows if row.fails)
    names = list(dict.fromkeys(name_to_accept(test, row) for test, row in failing))
    lines = [f"{TRAILER}: {name}" for name in names[:MAX_TRAILERS]]
    if len(names) > MAX_TRAILERS:
        lines.append(f"(and {len(names) - MAX_TRAILERS:,} more; * stands for any text)")
    return lines
