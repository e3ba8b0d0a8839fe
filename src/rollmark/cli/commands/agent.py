"""`rollmark agent run`."""

import sys
from collections.abc import Mapping
from contextlib import redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from rollmark.cli.options import (
    JsonOption,
    TargetOption,
    TemplateOption,
    console,
    print_json,
)
from rollmark.errors import UsageError
from rollmark.metrics import report_metrics

AllowParamFixesOption = Annotated[
    bool,
    typer.Option(
        "--allow-param-fixes",
        help="Accept model calls that were changed after a refusal, such as by turning reasoning off.",
    ),
]

agent = typer.Typer(no_args_is_help=True, help="Language-model rollouts on Harbor tasks.")
app = typer.Typer()
app.add_typer(agent, name="agent")


@agent.command(
    epilog="Example: rollmark agent run agent.yaml --model-url http://localhost:8000/v1 --repeats 4"
)
def run(
    config: Annotated[
        Path, typer.Argument(metavar="CONFIG", help="A config in the format of NeMo Gym's harbor_agent.")
    ],
    input_path: Annotated[
        Path | None,
        typer.Option("--input", metavar="FILE", help="JSONL rows with an instance_id. Default: every task"),
    ] = None,
    model_url: Annotated[
        str | None,
        typer.Option(metavar="URL", help="An OpenAI-compatible engine. Its key is read from OPENAI_API_KEY."),
    ] = None,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="If the engine serves several.")] = None,
    evaluation: Annotated[
        bool, typer.Option("--evaluation", help="Rewards only: the engine need not return token ids.")
    ] = False,
    allow_param_fixes: AllowParamFixesOption = False,
    repeats: Annotated[int, typer.Option(min=1, metavar="N", help="Rollouts of each row.")] = 1,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the results go.")] = Path("agent-rollouts"),
    resume: Annotated[
        bool, typer.Option("--resume", help="Keep the graded rows in --out, and play the rest.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show each task's route and timeouts.")] = False,
    on: TargetOption = "local",
    template: TemplateOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run an agent on Harbor tasks, and record rewards and exact tokens."""
    from rollmark.agents.harbor.plan import make_plan
    from rollmark.agents.harbor.report import error_for, print_plan, print_summary
    from rollmark.trajectories.manifest import ROWS, check_unused

    if not dry_run:
        check_unused(out, resume=resume)
    if (on != "local" or template) and not dry_run:
        flags = {
            "input": input_path,
            "model-url": model_url,
            "model": model,
            "repeats": repeats,
            "evaluation": evaluation,
            "allow-param-fixes": allow_param_fixes,
            "resume": resume,
            "json": as_json,
        }
        raise typer.Exit(_run_on(on, template, config, input_path, flags, out))
    plan = make_plan(config, out, input_path=input_path, repeats=repeats, download=not dry_run)
    if dry_run:
        described = plan.describe()
        if as_json:
            print_json(described)
        else:
            print_plan(console(), described)
        if problems := [task["problem"] for task in described["tasks"] if task["problem"]]:
            raise UsageError(*dict.fromkeys(problems))
        return

    from rollmark.agents.harbor.run import run_plan
    from rollmark.clusters.connect import ray_driver
    from rollmark.trajectories.sample import keep_in_record

    with redirect_stdout(sys.stderr):  # Ray prints
        endpoint = plan.connect(model_url, model, evaluation, allow_param_fixes=allow_param_fixes)
        summary, ungraded = run_plan(plan, endpoint, ray_driver, resume=resume)
    report_metrics(summary.metrics())
    keep_in_record(out, "reward_mean")
    if as_json:
        print_json(asdict(summary))
    else:
        print_summary(console(), summary)
        console().print(f"Rows are in {out / ROWS}")
    if ungraded:
        raise error_for(ungraded)


def _run_on(
    target: str,
    template: str | None,
    config: Path,
    input_path: Path | None,
    flags: Mapping[str, object],
    out: Path,
) -> int:
    from rollmark.agents.harbor.config import load_config
    from rollmark.cli.remote import as_options, run_on

    load_config(config)  # a typo should not cost a launch
    inputs = [config, *filter(None, [input_path])]
    return run_on(
        target, ["agent", "run", str(config), *as_options(flags)], inputs=inputs, out=out, template=template
    )
