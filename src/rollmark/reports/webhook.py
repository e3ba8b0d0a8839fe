"""Posts to a Slack-style webhook when a problem comes or goes, or the main branch's verdict changes."""

import html
import json
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import httpx

from rollmark.errors import InfraError
from rollmark.history.gate import Gate
from rollmark.history.record import Bisection
from rollmark.history.series import Series
from rollmark.history.store.store import Store
from rollmark.phrasing import one_line
from rollmark.reports import wording
from rollmark.reports.text.bisection import bisection_lines

STATE_KEY = "announced.json"
STATE_FORMAT = 1
MAX_LINES = 25
MAX_LINE_LENGTH = 400


class Subject(NamedTuple):
    """A test or, with a metric, a series."""

    test: str
    smoke: bool
    branch: str | None
    hardware: str | None = None
    metric: str | None = None
    step: int = 0  # how many alarms were already open on the series


def announce(store: Store, gates: Sequence[Gate], url: str) -> None:
    """What was announced is noted only after the post succeeds, so a failed one is made again."""
    announced, verdicts = before = _read_announced(store)
    posts = []
    for gate in gates:
        problems = _problems(gate)
        new = [subject for subject in problems if subject not in announced]
        is_main = gate.branch == gate.branches[0]
        covered = (gate.branch, None) if is_main else (gate.branch,)
        gone = [one for one in announced if one not in problems and one.branch in covered]
        lines = [_line("🔴", subject, problems[subject]) for subject in new]
        ended = [one for one in gone if not one.step or one._replace(step=0) in problems]
        lines += [_line(*_ending(subject, gate)) for subject in ended]
        announced = [subject for subject in announced if subject not in gone] + new
        changed = False
        if is_main:
            changed = verdicts.get(gate.branch or "", gate.verdict) != gate.verdict
            verdicts = {gate.branch or "": gate.verdict}
        if lines or changed:
            more = [f"And {len(lines) - MAX_LINES} more."] if len(lines) > MAX_LINES else []
            posts += [*lines[:MAX_LINES], *more, _as_text(wording.verdict_line(gate))]
    if posts:
        _post(url, "\n".join(posts))
    if (announced, verdicts) != before:
        state = {"format": STATE_FORMAT, "open": announced, "verdicts": verdicts}
        store.blobs.put(STATE_KEY, json.dumps(state).encode())


def announce_bisection(found: Bisection, url: str) -> None:
    subject = Subject(found.test, found.smoke, None, metric=found.metric)
    _post(url, _line("🔎", subject, f"was bisected. {' '.join(bisection_lines(found)[:2])}"))


def _problems(gate: Gate) -> dict[Subject, str]:
    """Worst first. A series that was imported with no branch is announced with the main one."""
    problems: dict[Subject, str] = {}
    steps = {id(alarm): step for one in gate.watched for step, alarm in enumerate(one.open_alarms)}
    for alarm in gate.alarms:
        if alarm.series.key.branch == gate.branch or gate.branch == gate.branches[0]:
            subject = _subject(alarm.series)._replace(step=steps[id(alarm)])
            news = "regressed further" if subject.step else "regressed"
            problems.setdefault(subject, f"{news}: {wording.alarm_details(alarm)}")
    for test in gate.tests:
        if test.state == "failing" and (run := test.run):
            news = f"is {test.excuse} and failing" if test.excuse else "is failing"
            problems[Subject(run.test, run.smoke, gate.branch)] = f"{news}: {run.reason or run.status}"
    return problems


def _ending(subject: Subject, gate: Gate) -> tuple[str, Subject, str]:
    """Green only for a problem that was put right or accepted, not for one that dropped out of sight."""
    if subject.metric is None:
        states = {test.state for test in gate.tests if test.test == subject.test}
        if not states:
            return "⚪", subject, "was failing, and has left the suite"
        if "failing" in states:
            return "⚪", subject, "is now failing in its other form"
        return "🟢" if states == {"passing"} else "⚪", subject, "is no longer failing"
    if subject.step:
        return "⚪", subject, "recovered from a further step; an earlier alarm is still open"
    own = [one for watch in gate.watches for one in watch.assessments if _subject(one.series) == subject]
    for assessment in reversed(own):
        if assessment.open_alarm:
            return "⚪", subject, "is no longer measured; its alarm never closed"
        if assessment.alarms:
            return "🟢", subject, wording.outcome(assessment.alarms[-1])
    return "⚪", subject, "no longer has an alarm"


def _subject(series: Series) -> Subject:
    return Subject(series.test, series.key.smoke, series.key.branch, series.key.hardware, series.metric)


def _line(mark: str, subject: Subject, news: str) -> str:
    lane = ", ".join(filter(None, ["smoke" if subject.smoke else None, subject.branch]))
    text = " ".join(filter(None, [subject.test, subject.metric, lane and f"({lane})", *news.split()]))
    link = wording.dashboard_link(subject.test, subject.branch)
    return f"{mark} {_as_text(text)}" + (f" {link}" if link else "")


def _as_text(text: str) -> str:
    """Slack reads <…> as a link or a mention, and its look-alikes read @name as one."""
    return html.escape(one_line(text)[:MAX_LINE_LENGTH], quote=False).replace("@", "@\u200b")


def _read_announced(store: Store) -> tuple[list[Subject], dict[str, str]]:
    [data] = store.blobs.read([STATE_KEY])
    with suppress(ValueError, TypeError, KeyError):
        state = json.loads(data or b"")
        return [Subject(*subject) for subject in state["open"]], dict(state.get("verdicts", {}))
    return [], {}


def _post(url: str, text: str) -> None:
    """The URL is a secret, so no message repeats it."""
    try:
        status = httpx.post(url, json={"text": text, "mrkdwn": False}, timeout=10).status_code
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise InfraError(f"the webhook could not be reached ({type(error).__name__})") from None
    if status >= 300:
        raise InfraError(f"the webhook answered {status}")
