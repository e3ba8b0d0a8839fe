"""`rollmark check`: plays an env and says what would hurt a training run."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field

from rollmark import phrasing
from rollmark.diagnostics.check.play import PlayCheck
from rollmark.diagnostics.check.repeats import RepeatCheck
from rollmark.diagnostics.check.result import CheckResult
from rollmark.envs.actions import Actions
from rollmark.envs.hosts.host import EnvHost
from rollmark.envs.hosts.placement import choose_host
from rollmark.envs.hosts.remote import Denied
from rollmark.envs.reported_errors import failed_reset, reported_error
from rollmark.envs.session import Fault
from rollmark.envs.spec import EnvSpec, Placement
from rollmark.errors import UsageError
from rollmark.metrics import Metric, report_metrics, report_note
from rollmark.system.deadline import Deadline

COUNTED_SESSIONS = 64
MIN_RESET_TASKS = 32
MAX_RESET_TASKS = 500
RESET_SECONDS = 10  # for those above the least


@dataclass
class CheckReport:
    name: str
    placement: str
    findings: list[CheckResult] = field(default_factory=list)
    metrics: dict[str, float] = field(default_factory=dict)

    def having(self, status: str) -> list[CheckResult]:
        return [finding for finding in self.findings if finding.status == status]


def check(spec: EnvSpec, placement: Placement | None = None) -> CheckReport:
    """By default the real server is tested, since that is what ships."""
    with choose_host(spec, placement or "server") as host:
        report = CheckReport(spec.name, host.placement)
        report.findings.extend(_findings(host, report.metrics))
    return report


def report_check(report: CheckReport) -> None:
    counts = {"failures": len(report.having("failed")), "warnings": len(report.having("warning"))}
    report_metrics({name: Metric(value) for name, value in {**counts, **report.metrics}.items()})
    for finding in report.having("failed") + report.having("warning"):
        report_note(f"{finding.name}: {finding.detail}")


def _findings(host: EnvHost, metrics: dict[str, float]) -> Iterator[CheckResult]:
    """Stops at a failure that would make the later checks meaningless."""
    try:
        actions = Actions(host.spec, host.schema())
    except Denied:
        raise  # says nothing about the env
    except UsageError as error:
        yield CheckResult("start", "failed", str(error))
        return
    host.count_split()
    repeats = RepeatCheck(host, actions)
    repeats.play_first_episode()
    yield (reset := _check_reset(host))
    if reset.status == "failed":
        return
    play = PlayCheck(host, actions)
    yield (step := play.step())
    if step.status == "failed":
        return
    yield from play.scores(metrics)
    metrics["capacity"] = capacity = host.room(COUNTED_SESSIONS)
    yield _check_capacity(host, capacity)
    try:
        yield from repeats.findings(capacity)
    except Fault as fault:
        yield CheckResult("repeats", "failed", f"{fault.end} while episodes were repeated: {fault}")


def _check_reset(host: EnvHost) -> CheckResult:
    spec = host.spec
    count, warning, deadline = 0, None, Deadline(RESET_SECONDS)
    wanted = min(len(spec.all_tasks), MAX_RESET_TASKS) or 1
    with closing(host.session()) as session:
        while count < wanted and (count < MIN_RESET_TASKS or not deadline.passed):
            try:
                first = session.reset(arguments := spec.reset_arguments(count, 0))
            except Fault as fault:
                return CheckResult("reset", "failed", f"with {arguments}: {fault}")
            count += 1
            if error := failed_reset(first):
                return CheckResult("reset", "failed", f"with {arguments}, reset reports an error: {error}")
            if error := reported_error(first):  # it may be the task itself, such as a bug to mend
                warning = warning or f"with {arguments}, the first observation holds an error: {error}"
    if warning:
        return CheckResult("reset", "warning", warning)
    if count < len(spec.all_tasks):
        return CheckResult("reset", "ok", f"works for the first {count} of {len(spec.all_tasks):,} tasks")
    return CheckResult("reset", "ok", "works")


def _check_capacity(host: EnvHost, capacity: int) -> CheckResult:
    if (again := host.room(COUNTED_SESSIONS)) < max(capacity, 1):
        return CheckResult(
            "capacity", "failed", f"closed sessions keep their slots: {capacity} fitted, then {again}"
        )
    if capacity == 1:
        return CheckResult("capacity", "ok", "1 session; more takes max_concurrent_envs in create_app")
    sessions = phrasing.count(capacity, "session")
    return CheckResult("capacity", "ok", f"at least {sessions}" if capacity == COUNTED_SESSIONS else sessions)
