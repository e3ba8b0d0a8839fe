"""One run of one test, as history sees it: a record without its bulk, or an imported row."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple

import orjson

from rollmark.history.loads import HELD, Levels, levels_of
from rollmark.history.record import Attempt, Imported, Record, Status

DAY = 86400
CLOCK_SLACK = 3600  # a run that is dated further ahead than this has a wrong date
RETIRED_AFTER_DAYS = 60  # a test or a series that is so far behind the other runs no longer counts


class SeriesKey(NamedTuple):
    """Runs are compared only with those that share this."""

    smoke: bool
    hardware: str | None
    branch: str | None

    def __str__(self) -> str:
        return ", ".join(filter(None, ["smoke" if self.smoke else None, self.branch, self.hardware]))


@dataclass(slots=True)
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
    metric_names: list[str]  # runs share this, where a dict for each would be most of the index
    values: list[float | None]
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
    attempts_json: str = "[]"  # as text, since few readers need it and it is most of a run's objects
    repeat: int = 1
    repeats: int = 1
    listing: str | None = None
    scaled_down: bool = False
    skipped_parts: dict[str, str] = field(default_factory=dict)
    machines: str | None = None
    packages: str | None = None  # a key for `Store.packages`
    levels: Levels = field(default_factory=dict)
    _metrics: dict[str, float | None] | None = field(default=None, init=False, compare=False, repr=False)

    @property
    def metrics(self) -> dict[str, float | None]:
        if self._metrics is None:
            self._metrics = dict(zip(self.metric_names, self.values, strict=True))
        return self._metrics

    @property
    def load(self) -> int | None:
        """The most sessions that it held, if it says."""
        held = self.metrics.get(HELD)
        return int(held) if held else None

    @property
    def key(self) -> SeriesKey:
        return SeriesKey(self.smoke, self.hardware, self.branch)

    @property
    def attempts(self) -> list[dict[str, Any]]:
        return [
            {
                "status": status,
                "reason": reason,
                "phases": [{"name": name, "seconds": took} for name, took in phases],
            }
            for status, reason, phases in orjson.loads(self.attempts_json)
        ]

    @property
    def measured(self) -> bool:
        """Whether it ran to its end. A run that was cut short may have left half-made numbers."""
        return self.status in ("passed", "failed", None)


def iso_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def short_time(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M}"


def short_commit(commit: str) -> str:
    return commit[:8]


def _outline(attempt: Attempt) -> tuple[Any, ...]:
    return attempt.status, attempt.reason, [(phase.name, phase.seconds) for phase in attempt.phases]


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
        metric_names=list(record.metrics),
        values=list(record.metrics.values()),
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
        attempts_json=orjson.dumps(list(map(_outline, record.attempts))).decode(),
        repeat=record.repeat,
        repeats=record.repeats,
        listing=record.listing,
        scaled_down=bool(record.cluster and record.cluster.scaled_down),
        skipped_parts=record.skipped_parts,
        machines=record.cluster.machines if record.cluster else None,
        packages=record.packages,
        levels=levels_of(record),
    )


def runs_of_import(imported: Imported) -> list[Run]:
    return [
        Run(
            id=run.id,
            test=imported.name,
            time=run.time.timestamp(),
            smoke=run.smoke,
            hardware=run.hardware,
            branch=run.branch,
            commit=run.commit,
            versions=run.versions,
            metric_names=list(run.metrics),
            values=list(run.metrics.values()),
            rules={name: vars(rule) for name, rule in run.metric_rules.items()},
            run_id=run.run_id,
            commit_time=run.commit_time,
        )
        for run in imported.runs
    ]
