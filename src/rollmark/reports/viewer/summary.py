"""The top of the viewer: its sentences and its table of tasks, in the terminal's words."""

from collections.abc import Iterable
from typing import Any

from rollmark.metrics import json_safe
from rollmark.phrasing import amount, count
from rollmark.reports.text import rollout as text
from rollmark.reports.wording import whole_percent
from rollmark.system.secrets import redactor

Json = dict[str, Any]

_AUDIT_COLUMNS = {"floor": "Doing nothing", "random": "Random play", "best": "Best", "policy": "The policy"}


def summary_of(overview: Json) -> Json:
    # Before any text is cut short, since half of a secret would not be recognised.
    if not redactor().is_empty:
        overview = redactor().parsed(overview)
    summary = {key: overview[key] for key in ("folder", "env", "kind", "score_min", "score_max")}
    summary["warnings"] = text.warnings(overview)
    if audit := overview.get("audit"):
        played = count(audit["episodes_played"], "episode")
        summary["headline"] = f"An audit of {overview['env']}, which played {played}"
        summary["table"] = _audit_table(audit)
        summary["audit"] = {key: audit[key] for key in ("passed", "reason", "findings")}
    else:
        summary["headline"] = text.headline(overview)
        summary["table"] = _table(overview, text.task_table(overview), text.remarks(overview))
    if against := overview.get("against"):
        summary["warnings"] += text.warnings(against, against["folder"])
        summary["against"] = {
            "folder": against["folder"],
            "verdict": against["verdict"],
            "sentence": text.verdict_sentence(overview),
            "table": _table(overview, text.verdict_table(overview), text.verdict_remarks(overview)),
        }
    return json_safe(summary)


def _table(overview: Json, table: text.Table, remarks: Iterable[str]) -> Json:
    """The terminal cuts long names short, so each row takes its task's whole name instead."""
    columns, lines = table
    tasks = overview["tasks"]
    rows = [
        {
            "name": task["task"],
            "cells": line[1:],
            "hasNoSignal": task["no_signal"],
            "bar": {"mean": task["score_mean"], "low": task["low"], "high": task["high"]},
        }
        for task, line in zip(tasks, lines, strict=False)
    ]
    remarks = list(remarks)
    if left_out := overview.get("task_count", len(tasks)) - len(tasks):
        remarks.append(f"The sample leaves out {count(left_out, 'task')}.")
    total = lines[-1][1:] if len(lines) > len(tasks) else None
    return {"columns": columns, "rows": rows, "total": total, "remarks": remarks}


def _audit_table(audit: Json) -> Json:
    """The folder's episodes were picked, so their means would say nothing."""
    keys = list(_AUDIT_COLUMNS)
    if all(task["policy"] is None for task in audit["tasks"]):
        keys.remove("policy")
    rows = [
        {"name": task["name"], "cells": ["-" if task[key] is None else amount(task[key]) for key in keys]}
        for task in audit["tasks"]
    ]
    remarks = list(audit["notes"])
    if audit["coverage"] is not None:
        remarks.insert(0, f"The audit ran {whole_percent(audit['coverage'])} of the env's lines.")
    columns = ["Task", *(_AUDIT_COLUMNS[key] for key in keys)]
    return {"columns": columns, "rows": rows, "total": None, "remarks": remarks}
