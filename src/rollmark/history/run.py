"""One run of one test, as history sees it: a record without its bulk, or an imported row."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple

from rollmark.history.record import Attempt, Imported, Record, Status


class SeriesKey(NamedTuple):
    """Runs are compared only with those that share this."""

    smoke: bool
    hardware: str | None
    branch: str | None

    def __str__(self) -> str:
        return ", ".join(filter(None, ["smoke" if self.smoke else None, self.branch, self.hardware]))


@dataclass
class Run:
    """Plain JSON types only, since the index holds these by the hundred thousand. Never change one."""

    id: str
    test: str
    time: float
    smoke: bool
    hardware: str | None
    branch: str | None
    commit: str | None
    versions: dict[str, str]
    metrics: dict[str, float | None]
    rules: dict[str, dict[str, Any]]  # MetricRule's fields; one that is unset may be missing
    status: Status | None = None  # None if imported
    run_id: str | None = None
    reason: str | None = None
    flaky: bool = False
    stable: bool = True
    dirty: bool = False
    commit_time: float | None = None
    commit_depth: int | None = None
    frequency: str | None = None
    team: str | None = None
    seconds: float | None = None
    attempts: list[dict[str, Any]] = field(default_factory=list)  # status, reason and phases
    repeat: int = 1
    repeats: int = 1
    listing: str | None = None
    scaled_down: bool = False
    skipped_parts: dict[str, str] = field(default_factory=dict)

    @property
    def key(self) -> SeriesKey:
        return SeriesKey(self.smoke, self.hardware, self.branch)

    @property
    def measured(self) -> bool:
        """Whether it ran to its end. A run that was cut short may have left half-made numbers."""
        return self.status in ("passed", "failed", None)


def iso_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def short_time(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M}"


def changed_versions(before: Run, after: Run) -> dict[str, tuple[str, str]]:
    return {
        name: (old, new)
        for name, new in after.versions.items()
        if (old := before.versions.get(name, new)) != new
    }


def _outline(attempt: Attempt) -> dict[str, Any]:
    return {"status": attempt.status, "reason": attempt.reason, "phases": list(map(vars, attempt.phases))}


def run_of_record(record: Record) -> Run:
    """Shares the frozen models' own fields, since dumping them would slow indexing."""
    return Run(
        id=record.id,
        test=record.name,
        time=record.started_at.timestamp(),
        smoke=record.smoke,
        hardware=record.cluster.hardware if record.cluster else None,
        branch=record.source.branch,
        commit=record.source.commit,
        versions=record.versions,
        metrics=record.metrics,
        rules={name: vars(rule) for name, rule in record.metric_rules.items()},
        status=record.status,
        run_id=record.run_id,
        reason=record.reason,
        flaky=record.flaky,
        stable=record.stable,
        dirty=record.source.dirty,
        commit_time=record.source.commit_time,
        commit_depth=record.source.commit_depth,
        frequency=record.frequency,
        team=record.team,
        seconds=(record.finished_at - record.started_at).total_seconds(),
        attempts=[_outline(attempt) for attempt in record.attempts],
        repeat=record.repeat,
        repeats=record.repeats,
        listing=record.listing,
        scaled_down=bool(record.cluster and record.cluster.scaled_down),
        skipped_parts=record.skipped_parts,
    )


def runs_of_import(imported: Imported) -> list[Run]:
    return [
        Run(
            test=imported.name,
            time=row.pop("time").timestamp(),
            rules=row.pop("metric_rules"),
            **_ABSENT | row,
        )
        for row in imported.model_dump(exclude_none=True)["runs"]
    ]


_ABSENT: dict[str, Any] = dict.fromkeys(["hardware", "branch", "commit"])
