"""The stored formats: records, imports, suite listings and decisions. Every later release must read them."""

import json
import secrets
from datetime import UTC, datetime
from typing import Any, Literal, TypeVar

import orjson
from pydantic import AwareDatetime, BaseModel, ConfigDict, ValidationError

from rollmark.metrics import Direction, json_safe

FORMAT = 1

Status = Literal["passed", "failed", "timeout", "infra_error", "cancelled", "skipped"]
FAILING: tuple[Status, ...] = ("failed", "timeout")  # the statuses that blame the code under test
# Why a test ran. Only a suite's own runs enter the series and count for the gate.
Purpose = Literal["suite", "compare", "bisect", "confirm"]


def new_id() -> str:
    """Unique, safe as a file name, and sorts by time."""
    return f"{id_at(datetime.now(UTC))}-{secrets.token_hex(3)}"


def id_at(time: datetime) -> str:
    """It sorts after every id of an earlier time, and before all others."""
    return f"{time.astimezone(UTC):%Y%m%dT%H%M%S%fZ}"


class Stored(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Size(Stored):
    nodes: int
    cpus: float
    gpus: float


class ClusterFacts(Size):
    """What the test really ran on. The counts are Ray's, when the test began."""

    target: str  # the kind: local, existing, aws, ssh or kubernetes
    hardware: str  # equal only where speeds are comparable; no series mixes two
    machines: str | None = None  # what they were, where `hardware` is a class that the suite named
    template: str | None = None
    requested: Size | None = None  # the template at its minimum size
    scaled_down: bool = False


class Source(Stored):
    commit: str | None = None
    branch: str | None = None
    dirty: bool = False  # a tracked file was edited, or an untracked one was uploaded
    untracked: list[str] = []  # the first few of those that were uploaded
    commit_time: float | None = None  # the committer's date, in Unix seconds
    commit_depth: int | None = None  # how many commits lead to it; only releases before 0.2 stored it


class Phase(Stored):
    name: str  # cluster, setup, prepare, install, wait_for_nodes or script
    seconds: float


class Attempt(Stored):
    status: Status
    exit_code: int | None = None
    phase: str | None = None  # where it ended, unless it passed
    reason: str | None = None
    started_at: AwareDatetime
    phases: list[Phase] = []
    log: str | None = None  # a file key in the store
    artifacts: dict[str, str] = {}  # name → file key; the result file as written is `result.json`
    not_kept: dict[str, str] = {}  # an artifact's name → why it is missing or not whole


class MetricRule(Stored):
    """How to read a metric: the suite's `metrics` entry, over what the script said."""

    unit: str | None = None
    direction: Direction | None = None
    min_change: float | None = None  # a share: 0.05 is 5%
    min: float | None = None
    max: float | None = None


class Record(Stored):
    format: int = FORMAT
    id: str
    run_id: str  # shared by the records of one `rollmark run`
    purpose: Purpose = "suite"
    run_group: str | None = None  # shared by the records of one comparison
    name: str
    repeat: int = 1  # counts the runs of a `repeated_run`
    repeats: int = 1  # how many of them were planned
    listing: str | None = None  # the key of the SuiteListing that its run stored
    status: Status
    reason: str | None = None
    smoke: bool
    flaky: bool = False  # passed, after an attempt that failed or timed out
    stable: bool = True
    frequency: str | None = None
    team: str | None = None
    group: str | None = None
    script: str
    prepare: str | None = None  # the command that ran before it; releases before 0.2 did not store it
    timeout: float
    started_at: AwareDatetime
    finished_at: AwareDatetime
    source: Source = Source.model_construct()
    cluster: ClusterFacts | None = None  # None if no cluster came up
    versions: dict[str, str] = {}  # on the cluster: python, rollmark, ray, openenv, torch, gymnasium
    packages: str | None = None  # a file key: JSON of every installed package's version
    attempts: list[Attempt] = []
    metrics: dict[str, float | None] = {}
    metric_rules: dict[str, MetricRule] = {}
    result: dict[str, Any] | None = None
    skipped_parts: dict[str, str] = {}  # part → reason
    notes: list[str] = []


class ImportedRun(Stored):
    """Metrics that were measured elsewhere. They have no status."""

    id: str
    time: AwareDatetime
    smoke: bool = False
    hardware: str | None = None
    branch: str | None = None
    commit: str | None = None
    commit_time: float | None = None
    run_id: str | None = None  # shared by the repeats of one run
    versions: dict[str, str] = {}
    metrics: dict[str, float]
    metric_rules: dict[str, MetricRule] = {}


class Imported(Stored):
    """What one file added to one test, or a part of that."""

    format: int = FORMAT
    name: str
    file: str
    runs: list[ImportedRun]


class Decision(Stored):
    """`accept` takes a metric's level at a run as the new normal; `exclude` drops a run from its series."""

    format: int = FORMAT
    id: str
    kind: Literal["accept", "exclude"]
    test: str
    run: str  # a record's id, or an imported run's
    metric: str | None = None
    level: float | None = None  # the level that was accepted, in `unit`
    unit: str | None = None
    reason: str
    by: str
    at: AwareDatetime


class Quarantine(Stored):
    """A test blocks nothing until a time. Its latest quarantine replaces the earlier ones."""

    format: int = FORMAT
    id: str
    test: str
    until: AwareDatetime | None  # None lifts it
    repository: str | None = None  # its first commit; None stands for every repository in the store
    reason: str
    by: str
    at: AwareDatetime


class Pruning(Stored):
    """The logs and artifacts of the runs that began before a time were removed."""

    format: int = FORMAT
    id: str
    at: AwareDatetime
    before: AwareDatetime


class ListedTest(Stored):
    name: str
    stable: bool = True
    frequency: str | None = None
    smoke_frequency: str | None = None
    has_smoke_form: bool | None = None  # None in the listings of releases before 0.2


class SuiteListing(Stored):
    """Every test that a suite file had when a run began, whichever of them the run selected."""

    format: int = FORMAT
    id: str  # the run's
    at: AwareDatetime
    file: str  # from the repository's root, if it is in one
    source: Source = Source.model_construct()
    committed: bool = False  # the file was as that commit has it
    tests: list[ListedTest]
    started: list[str] = []  # the tests that the run set out to run in full
    removed_files: list[str] = []  # suite files that the store knew, and that no longer existed
    suite_blobs: dict[str, str] = {}  # for those that the commit has, git's hash of the content
    parents: dict[str, list[str]] = {}  # of the commit and its ancestors, where no earlier listing has them


# `surroundings` is the machine or a dependency. `skipped` leaves several suspects, since some cannot run.
BisectEnd = Literal[
    "found", "surroundings", "not_reproduced", "too_noisy", "cannot_run", "skipped", "unverified"
]


class Bisection(Stored):
    """What one `bisect` found. Changes are signed shares."""

    format: int = FORMAT
    id: str
    at: AwareDatetime
    test: str
    metric: str | None  # None for a failure
    measured_as: str | None = None  # the metric that stood in for it, which the changes are of
    smoke: bool
    good: str
    bad: str
    alarm_run: str | None = None  # the first bad run of the alarm that it answers
    end: BisectEnd
    runs: int = 0
    drop: float | None = None  # between the two ends
    reach: float | None = None  # the size of drop that would have shown
    culprit: str | None = None
    subject: str | None = None  # of its commit message
    change: float | None = None  # against its parent
    low: float | None = None
    high: float | None = None
    detail: str | None = None
    suspects: list[str] = []
    skipped: list[str] = []
    changes: list[str] = []  # in the surroundings


# `shared` is a drop that is no commit's: the last good commit has it too, or is the one that was tested.
ConfirmEnd = Literal["confirmed", "noise", "shared", "undecided"]


class Settled(Stored):
    """What fresh runs said of one suspect metric. Changes are signed shares."""

    metric: str
    end: ConfirmEnd
    unit: str | None = None
    usual: float
    suspect: float  # the night's value
    fresh: float | None = None  # the median of the fresh runs of the same commit
    bad_nights: int = 1  # how many of the latest nights seem to have the drop
    pairs: int = 0
    change: float | None = None  # against the last good commit
    low: float | None = None
    high: float | None = None
    detail: str | None = None


class Confirmation(Stored):
    """What `run --confirm` found of one night of one test."""

    format: int = FORMAT
    id: str  # also the `run_group` of its records
    at: AwareDatetime
    test: str
    smoke: bool
    run_id: str  # of the `rollmark run` whose result was suspect
    bad: str
    good: str | None = None  # None if no earlier commit was needed
    good_run: str | None = None
    runs: int = 0
    routine: bool = False  # it bears on no alarm and no warning
    metrics: list[Settled]


Document = TypeVar(
    "Document", Bisection, Confirmation, Record, Imported, Decision, Pruning, Quarantine, SuiteListing
)


def encode(document: Stored) -> bytes:
    return json.dumps(json_safe(document.model_dump()), default=datetime.isoformat).encode()


def encode_import(name: str, file: str, runs: list[dict[str, Any]]) -> bytes:
    """An `Imported`, from its runs' fields. Making a model of each would take most of an import's time."""
    return orjson.dumps({"format": FORMAT, "name": name, "file": file, "runs": runs})


def decode(kind: type[Document], data: bytes) -> Document:
    """Raises ValueError, with the cause in a few words."""
    try:
        document = kind.model_validate_json(data)
    except ValidationError as error:
        place, message = error.errors()[0]["loc"], error.errors()[0]["msg"]
        raise ValueError(f"{'.'.join(map(str, place))}: {message}" if place else message) from None
    if document.format > FORMAT:
        raise ValueError(f"it has format {document.format}; upgrade Rollmark to read it")
    return document
