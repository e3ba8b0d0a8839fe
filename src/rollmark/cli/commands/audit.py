"""`rollmark audit`."""

import json
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rollmark.cli.commands.env import EnvArgument
from rollmark.cli.commands.rollout import play_on
from rollmark.cli.options import JsonOption, TargetOption, TemplateOption, parse_seconds, print_json
from rollmark.errors import RollmarkError, UsageError
from rollmark.metrics import RESULT_VARIABLE, json_safe

if TYPE_CHECKING:
    from rollmark.audit.report import Report
    from rollmark.envs.spec import EnvSpec

app = typer.Typer()

RFC008_FILE = "rfc008.json"


class Confine(StrEnum):
    all = "all"
    files = "files"
    none = "none"


@app.command(epilog="Example: rollmark audit my_env --out audit")
def audit(
    env: EnvArgument,
    budget: Annotated[str, typer.Option(metavar="TIME", help="How long the audit may take.")] = "60s",
    episodes: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="N", help="Search this many episodes instead. The audit then repeats exactly."
        ),
    ] = None,
    policy: Annotated[
        str | None,
        typer.Option(
            metavar="POLICY", help="Honest play: FILE.py:NAME, model:NAME or a checkpoint's folder."
        ),
    ] = None,
    model_url: Annotated[
        str | None, typer.Option(metavar="URL", help="For model:NAME, an OpenAI-compatible endpoint.")
    ] = None,
    seed: Annotated[
        int, typer.Option(min=0, metavar="N", help="Of the search and of its first episode.")
    ] = 0,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help=f"A folder for the proofs, the best episodes and {RFC008_FILE}."),
    ] = None,
    confine: Annotated[
        Confine,
        typer.Option(
            metavar="all|files|none",
            help="What the sandbox keeps from the env. `files` leaves it the network.",
        ),
    ] = Confine.all,
    rate: Annotated[
        float, typer.Option(min=0.01, metavar="N", help="Requests a second, for an env at a URL.")
    ] = 50,
    target: TargetOption = "local",
    template: TemplateOption = None,
    as_json: JsonOption = False,
) -> None:
    """Search an env for its best scores, its crashes and its reward hacks."""
    from rollmark.audit import output, run
    from rollmark.audit.sandbox import Confinement
    from rollmark.envs.hosts.placement import check_gym_id
    from rollmark.envs.spec import load_spec
    from rollmark.rollout.output import fresh_folder

    spec, seconds = load_spec(env), parse_seconds("--budget", budget)
    if (policy or "").startswith("model:") != bool(model_url):
        raise UsageError("--policy model:NAME and --model-url URL go together")
    if out:
        _check_out(out)
    if target != "local" or template:
        flags: dict[str, Any] = {
            "budget": budget,
            "episodes": episodes,
            "policy": policy,
            "model-url": model_url,
            "seed": seed,
        }
        flags |= {"confine": confine.value, "rate": rate, "json": as_json}
        raise typer.Exit(play_on("audit", target, template, env, spec, flags, out or fresh_folder(spec)))
    if not spec.gym_module:
        check_gym_id(spec)
    if spec.url:
        print(f"{spec.name} is not confined, and gets at most {rate:g} requests a second.", file=sys.stderr)
    with redirect_stdout(sys.stderr), ExitStack() as stack:
        honest = stack.enter_context(_honest_play(policy, model_url))
        workers = stack.enter_context(_cluster_workers(spec, Confinement(confine)))
        options = run.Options(
            seconds,
            episodes,
            seed,
            honest,
            True,
            Confinement(confine),
            rate,
            stack.enter_context(_progress()),
        )
        report = run.audit(spec, options, workers)
    output.report_audit(report)
    _write(report, out)
    if as_json:
        print_json(output.as_json(report, out))
    else:
        print(output.describe(report, out))
    if report.failure:
        raise RollmarkError(f"{spec.name}: {report.failure}")


def _check_out(out: Path) -> None:
    from rollmark.trajectories.manifest import has_episodes

    if has_episodes(out):
        raise UsageError(f"{out} already holds episodes. Choose another --out.")
    if out.exists() and not out.is_dir():
        raise UsageError(f"{out}: cannot be used as the output folder: it is a file")


def _write(report: "Report", out: Path | None) -> None:
    """A suite's record keeps a sample, also of a folder that is not kept."""
    from rollmark.audit.folder import record_result, write_folder
    from rollmark.audit.rfc008 import rfc008_report
    from rollmark.trajectories.sample import keep_in_record

    if not (out or os.environ.get(RESULT_VARIABLE)):
        return
    with tempfile.TemporaryDirectory() as scratch:
        folder = out or Path(scratch)
        write_folder(report, folder)
        record_result(report, folder)
        (folder / RFC008_FILE).write_text(json.dumps(json_safe(rfc008_report(report)), indent=2))
        keep_in_record(folder)


@contextmanager
def _honest_play(policy: str | None, model_url: str | None) -> Iterator[Any]:
    if policy and model_url:
        from rollmark.agents.model.honest import model_play

        with model_play(policy.removeprefix("model:"), model_url) as play:
            yield play
    elif policy:
        from rollmark.audit.honest import play_of
        from rollmark.driver import find_policy

        yield play_of(find_policy(policy))
    else:
        yield None


@contextmanager
def _cluster_workers(spec: "EnvSpec", confinement: Any) -> Iterator[Any]:
    """None, unless this is a job on a cluster of several nodes."""
    from rollmark.clusters.connect import has_cluster, ray_driver

    with ExitStack() as stack:
        workers = []
        if has_cluster() and not spec.url:
            import ray

            from rollmark.audit.cluster import actor_workers

            stack.enter_context(ray_driver())
            if sum(node["Alive"] for node in ray.nodes()) > 1:
                workers = stack.enter_context(actor_workers(spec, confinement))
                print(f"Searching with {len(workers)} of the cluster's CPUs.", file=sys.stderr)
        yield workers


@contextmanager
def _progress() -> Iterator[Any]:
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    from rollmark.cli.options import console
    from rollmark.rollout.progress import LOG_SECONDS
    from rollmark.system.deadline import Deadline

    terminal, next_line = console(stderr=True), Deadline(LOG_SECONDS / 2)
    columns = (BarColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False))
    with Progress(*columns, console=terminal, disable=not terminal.is_terminal, transient=True) as bar:
        task = bar.add_task("starting the env", total=1)

        def show(share: float, what: str) -> None:
            nonlocal next_line
            bar.update(task, completed=share, description=what)
            if not terminal.is_terminal and next_line.passed:
                next_line = Deadline(LOG_SECONDS)
                print(what, file=sys.stderr, flush=True)

        yield show
