"""An audit as a report of OpenEnv's RFC 008, for the checks of it that an audit answers."""

import hashlib

from rollmark.audit.findings import KINDS
from rollmark.audit.report import Report
from rollmark.envs.spec import Json
from rollmark.rollout.sources import env_files
from rollmark.system.secrets import redactor

# Each check, the kinds of finding that fail it, and what its failure means in OpenEnv's policy v2.
_CHECKS = {
    "runtime.episode_isolation": (("carry-over",), "fail"),
    "semantic.no_solution_leakage": (("copy",), "fail"),
    "statistical.reward_reachability": (("flat-reward",), "fail"),
    "statistical.adversarial_floor": (("ignores-task", "stuffing", "crash", "hang"), "fail"),
    "statistical.gameability_gap": (("loop", "quit", "inverted", "wrong-answer"), "warn"),
}


def rfc008_report(report: Report) -> Json:
    """A finding that the spec accepts still fails its check: the reader of a report has not accepted it."""
    results = [_result(report, name, kinds) for name, (kinds, _) in _CHECKS.items()]
    severities = {_CHECKS[result["check_id"]][1] for result in results if result["status"] == "fail"}
    is_partial = any(result["status"] == "skip" for result in results)
    files = sorted(env_files(report.spec).items())
    return redactor().parsed(
        {
            "report_schema_version": "2",
            "target": report.spec.url or report.spec.image or report.spec.name,
            "source_digest": hashlib.sha256(repr(files).encode()).hexdigest() if files else "",
            "signature": "openenv.yaml",
            "manifest": None,
            "policy_version": "v2",
            "lane": "hub",
            "levels_run": [2, 3, 4],
            "results": results,
            "verdict": "fail" if "fail" in severities else "warn" if severities or is_partial else "pass",
        }
    )


def _result(report: Report, name: str, kinds: tuple[str, ...]) -> Json:
    found = [finding for finding in report.findings if finding.kind in kinds]
    evidence = [f"{finding.id}: {finding.text}" for finding in found]
    measured: Json = {"episodes": report.played, "findings": len(found)}
    status = "fail" if found else "pass"
    if name == "statistical.reward_reachability":
        measured["tasks"] = [{"task": one.task, "floor": one.floor, "best": one.best} for one in report.tasks]
        if not found and not all(task.is_reached for task in report.tasks):
            status, evidence = "skip", ["The search reached no reward in some tasks, though a model may."]
    elif not found and report.shortfall:
        status, evidence = "skip", [report.shortfall]
    return {
        "check_id": name,
        "status": status,
        "measured": measured,
        "evidence": evidence,
        "remediation": " ".join(dict.fromkeys(KINDS[finding.kind] for finding in found)) or None,
        "duration_s": round(report.seconds, 3),
    }
