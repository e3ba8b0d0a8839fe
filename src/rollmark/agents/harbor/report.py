"""What people read of a plan and of a finished run."""

from collections import Counter
from typing import Any

from rich.console import Console
from rich.table import Table

from rollmark.agents.harbor.summary import AgentSummary
from rollmark.agents.results import RowSummary
from rollmark.envs.ends import RETRIED
from rollmark.errors import InfraError, RollmarkError, UsageError
from rollmark.phrasing import count, one_line
from rollmark.trajectories.manifest import FAULTS

MAX_LISTED = 10


def print_plan(console: Console, plan: dict[str, Any]) -> None:
    console.print(
        f"{plan['agent']} in {plan['environment']}: "
        f"{count(len(plan['tasks']), 'task')} × {plan['repeats']}, "
        f"{plan['concurrency']} at a time, at most {count(plan['max_turns'], 'turn')}"
    )
    console.print(f"Harbor's logs go to {plan['jobs_dir']}")
    table = Table(box=None, pad_edge=False)
    for heading in ("task", "agent timeout", "verifier timeout", "workdir", "source"):
        table.add_column(heading, overflow="fold")
    for task in plan["tasks"]:
        if limits := task["timeouts"]:
            timeouts = [
                f"{limits[phase]:g} s" if limits[phase] else "none" for phase in ("agent", "verifier")
            ]
        else:
            timeouts = ["-" if task["problem"] else "once downloaded"] * 2
        table.add_row(
            one_line(str(task["instance_id"] or "-")),
            *timeouts,
            task["workdir"] or "-",
            task["source"] or "-",
        )
    console.print(table)


def print_summary(console: Console, summary: AgentSummary) -> None:
    def number(value: float | None) -> str:
        return "none" if value is None else f"{value:.3f}"

    statuses = ", ".join(f"{rollouts} {status}" for status, rollouts in summary.statuses.items())
    resumed = f"; {summary.resumed} from an earlier run" if summary.resumed else ""
    table = Table(box=None, pad_edge=False, show_header=False)
    table.add_row("rollouts", str(summary.rollouts), statuses + resumed)
    table.add_row("mean reward", number(summary.reward_mean), f"over {summary.coverage:.0%} of the rollouts")
    for k, rate in summary.pass_at_k.items():
        table.add_row(f"pass@{k}", number(rate.value), f"over {rate.coverage:.0%} of the tasks")
    if summary.faults:
        kinds = ", ".join(f"{attempts} {end}" for end, attempts in summary.faults.items())
        table.add_row("failed attempts", str(sum(summary.faults.values())), f"{kinds}; see {FAULTS}")
    table.add_row("trainable", str(summary.trainable))
    if summary.tokens_per_s:
        table.add_row("tokens/s", f"{summary.tokens_per_s:,.1f}")
    console.print(table)


def error_for(ungraded: list[RowSummary]) -> RollmarkError:
    """Bad rows are the user's to fix. Faults alone are the infrastructure's."""
    causes = Counter(f"{result.name}: {result.status}: {result.error}" for result in ungraded)
    lines = [cause if times == 1 else f"{cause} (×{times})" for cause, times in causes.items()]
    if len(lines) > MAX_LISTED:
        lines[MAX_LISTED:] = [f"and {len(lines) - MAX_LISTED} more; each row's `error` has its cause"]
    if all(result.status in RETRIED for result in ungraded):
        return InfraError(*lines, "the same command with --resume plays only these again")
    return UsageError(*lines)
