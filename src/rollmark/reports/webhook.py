"""Posts to a Slack-style webhook when a problem appears or goes away, and at no other time."""

import html
import json
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

import httpx

from rollmark.errors import InfraError, UsageError
from rollmark.history.detection.alarms import assess
from rollmark.history.gate import Standing
from rollmark.history.series import Series, read_histories
from rollmark.history.store.store import Store
from rollmark.reports import wording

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


def announce(store: Store, standing: Standing, branches: Collection[str | None], url: str) -> None:
    """What was announced is noted only after the post succeeds, so a failed one is made again."""
    problems = _problems(standing.on(*branches))
    announced = _read_announced(store)
    new = [subject for subject in problems if subject not in announced]
    gone = [s for s in announced if s not in problems and s.branch in (None, *branches)]
    lines = [_line("🔴", subject, problems[subject]) for subject in new]
    lines += [_line("🟢", subject, _ending(subject, store)) for subject in gone]
    if lines:
        more = [f"And {len(lines) - MAX_LINES} more."] if len(lines) > MAX_LINES else []
        _post(url, "\n".join([*lines[:MAX_LINES], *more]))
        still = [subject for subject in announced if subject not in gone]
        store.blobs.put(STATE_KEY, json.dumps({"format": STATE_FORMAT, "open": still + new}).encode())


def _problems(standing: Standing) -> dict[Subject, str]:
    problems = {}
    for alarm in standing.alarms:
        problems[_subject(alarm.series)] = f"regressed: {wording.alarm_details(alarm)}"
    for test in standing.tests:
        if run := test.failure:
            problems[Subject(run.test, run.smoke, run.branch)] = f"is failing: {run.reason or run.status}"
    return problems


def _ending(subject: Subject, store: Store) -> str:
    if subject.metric is None:
        return "is no longer failing"
    with suppress(UsageError):  # the test's records may have been deleted
        for history in read_histories(store, subject.test):
            for assessment in assess(history):
                if _subject(assessment.series) == subject and assessment.alarms:
                    return wording.outcome(assessment.alarms[-1])
    return "no longer has an alarm"


def _subject(series: Series) -> Subject:
    return Subject(series.test, series.key.smoke, series.key.branch, series.key.hardware, series.metric)


def _line(mark: str, subject: Subject, news: str) -> str:
    lane = ", ".join(filter(None, ["smoke" if subject.smoke else None, subject.branch]))
    text = " ".join(filter(None, [subject.test, subject.metric, lane and f"({lane})", *news.split()]))
    link = wording.dashboard_link(subject.test)
    # Slack reads <…> as a link or a mention, and its look-alikes read @name as one.
    text = html.escape(text[:MAX_LINE_LENGTH], quote=False).replace("@", "@\u200b")
    return f"{mark} {text}" + (f" {link}" if link else "")


def _read_announced(store: Store) -> list[Subject]:
    [data] = store.blobs.read([STATE_KEY])
    with suppress(ValueError, TypeError, KeyError):
        return [Subject(*subject) for subject in json.loads(data or b"")["open"]]
    return []


def _post(url: str, text: str) -> None:
    """The URL is a secret, so no message repeats it."""
    try:
        status = httpx.post(url, json={"text": text, "mrkdwn": False}, timeout=10).status_code
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise InfraError(f"the webhook could not be reached ({type(error).__name__})") from None
    if status >= 300:
        raise InfraError(f"the webhook answered {status}")
