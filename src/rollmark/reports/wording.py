"""The sentences that the terminal, Markdown, the webhook and the dashboard share. All are plain text."""

import os
from collections import Counter
from urllib.parse import urlencode

from rollmark.history.decisions import Acceptance
from rollmark.history.detection.alarms import Assessment, Change
from rollmark.history.gate import Gate, Note, ReasonKind, Verdict
from rollmark.history.health import Health
from rollmark.history.record import Confirmation, Settled
from rollmark.history.run import short_commit, short_time
from rollmark.history.series import Series
from rollmark.phrasing import amount, command_line, count, some
from rollmark.rounding import is_below

DASHBOARD_VARIABLE = "ROLLMARK_DASHBOARD_URL"
VERDICTS: dict[Verdict, str] = {
    "ready": "Ready to ship",
    "unproven": "Not proven yet",
    "blocked": "Not ready to ship",
}
_REASON_NOUNS: dict[ReasonKind, str] = {
    "regressed": "open alarm",
    "failing": "failing test",
    "damaged": "damaged file",
    "unfinished": "unfinished test",
    "missing": "missing test",
    "inconclusive": "inconclusive test",
    "partial": "partly run test",
    "stale": "stale test",
    "collapsed": "collapsed metric",
    "vanished": "vanished metric",
    "restarted": "restarted series",
    "unlisted": "changed suite file",
}


def share(value: float | None) -> str:
    return "" if value is None else f"{value:+.1%}" if round(value, 3) else "0.0%"


def whole_percent(part: float) -> str:
    """Only all is 100%, and only none is 0%."""
    text = f"{part:.0%}"
    if text == "100%" and is_below(part, 1):
        return "99%"
    return "1%" if text == "0%" and is_below(0, part) else text


def interval(low: float | None, high: float | None) -> str:
    return "" if low is None else f"{share(low)} to {share(high)}"


def series_title(series: Series) -> str:
    return f"{series.test}: {series.title}"


def size(change: Change) -> str:
    difference = change.shift.after - change.shift.before
    return f"{difference:+.4g}" if change.share is None else f"{change.share:+.1%}"


def levels(change: Change) -> str:
    return f"{amount(change.shift.before)} → {amount(change.shift.after, change.series.rule.unit)}"


def since(change: Change) -> str:
    return (
        f"{'drifting since' if change.shift.kind == 'drift' else 'since'} {short_time(change.first.time)} UTC"
    )


def rerun_details(confirmation: Confirmation, settled: Settled) -> str:
    """What `run --confirm` found."""
    good = (confirmation.good or "")[:8]
    size = (
        "" if settled.low is None else f" at {share(settled.change)} ({interval(settled.low, settled.high)})"
    )
    if settled.end == "confirmed":
        return f"confirmed{size} in {count(settled.pairs, 'pair')} against {good}"
    if settled.end == "noise":
        return "fresh runs on a warm cluster did not show it"
    if settled.end == "undecided":
        return f"not settled{size}, since {settled.detail}"
    cause = "this commit was good before" if confirmation.good == confirmation.bad else f"{good} has it too"
    return f"the machine or a dependency is the cause, since {cause}"


def suspects(change: Change) -> str:
    """What fresh runs said, and what changed between the last good run and the first bad one."""
    rerun = change.rerun and rerun_details(*change.rerun)
    return "; ".join(filter(None, [rerun, _changes_between(change)]))


def _changes_between(change: Change) -> str:
    if (found := change.bisection) and found.culprit:
        return f"culprit {found.culprit[:8]}: {found.subject}"
    if found and found.end == "surroundings":
        return ", ".join(["no commit, but the machine or a dependency", *found.changes[:5]])
    good, bad = change.bounds
    parts = [some(change.surroundings, most=5)]
    if good.commit and bad.commit:
        same = good.commit == bad.commit
        commits = f"same commit {bad.commit[:8]}" if same else f"commits {good.commit[:8]}..{bad.commit[:8]}"
        parts.insert(0, commits + (" with uncommitted changes" if bad.dirty else ""))
    return ", ".join(filter(None, parts))


