"""A test as the runner needs it. A dry run prints these, and a real run executes the same."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path

from rollmark.suite.learning_files import Stages, uses_rllib
from rollmark.suite.scripts import STRICT
from rollmark.suite.shape import ClusterShape, Software, single_node

# `wait_cluster.py NUM_NODES MAX_TIME_S`, as a prepare step spells a wait for nodes.
WAIT_CLUSTER = re.compile(r"(?P<script>wait_cluster\.py\s+)(?P<nodes>\d+)(?=\s+(?P<seconds>\d+))")


@dataclass(frozen=True)
class Heartbeat:
    key: str
    max_age: float


@dataclass(frozen=True)
class PlannedTest:
    name: str
    command: str
    timeout: float
    working_dir: Path
    smoke: bool = False
    shape: ClusterShape = field(default_factory=single_node)
    software: Software = field(default_factory=Software)
    job_packages: tuple[str, ...] = ()  # installed for this job alone, over the cluster's
    uploads: dict[str, Path] = field(default_factory=dict)  # further folders, by their name in the job's
    experiments: Stages = ()  # the files that it trains, for a dry run to foresee

    launch_timeout: float = 1800
    setup_timeout: float = 1800  # for the job's packages
    wait_nodes: int | None = None
    wait_timeout: float = 3000
    prepare: str | None = None
    prepare_timeout: float = 0
    strict: bool = False  # whether any command that fails ends its step
    use_connect: bool = False

    heartbeat: Heartbeat | None = None  # set for a long-running test
    results: str | None = None  # a second place where the script may write its result
    artifacts: dict[str, str] = field(default_factory=dict)  # name → path
    metrics: dict[str, dict[str, str | float]] = field(default_factory=dict)  # glob → rule
    retries: int = 0
    repeats: int = 1

    frequency: str | None = None
    team: str | None = None
    group: str | None = None
    stable: bool = True
    hardware: str | None = None  # a class, which stands for whatever machines it runs on

    def with_variables(self, variables: dict[str, str]) -> "PlannedTest":
        return replace(self, software=replace(self.software, env_vars=self.software.env_vars | variables))

    def once(self) -> "PlannedTest":
        """For a comparison, in which a retry would hide how often it fails."""
        return replace(self, retries=0, repeats=1)

    def for_bash(self, line: str) -> str:
        """On the same line, so that bash's messages count lines as the author does."""
        return f"{STRICT}; {line}" if self.strict else line

    @property
    def needs_learn(self) -> bool:
        """Whether it surely needs the extra `[learn]`."""
        return bool(self.experiments) or uses_rllib(self.command, self.working_dir)

    @property
    def prepare_nodes(self) -> int:
        """How many nodes the prepare step waits for."""
        return max((int(found["nodes"]) for found in WAIT_CLUSTER.finditer(self.prepare or "")), default=0)

    @property
    def hopeless_wait(self) -> str | None:
        wanted, most = max(self.wait_nodes or 0, self.prepare_nodes), self.shape.maximum.nodes
        return (
            f"it waits for {wanted} nodes, but {self.shape.source} has at most {most}"
            if wanted > most
            else None
        )

    @property
    def attempt_seconds(self) -> float:
        """The longest that one attempt can hold its cluster."""
        waiting = self.wait_timeout if self.wait_nodes or self.shape.minimum.nodes > 1 else 0
        setup = self.setup_timeout * min(2, self.shape.minimum.nodes)  # on the head, and then on the others
        return self.launch_timeout + waiting + setup + self.prepare_timeout + self.timeout
