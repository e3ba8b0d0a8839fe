"""`rollout`, `check` and `stress`."""

import os
import sys
from contextlib import redirect_stdout
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rollmark.cli.options import JsonOption, TargetOption, console, print_json
from rollmark.errors import RollmarkError, UsageError
from rollmark.metrics import comparison_pair

if TYPE_CHECKING:
    from rollmark.diagnostics.check.run import CheckReport
    from rollmark.diagnostics.stress import Level
    from rollmark.envs.spec import EnvSpec
    from rollmark.trajectories.writer import Summary

app = typer.Typer()


class Where(StrEnum):
    embedded = "embedded"
    server = "server"


EnvArgument = Annotated[
    str, typer.Argument(metavar="ENV", help="An env spec file, an OpenEnv folder, a URL or gym:ID.")
]
TestedPlacement = Annotated[
    Where | None, typer.Option(metavar="embedded|server", help="Where the env runs.", show_default="server")
]

_STYLES = {"ok": "green", "warning": "yellow", "failed": "bold red", "skipped": "dim"}
_LEVEL_HEADINGS = ("sessions", "steps/s", "p50 ms", "p95 ms", "p99 ms", "errors", "memory MB", "growth MB")


@app.command(epilog="Example: rollmark rollout gym:CartPole-v1 --episodes 500 --out rollouts")
def rollout(
    env: EnvArgument,
    episodes: Annotated[int, typer.Option(min=1, metavar="N", help="How many the folder should hold.")] = 100,
    policy: Annotated[
        str,
        typer.Option(
            metavar="POLICY", help="random, constant:JSON, FILE.py:NAME, model:NAME or a checkpoint's folder."
        ),
    ] = "random",
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="Episode i gets this seed plus i.")] = 0,
    placement: Annotated[
        Where | None,
        typer.Option(
            metavar="embedded|server", help="Where the env runs.", show_default="embedded, if it can be"
        ),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="The folder to write. Give it again to resume.",
            show_default="a new one in .rollmark/rollouts",
        ),
    ] = None,
    concurrency: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Episodes in flight.", show_default="what keeps the CPUs busy"),
    ] = None,
    model_url: Annotated[
        str | None, typer.Option(metavar="URL", help="For model:NAME, an OpenAI-compatible endpoint.")
    ] = None,
    evaluation: Annotated[
        bool, typer.Option("--evaluation", help="For model:NAME, accept an endpoint without token ids.")
    ] = False,
    target: TargetOption = "local",
    as_json: JsonOption = False,
) -> None:
    """Collect episodes into Parquet files."""
    from rollmark.driver import ray_driver, run_rollout
    from rollmark.envs.spec import load_spec
    from rollmark.rollout.output import fresh_folder, report_summary, require_scores

    spec, model = load_spec(env), policy.removeprefix("model:") if policy.startswith("model:") else None
    if bool(model) != bool(model_url) or (evaluation and not model):
        raise UsageError("--policy model:NAME and --model-url URL go together, and --evaluation needs both")
    out = out or fresh_folder(spec)
    seed += episodes * (comparison_pair() or 0)  # the same episodes again would pass for certainty
    settings: dict[str, Any] = {
        "episodes": episodes,
        "seed": seed,
        "placement": _placement(placement),
        "concurrency": concurrency,
    }
    if target != "local":
        flags = {
            **settings,
            "policy": policy,
            "model-url": model_url,
            "evaluation": evaluation,
            "json": as_json,
        }
        raise typer.Exit(_rollout_on(target, env, spec, flags, out))
    with redirect_stdout(sys.stderr):  # Ray and policies print
        if model and model_url:
            from rollmark.agents.model.rollout import run_model_rollout

            with ray_driver():
                summary = run_model_rollout(
                    spec, model=model, model_url=model_url, evaluation=evaluation, out=out, **settings
                )
        else:
            summary = run_rollout(spec, policy=policy, out=out, **settings)
    report_summary(summary)
    if as_json:
        print_json({**asdict(summary), "out": str(summary.out)})
    else:
        _print_summary(summary)
    require_scores(summary)