def alarm_details(change: Change) -> str:
    return "; ".join(filter(None, [f"{size(change)} ({levels(change)}) {since(change)}", suspects(change)]))


def outcome(change: Change) -> str:
    if decision := change.acceptance:
        return f"accepted by {decision.by}: {decision.reason}"
    return "improved" if change.shift.kind == "improvement" else change.shift.outcome or "open"


def warning_details(warning: Assessment) -> str:
    series = warning.series
    latest = f"latest {amount(series.values[-1], series.rule.unit)}, usually {amount(warning.usual)}"
    return f"{latest}; {rerun_details(*warning.rerun)}" if warning.rerun else latest


def warning_line(warning: Assessment) -> str:
    return f"{series_title(warning.series)}: {warning_details(warning)}"


def verdict_reasons(gate: Gate) -> str:
    """The gate's reasons, counted in one sentence."""
    kinds = Counter(reason.kind for reason in gate.reasons)
    if "empty" in kinds:
        return f"{gate.reasons[0].text.capitalize()}."
    if kinds:
        return (
            ", ".join(count(kinds[kind], noun) for kind, noun in _REASON_NOUNS.items() if kinds[kind]) + "."
        )
    excuses = Counter(test.excuse for test in gate.tests)
    passing = count(excuses.pop(None, 0), "stable test")
    if gate.carried:
        passing += f" passing ({len(gate.carried):,} carried over)"
    else:
        passing += " passing"
    others = [f"{number:,} {excuse}" for excuse, number in excuses.items()]
    if gate.alarms:
        others.append(count(len(gate.alarms), "open alarm"))
    else:
        passing += ", with no open alarm"
    return f"{passing}. Not counted: {', '.join(others)}." if others else f"{passing}."


def carried_over(test: Health) -> str:
    return f"{test.test} {test.text}"


def sentence(note: Note) -> str:
    """A reason or a note of the gate, with its test's name."""
    return f"{note.test} {note.text}" if note.test else note.text


def acceptance(accepted: Acceptance) -> str:
    series = accepted.series
    if accepted.before is None or accepted.level is None:
        return f"Accepted that {series_title(series)} is no longer reported."
    where = " on other hardware" if accepted.cause == "restart" else ""
    change = f"{amount(accepted.before)} → {amount(accepted.level, series.rule.unit)}"
    return f"Accepted {series_title(series)}, {change}{where}."


def subject(gate: Gate) -> str | None:
    """What the verdict is about. None outside git."""
    if gate.commit:
        return f"{short_commit(gate.commit)} on {gate.branch}" if gate.branch else short_commit(gate.commit)
    return gate.branch or ("no branch" if any(gate.branches) else None)


def verdict_line(gate: Gate) -> str:
    where = f" ({name})" if (name := subject(gate)) else ""
    return f"{VERDICTS[gate.verdict]}{where}: {verdict_reasons(gate)}"


def accept_command(series: Series, store: str) -> str:
    words = ["rollmark", "regressions", "accept", "--reason", "why it is fine"]
    words += [] if store == ".rollmark" else ["--store", store]
    words += ["--branch", series.key.branch] if series.key.branch not in (None, "main", "master") else []
    if series.test.startswith("-") or series.metric.startswith("-"):
        return command_line([*words, "--", series.test, series.metric])
    return command_line([*words[:3], series.test, series.metric, *words[3:]])


def dashboard_link(test: str, branch: str | None) -> str | None:
    address = os.environ.get(DASHBOARD_VARIABLE)
    query = {"name": test} | ({"branch": branch} if branch else {})
    return f"{address}#test?{urlencode(query)}" if address else None


def could_have_missed(margin: float | None, unseen: float, runs: str = "runs") -> str:
    small = f"a change of under {100 * margin:.3g}%, or " if margin else ""
    return f"`same` could have missed {small}a loss in fewer than {100 * unseen:.2g}% of the {runs}"
