"""How a test's trials would fit a cluster, and how long they could take. It starts no cluster or env."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rollmark.learning.config.experiment import load_experiments
from rollmark.learning.config.packing import Group, leave_room, start_times
from rollmark.learning.config.sizing import Capacity, bundles_of
from rollmark.learning.measures import SECONDS
from rollmark.learning.resolve import size_experiments

START_SECONDS = 60  # allowed for each trial, to import RLlib and build its envs


@dataclass(frozen=True)
class TrialFit:
    experiment: str
    trials: int
    cpus: float  # of one trial
    gpus: float
    limit_seconds: float | None


@dataclass
class Forecast:
    experiments: list[TrialFit] = field(default_factory=list)
    at_once: list[int] = field(default_factory=list)  # for each stage, the trials that start together
    worst_seconds: float = 0  # a trial with no time limit counts as its start alone
    skipped: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def forecast(stages: Sequence[Sequence[Path]], cluster: Capacity, *, smoke: bool) -> Forecast:
    """The experiments of a stage's files train together, and the stages follow one another."""
    found = Forecast()
    for files in stages:
        configs, resolution = size_experiments(experiments := load_experiments(files, smoke=smoke), cluster)
        found.skipped |= resolution.skipped
        found.notes += resolution.notes
        groups: list[Group] = []
        seconds: list[float] = []
        for experiment in (one for one in experiments if one.name in configs):
            group, fields = bundles_of(configs[experiment.name]), experiment.fields
            cpus, gpus = sum(one.cpus for one in group), sum(one.gpus for one in group)
            found.experiments.append(
                TrialFit(experiment.name, fields.seeds, cpus, gpus, fields.stop.get(SECONDS))
            )
            groups += [group] * fields.seeds
            seconds += [START_SECONDS + fields.stop.get(SECONDS, 0)] * fields.seeds
        starts = start_times(leave_room(groups, cluster.nodes), seconds, cluster.nodes)
        found.at_once.append(starts.count(0))
        found.worst_seconds += max(map(math.fsum, zip(starts, seconds, strict=True)), default=0)
    return found
