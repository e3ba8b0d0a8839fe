"""A run as JUnit XML, which CI systems show test by test."""

import re
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from rollmark.files.atomic import write_atomically
from rollmark.history.record import Record
from rollmark.history.store.store import Store
from rollmark.reports.text.record import label, log_tail

LOG_LINES = 200
# A cancelled test is an error, since CI would show a skip as green.
_TAGS = {"failed": "failure", "timeout": "failure", "infra_error": "error", "cancelled": "error"}
_NOT_IN_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def write_junit(path: Path, records: Sequence[Record], store: Store, *, skips_fail: bool = False) -> None:
    suite = Element("testsuite", name="rollmark", tests=str(len(records)))
    suite.extend([_test_case(record, store, skips_fail) for record in records])
    for total, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(total, str(len(suite.findall(f"testcase/{tag}"))))
    suite.set("time", f"{sum(map(_seconds, records)):.3f}")
    root = Element("testsuites")
    root.append(suite)
    ElementTree.indent(root)
    text = ElementTree.tostring(root, encoding="unicode")
    write_atomically(path, f'<?xml version="1.0" encoding="utf-8"?>\n{_NOT_IN_XML.sub("�", text)}\n'.encode())


def _test_case(record: Record, store: Store, skips_fail: bool) -> Element:
    group = record.group or "rollmark"
    case = Element("testcase", name=label(record), classname=group, time=f"{_seconds(record):.3f}")
    properties = SubElement(case, "properties")
    facts = {"smoke": record.smoke, "flaky": record.flaky, "attempts": len(record.attempts)}
    for name, value in (*facts.items(), *record.metrics.items()):
        SubElement(properties, "property", name=name, value=str(value).lower())
    tail = log_tail(store, record.attempts[-1], LOG_LINES) if record.attempts else ""
    if record.status in _TAGS:
        SubElement(case, _TAGS[record.status], type=record.status, message=record.reason or "").text = tail
    elif skips_fail and (record.status == "skipped" or record.skipped_parts):
        reasons = record.reason or "; ".join(f"{part}: {why}" for part, why in record.skipped_parts.items())
        SubElement(case, "failure", type="skipped", message=reasons)
    elif record.status == "skipped":
        SubElement(case, "skipped", message=record.reason or "")
    if record.flaky:
        for attempt in record.attempts[:-1]:
            SubElement(case, "flakyFailure", type=attempt.status, message=attempt.reason or "")
    SubElement(case, "system-out").text = tail
    return case


def _seconds(record: Record) -> float:
    return sum(phase.seconds for attempt in record.attempts for phase in attempt.phases)