@app.command(epilog="Example: rollmark check my_env")
def check(env: EnvArgument, placement: TestedPlacement = None, as_json: JsonOption = False) -> None:
    """Play an env and report its faults."""
    from rollmark.diagnostics.check import run as checking
    from rollmark.envs.spec import load_spec

    with redirect_stdout(sys.stderr):
        report = checking.check(load_spec(env), _placement(placement))
    checking.report_check(report)
    failed = report.having("failed")
    if as_json:
        print_json({"passed": not failed, **asdict(report)})
    else:
        _print_findings(report)
    if failed:
        raise RollmarkError(f"{report.name} failed: {', '.join(finding.name for finding in failed)}")


@app.command(epilog="Example: rollmark stress my_env --sessions 256")
def stress(
    env: EnvArgument,
    sessions: Annotated[int, typer.Option(min=1, metavar="N", help="The highest level to try.")] = 64,
    seconds: Annotated[float, typer.Option(min=0.01, metavar="S", help="How long each level runs.")] = 2,
    placement: TestedPlacement = None,
    as_json: JsonOption = False,
) -> None:
    """Find the load that an env holds."""
    from rollmark.diagnostics import stress as stressing
    from rollmark.envs.spec import load_spec

    spec, table = load_spec(env), sys.stderr if as_json else sys.stdout

    def print_level(level: "Level") -> None:
        rows = [_LEVEL_HEADINGS] * (level.sessions == 1) + [_level_cells(level)]
        print("\n".join("".join(f"{cell:>11}" for cell in row) for row in rows), file=table, flush=True)

    with redirect_stdout(sys.stderr):
        report = stressing.stress(
            spec, _placement(placement), max_sessions=sessions, seconds=seconds, on_level=print_level
        )
    stressing.report_stress(report)
    top = report.highest_held
    if as_json:
        print_json({"sessions_held": top.sessions if top else 0, **asdict(report)})
    if top is None:
        raise RollmarkError(f"{report.name} held no level: {report.limit}")
    print(f"{report.name} held {top.sessions} session(s). Limit: {report.limit}", file=table)


def _placement(where: Where | None) -> Any:
    return where and where.value


def _rollout_on(target: str, env: str, spec: "EnvSpec", flags: dict[str, Any], out: Path) -> int:
    from rollmark.cli.remote import run_on

    policy = flags["policy"]
    inputs = [Path(path) for path in (env, policy, policy.rpartition(":")[0]) if os.path.exists(path)]
    if spec.path:
        inputs.append(Path(os.path.relpath(spec.path)))
    given = {name: value for name, value in flags.items() if value is not None and value is not False}
    options = [f"--{name}" if value is True else f"--{name}={value}" for name, value in given.items()]
    code = run_on(target, ["rollout", env, *options], inputs=inputs, out=out)
    if out.exists():
        print(f"Brought back to {out}", file=sys.stderr)
    return code


def _print_summary(summary: "Summary") -> None:
    rate = "already there" if summary.steps_per_s is None else f"{summary.steps_per_s:,.0f} steps/s"
    print(f"{summary.episodes:,} episodes, {summary.steps:,} steps ({rate}) in {summary.out}")
    if summary.score_mean is not None:
        print(f"mean score {summary.score_mean:.4g}, over {summary.scored:,} scored")
    for end, count in summary.ends.items():
        print(f"{count:>10,} {end}" + (f", such as: {summary.errors[end]}" if end in summary.errors else ""))


def _print_findings(report: "CheckReport") -> None:
    from rich.table import Column, Table
    from rich.text import Text

    print(f"{report.name} ({report.placement})")
    columns = Column(no_wrap=True), Column(no_wrap=True), Column(overflow="fold")
    table = Table(*columns, box=None, show_header=False)
    for finding in report.findings:
        table.add_row(Text(finding.status, _STYLES[finding.status]), finding.name, Text(finding.detail))
    console().print(table)


def _level_cells(level: "Level") -> tuple[str, ...]:
    measured = (level.p50_ms, level.p95_ms, level.p99_ms, level.memory_mb, level.memory_growth_mb)
    p50, p95, p99, memory, growth = ("-" if value is None else f"{value:,.2f}" for value in measured)
    return str(level.sessions), f"{level.steps_per_s:,.0f}", p50, p95, p99, str(level.errors), memory, growth
