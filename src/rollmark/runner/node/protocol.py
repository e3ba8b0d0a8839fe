"""What the runner and its wrapper on the cluster tell each other. Both are plain JSON files.

The wrapper writes into a folder under its node's logs, which the dashboard serves. So no disk is shared.
"""

from dataclasses import dataclass, field
from pathlib import Path

JOB_SPEC_FILE = ".rollmark-job.json"
STATE_FILE = "state.json"
RESULT_FILE = "result.json"
# The dashboard serves whole files only, so a log is written in pieces that can be fetched as they come.
LOG_PIECE_BYTES = 2**20
MAX_RESULT_BYTES = 16 * 2**20
NO_ROOM_EXIT_CODE = 28  # of a wrapper whose disk is too full for any report
DISK_IS_FULL = "the disk that holds Ray's temp folder on the job's node was full"


def node_logs() -> Path:
    """For a job, which starts in SESSION/runtime_resources/working_dir_files/PACKAGE."""
    return Path.cwd().parents[2] / "logs"


def job_folder(job_id: str) -> str:
    return f"rollmark/{job_id}"


def log_piece(number: int) -> str:
    return f"log.{number}"


def artifact_file(number: int) -> str:
    return f"artifact.{number}"


@dataclass(frozen=True)
class JobSpec:
    job_id: str
    steps: list[tuple[str, str, float]]  # phase, shell line, timeout
    start_by: float  # epoch seconds; Ray cannot stop a pending job, so a late one must stop itself
    results: str | None = None
    artifacts: dict[str, str] = field(default_factory=dict)
    executables: list[str] = field(default_factory=list)  # Ray drops file modes when it unpacks


@dataclass
class JobState:
    phase: str = "setup"
    phases: list[tuple[str, float]] = field(default_factory=list)  # the finished ones, with seconds
    end: str | None = None  # exited, timeout or stopped; set last of all
    exit_code: int | None = None
    ended_at: float = 0  # by the clock that the script's heartbeat uses
    log_bytes: int = 0
    has_result: bool = False
    artifacts: list[str] = field(default_factory=list)  # names, in the order of their files
    not_kept: dict[str, str] = field(default_factory=dict)  # an artifact's name → why it is not whole
    fault: str | None = None  # what the wrapper could not do, so that the steps' end says nothing
    disk_was_full: bool = False
    notes: list[str] = field(default_factory=list)
    versions: dict[str, str] = field(default_factory=dict)
    packages: dict[str, str] = field(default_factory=dict)  # all that are installed; set at the end
    processor: str = ""
