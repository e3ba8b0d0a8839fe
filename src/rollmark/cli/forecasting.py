"""For `run --dry-run`: how each learning test's trials fit its cluster, and whether they can end in time."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from rollmark.cli.options import print_table
from rollmark.clusters.backend import Backend
from rollmark.clusters.placement import spare_nodes
from rollmark.metrics import CPU_FALLBACK_VARIABLE
from rollmark.phrasing import duration, one_line
from rollmark.suite.plan import PlannedTest
from rollmark.system.notes import note_once
from rollmark.system.supported import missing_for_learning

if TYPE_CHECKING:
    from rollmark.learning.forecast import Forecast


def forecast_for(test: PlannedTest, backend: Backend) -> "Forecast | None":
    if not test.experiments:
        return None
    if missing_for_learning():
        note_once("the trials of learning tests are not shown, since this Python lacks the extra [learn]")
        return None
    from rollmark.learning.config.packing import NodeResources
    from rollmark.learning.config.sizing import capacity_of
    from rollmark.learning.forecast import forecast

    shape = backend.fit(test.shape)
    groups = [*(group for group in shape.groups for _ in range(group.min_nodes)), *spare_nodes(shape)]
    nodes = [NodeResources(group.name, group.cpus, group.gpus) for group in groups]
    cluster = capacity_of(nodes, cpu_fallback=test.software.env_vars.get(CPU_FALLBACK_VARIABLE) == "1")
    return forecast(test.experiments, cluster, smoke=test.smoke)


def warnings_of(test: PlannedTest, found: "Forecast") -> list[str]:
    warnings = []
    if found.worst_seconds > test.timeout:
        warnings.append(
            f"{test.name} may not end in time: its trials can take {duration(found.worst_seconds)}, "
            f"and its timeout is {duration(test.timeout)}"
        )
    if found.skipped and not found.experiments:
        warnings.append(f"{test.name} would train nothing: every experiment is skipped")
    return warnings


def forecast_json(test: PlannedTest, found: "Forecast") -> dict[str, Any]:
    return {**asdict(found), "warnings": warnings_of(test, found)}


def print_forecast(test: PlannedTest, found: "Forecast") -> None:
    print(f"{one_line(test.name)}:")
    rows = [
        (
            one.experiment,
            str(one.trials),
            f"{one.cpus:g}",
            f"{one.gpus:g}",
            duration(one.limit_seconds) if one.limit_seconds else "none",
        )
        for one in found.experiments
    ]
    if rows:
        print_table(("Experiment", "Trials", "CPUs each", "GPUs each", "Time limit"), rows)
        unlimited = sum(one.trials for one in found.experiments if not one.limit_seconds)
        print(
            f"Trials that start at once: {', then '.join(map(str, found.at_once))}. "
            f"At worst they take {duration(found.worst_seconds)} of the {duration(test.timeout)} allowed"
            + (f", besides the training of {unlimited} with no stop.time_total_s." if unlimited else ".")
        )
    for name, why in found.skipped.items():
        print(one_line(f"skipped: {name}: {why}"))
    for note in found.notes:
        print(f"note: {one_line(note)}")
    print()
