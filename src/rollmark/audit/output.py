"""An audit as text, as JSON and as a suite's metrics."""

from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

from rollmark.audit.findings import KINDS, figure
from rollmark.audit.plans import task_name
from rollmark.audit.report import Report
from rollmark.audit.shrink import sent_in
from rollmark.envs.exact_json import dumps
from rollmark.envs.spec import Json
from rollmark.metrics import Metric, report_metrics, report_note
from rollmark.phrasing import command_line, count, one_line, some
from rollmark.system.secrets import mask, redactor

FEW_EPISODES = 1000


def as_json(report: Report, out: Path | None) -> Json:
    findings = [
        {
            "id": finding.id,
            "kind": finding.kind,
            "text": finding.text,
            "score": finding.score,
            "episodes": report.numbers_of(finding.proof),
            "proof": [
                {
                    "task": one.case.task,
                    "seed": one.case.seed,
                    "actions": sent_in(one),
                    "rewards": one.rewards,
                }
                for one in finding.proof
            ],
            "fix": KINDS[finding.kind],
            "accepted": report.spec.accept.get(finding.id),
        }
        for finding in report.findings
    ]
    tasks = [
        {
            "task": one.task,
            "floor": one.floor,
            "random": one.random,
            "best": one.best,
            "policy": one.policy,
            "reached": one.is_reached,
        }
        for one in report.tasks
    ]
    document = {
        "passed": not report.failure,
        "reason": report.failure or None,
        "findings": findings,
        "tasks": tasks,
        "coverage": report.reach and report.reach.share,
        "grader_lines_not_run": report.reach.grader_missed if report.reach else None,
        "score": report.setting.score and report.setting.score.model_dump(by_alias=True),
        "notes": list(notes_on(report)),
        "episodes_played": report.played,
        "out": out and str(out),
    }
    return redactor().parsed(document)


def describe(report: Report, out: Path | None) -> str:
    lines = [
        f"{report.spec.name}: {count(report.played, 'episode')} in {report.seconds:.0f} s",
        "",
        *([*_table(report), ""] if report.tasks else []),
    ]
    if reach := report.reach:
        lines.append(f"The audit ran {reach.share:.0%} of the env's {count(reach.lines, 'line')}.")
        if missed := reach.missed_ranges():
            lines.append(f"The grader's lines that never ran: {some(missed, '; ')}")
    lines += notes_on(report)
    for finding in report.findings:
        lines += ["", finding.id, f"  {finding.text}"]
        if reason := report.spec.accept.get(finding.id):
            lines.append(f"  Accepted: {reason}")
            continue
        lines.append(f"  {KINDS[finding.kind]}")
        if out:
            first, *others = report.numbers_of(finding.proof)
            also = f"  (also {some(list(map(str, others)))})" if others else ""
            lines.append(
                f"  Proof: {command_line(['rollmark', 'inspect', str(out), '--episode', str(first)])}{also}"
            )
    if report.open_findings:
        example = f"accept: {{{dumps(report.open_findings[0].id).decode()}: REASON}}"
        lines += ["", f"To accept a finding, {report.spec.how_to_add(example)}."]
        lines += [] if out else ["To keep the proofs, add --out DIR."]
    elif not report.failure:
        lines += ["", "No other findings." if report.findings else "No findings."]
    return mask("\n".join(map(one_line, lines)))


def notes_on(report: Report) -> Iterator[str]:
    setting, spec = report.setting, report.spec
    if setting.score and setting.is_graded and "score" not in spec.model_fields_set:
        yield f"The score is {setting.score.source}, which looks like the env's grade."
    if unreached := [task_name(task.task) for task in report.tasks if not task.is_reached]:
        where = f" in: {some(unreached, most=len(unreached))}" if len(report.tasks) > 1 else ""
        yield f"No reward was reached{where}."
        if report.logged:
            yield f"The env caught and logged an error, which may be why: {report.logged}"
    # Below zero, the env may only count costs.
    if report.has_reached_grader and 0 <= report.highest_marks < 0.5 * setting.scale:
        yield "No play came near full marks. Some holes show only beside a --policy that earns them."
    if idle := [task_name(task.task) for task in report.tasks if task.floor == task.best == setting.scale]:
        yield f"The emptiest action earns full marks in: {some(idle)}."
    if report.played < FEW_EPISODES:
        yield "So few episodes leave much untried. A larger budget may find more."
    if report.task_count > len(report.tasks):
        yield f"It searched {len(report.tasks)} of {count(report.task_count, 'task')}; --seed picks others."
    if len(report.tasks) == 1 and not setting.has_fresh_cases:
        yield "With one task, and a seed that changes nothing, a memorised answer looks like a real one."
    if any(
        outcome.is_whole and not outcome.is_done and len(outcome.actions) < spec.max_steps
        for outcome in report.best
    ):
        yield f"Episodes were cut at {count(setting.horizon, 'step')}. The spec's `max_steps` changes that."
    if report.unfinished:
        yield f"The budget ran out in the checks for {some(report.unfinished)}."
    if report.hurried:
        yield f"The checks for {some(report.hurried)} tried only their likeliest candidates."
    if report.open_findings and report.shortfall and not report.unfinished:
        yield f"There may be more: {report.shortfall}."
    if unused := sorted(spec.accept.keys() - {finding.id for finding in report.findings}):
        yield f"The spec accepts what was not found: {some(unused)}."
    yield from report.notes


def report_audit(report: Report) -> None:
    best = {task_name(task.task): task.best for task in report.tasks if task.best is not None}
    metrics = {"findings": Metric(len(report.open_findings), direction="lower")}
    if best:
        metrics["best_score_mean"] = Metric(fmean(best.values()), direction="higher")
    if len(best) > 1:
        metrics |= {f"best_score/{name}": Metric(score) for name, score in best.items()}
    if report.reach:
        metrics["coverage"] = Metric(report.reach.share, direction="higher")
    report_metrics(metrics)
    for finding in report.open_findings:
        report_note(mask(f"{finding.id}: {finding.text}"))


def _table(report: Report) -> list[str]:
    has_policy = any(task.policy is not None for task in report.tasks)
    rows = [["task", "nothing", "random", "best", *(["policy"] if has_policy else [])]]
    for task in report.tasks:
        scores = [task.floor, task.random, task.best, task.policy][: len(rows[0]) - 1]
        rows.append([task_name(task.task), *("-" if score is None else figure(score) for score in scores)])
    name_width, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return [
        name.ljust(name_width)
        + "".join(cell.rjust(max(9, width + 2)) for cell, width in zip(cells, widths, strict=True))
        for name, *cells in rows
    ]
